"""`ids-daemon incidents`."""

from collections.abc import Sequence
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.app.times import past_time
from ids_daemon.cli.options import (
    Option,
    json_option,
    limit_option,
    since_option,
    stacked,
    state_of,
    state_options,
    usage_errors,
)
from ids_daemon.errors import UserError
from ids_daemon.text import printable

if TYPE_CHECKING:
    from ids_daemon.app.incidents import StoredIncident
    from ids_daemon.store.search import Query
    from ids_daemon.store.state import StateDirectory


def _filters(limit: int) -> Option:
    """The fields of `Query`."""
    return stacked(
        since_option,
        click.option("--until", type=past_time, metavar="TIME", help="Like --since."),
        click.option("--class", "classes", multiple=True, metavar="NAME", help="May be repeated."),
        click.option("--severity", type=click.Choice(["high", "medium", "low", "info"]), help="This or worse."),
        click.option(
            "--host",
            "network",
            type=lambda text: ip_network(text, strict=False),
            metavar="ADDRESS",
            help="An address or prefix among the attackers or victims.",
        ),
        click.option("--name", metavar="NAME", help="The start of a host's name or of a domain."),
        click.option("--open", "only_open", is_flag=True, help="Only those that are going on."),
        click.option(
            "--triage",
            type=click.Choice(["new", "acknowledged", "closed"]),
            multiple=True,
            help="What people have done about it. May be repeated.",
        ),
        click.option("--verdict", metavar="WORD", help="false, true, a class, or none."),
        limit_option(limit),
    )


_as_json = json_option("Print EVE JSON, one incident to a line.")
_several_ids = click.argument("incident_ids", metavar="ID...", nargs=-1, required=True)
_note = click.option("--note", default="", metavar="TEXT", help="Leave a note too.")


@click.group(
    short_help="Look at stored incidents, and decide about them.",
    epilog="Example: ids-daemon incidents list --since 24h --severity medium",
)
def incidents() -> None:
    """Look at stored incidents and decide about them, also while the daemon runs."""


@incidents.command("list", epilog="Example: ids-daemon incidents list --class scan --host 10.0.0.0/8")
@state_options
@_filters(limit=50)
@_as_json
@usage_errors()
def list_incidents(as_json: bool, **options: Any) -> None:
    """Print the latest incidents, in order of time."""
    from ids_daemon.app.incidents import latest_incidents
    from ids_daemon.cli.stored import stored_table

    found, total = latest_incidents(*_search(**options))
    if as_json:
        for stored in reversed(found):
            _print_event(stored)
    elif found:
        click.echo(stored_table(found))
    else:
        click.echo("no incident matches")
    if total > len(found):
        click.echo(f"These are the latest {len(found):,} of {total:,}; --limit 0 shows all.", err=True)


@incidents.command(epilog="Example: ids-daemon incidents show 0f5617")
@click.argument("incident_id", metavar="ID")
@state_options
@_as_json
def show(incident_id: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Print all that is known of one incident. The start of its id is enough."""
    from ids_daemon.app.incidents import incident_named
    from ids_daemon.cli.stored import incident_details

    stored = incident_named(state_of(config_path, state_dir)[1], incident_id)
    if as_json:
        _print_event(stored)
    else:
        click.echo(incident_details(*stored))


@incidents.command(epilog="Example: ids-daemon incidents inspect 0f5617 --filter 'tcp.flags == 0x12'")
@click.argument("incident_id", metavar="ID")
@state_options
@click.option("--filter", "display_filter", metavar="EXPRESSION", help="A Wireshark display filter.")
@click.option("-v", "--verbose", is_flag=True, help="Print every field of every packet.")
def inspect(
    incident_id: str, config_path: Path | None, state_dir: str | None, display_filter: str | None, verbose: bool
) -> None:
    """Dissect an incident's evidence. Needs pyshark and tshark."""
    from ids_daemon.app.dissect import dissect
    from ids_daemon.app.incidents import evidence_of

    pcap = evidence_of(state_of(config_path, state_dir)[1], incident_id)
    for line in dissect(pcap, display_filter, verbose):
        click.echo(line)


@incidents.command(epilog="Example: ids-daemon incidents report --since 7d -o week.html")
@click.option("-o", "--output", required=True, metavar="FILE", help="The page to write; - is standard output.")
@state_options
@_filters(limit=2_000)
@usage_errors()
def report(output: str, **options: Any) -> None:
    """Write one self-contained HTML page with a timeline, the hosts involved and each explanation."""
    from ids_daemon.app.incidents import write_report

    write_report(*_search(**options), output)


@incidents.command(epilog="Example: sudo ids-daemon incidents mark 0f5617 false")
@click.argument("incident_id", metavar="ID")
@click.argument("said", metavar="false|true|CLASS")
@click.option("--new-class", is_flag=True, help="Make CLASS, which no model or verdict has yet.")
@state_options
@usage_errors()
def mark(incident_id: str, said: str, new_class: bool, config_path: Path | None, state_dir: str | None) -> None:
    """Say that an incident was false, true, or of another class. The next `learn` follows that.

    False also closes the incident, and any other verdict acknowledges it.
    """
    from ids_daemon.app import triage, verdicts
    from ids_daemon.cli.terminal import scope_lines
    from ids_daemon.incidents.suppression import HEADROOM
    from ids_daemon.model.site import FALSE, TRUE

    config, state = state_of(config_path, state_dir)
    said, action = verdicts.checked_verdict(said), triage.action_by(triage.local_user())
    (incident,) = triage.incidents_named(state, [incident_id])
    (verdict,) = verdicts.mark(state, config, action, [incident], said, new_class)
    said = verdict.said
    meaning = f"as {said}" if said in (TRUE, FALSE) else f"as an attack of the class {said}"
    lines = [f"Marked {incident.incident_id} {meaning}. Run `ids-daemon learn` to apply that."]
    if said == FALSE:
        size = f", at up to {HEADROOM} times this incident's size," if verdict.peak_row else ", at any size,"
        lines.append(f"That will silence {verdict.label}{size} for:")
        lines += scope_lines(verdict.covered)
        if incident.status != "closed":
            lines.append("The incident is still open. If it spreads, mark it again to cover that too.")
    click.echo("\n".join(map(printable, lines)), err=True)


@incidents.command(epilog="Example: sudo ids-daemon incidents ack 0f5617 --note 'asked the owner'")
@_several_ids
@_note
@state_options
def ack(**arguments: Any) -> None:
    """Acknowledge incidents: someone is dealing with them."""
    _decide("acknowledged", **arguments)


@incidents.command(epilog="Example: sudo ids-daemon incidents close 0f5617 a0f5f6")
@_several_ids
@_note
@state_options
def close(**arguments: Any) -> None:
    """Close incidents. One that escalates is new again."""
    _decide("closed", **arguments)


@incidents.command(epilog="Example: sudo ids-daemon incidents reopen 0f5617")
@_several_ids
@_note
@state_options
def reopen(**arguments: Any) -> None:
    """Make incidents new again."""
    _decide("new", **arguments)


@incidents.command(epilog="Example: sudo ids-daemon incidents note 0f5617 'the laptop is off the network'")
@click.argument("incident_id", metavar="ID")
@click.argument("text")
@state_options
def note(incident_id: str, text: str, config_path: Path | None, state_dir: str | None) -> None:
    """Leave a note on an incident, which is then kept for good."""
    if not text.strip():
        raise click.UsageError("the note is empty")
    _decide(None, [incident_id], text, config_path, state_dir)


@incidents.command(epilog="Example: sudo ids-daemon incidents undo")
@state_options
def undo(config_path: Path | None, state_dir: str | None) -> None:
    """Take back your latest decision, verdict, note or silence."""
    from ids_daemon.app import triage

    state = state_of(config_path, state_dir)[1]
    undone = triage.undo(state, triage.latest_action_of(state, triage.local_user()))
    if not undone:
        raise UserError("your latest decision has been overtaken by a later one; `incidents show` has the history")
    click.echo(undone, err=True)


@usage_errors()
def _decide(
    new_state: str | None, incident_ids: Sequence[str], note: str, config_path: Path | None, state_dir: str | None
) -> None:
    from ids_daemon.app import triage

    state = state_of(config_path, state_dir)[1]
    found = triage.incidents_named(state, incident_ids)
    triage.decide(state, triage.action_by(triage.local_user()), found, new_state, note)
    for incident in found:
        click.echo(
            printable(f"{incident.incident_id} {f'is {new_state}' if new_state else 'has your note'}."), err=True
        )


def _search(
    config_path: Path | None, state_dir: str | None, severity: str | None, limit: int, **filters: Any
) -> tuple["StateDirectory", "Query"]:
    from ids_daemon.app.classes import with_known_classes
    from ids_daemon.config import SEVERITIES
    from ids_daemon.store.search import Query

    config, state = state_of(config_path, state_dir)
    query = Query(severity=SEVERITIES[severity] if severity else None, limit=limit or None, **filters)
    return state, with_known_classes(state, config, query)


def _print_event(stored: "StoredIncident") -> None:
    from ids_daemon.sinks.eve import event_line

    click.echo(event_line(stored.event()), nl=False)
