"""`ids-daemon incidents`."""

from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.cli.options import (
    Option,
    limit_option,
    microseconds,
    since_option,
    stacked,
    state_of,
    state_options,
    usage_errors,
)
from ids_daemon.text import printable

if TYPE_CHECKING:
    from ids_daemon.app.incidents import Query, StoredIncident


def _filters(limit: int) -> Option:
    """The fields of `Query`."""
    return stacked(
        since_option,
        click.option("--until", type=microseconds, metavar="TIME", help="Like --since."),
        click.option("--class", "classes", multiple=True, metavar="NAME", help="May be repeated."),
        click.option("--severity", type=click.Choice(["high", "medium", "low", "info"]), help="This or worse."),
        click.option(
            "--host",
            "network",
            type=lambda text: ip_network(text, strict=False),
            metavar="ADDRESS",
            help="An address or prefix among the attackers or victims.",
        ),
        click.option("--open", "only_open", is_flag=True, help="Only those that are going on."),
        limit_option(limit),
    )


_as_json = click.option("--json", "as_json", is_flag=True, help="Print EVE JSON, one incident to a line.")


@click.group(
    short_help="Look at stored incidents and their evidence.",
    epilog="Example: ids-daemon incidents list --since 24h --severity medium",
)
def incidents() -> None:
    """Look at stored incidents and their evidence, also while the daemon runs."""


@incidents.command("list", epilog="Example: ids-daemon incidents list --class scan --host 10.0.0.0/8")
@state_options
@_filters(limit=50)
@_as_json
def list_incidents(config_path: Path | None, state_dir: str | None, as_json: bool, **filters: Any) -> None:
    """Print the latest incidents, in order of time."""
    from ids_daemon.app.incidents import latest_incidents
    from ids_daemon.cli.terminal import incident_table

    found, total = latest_incidents(state_of(config_path, state_dir)[1], _query(**filters))
    if as_json:
        for stored in reversed(found):
            _print_event(stored)
    elif found:
        click.echo(incident_table((stored.notice.incident for stored in found), stored=True))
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
    from ids_daemon.cli.terminal import incident_details

    stored = incident_named(state_of(config_path, state_dir)[1], incident_id)
    if as_json:
        _print_event(stored)
    else:
        click.echo(incident_details(stored.notice, stored.evidence))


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
def report(output: str, config_path: Path | None, state_dir: str | None, **filters: Any) -> None:
    """Write one self-contained HTML page with a timeline, the hosts involved and each explanation."""
    from ids_daemon.app.incidents import write_report

    write_report(state_of(config_path, state_dir)[1], _query(**filters), output)


@incidents.command(epilog="Example: sudo ids-daemon incidents mark 0f5617 false")
@click.argument("incident_id", metavar="ID")
@click.argument("said", metavar="false|true|CLASS")
@click.option("--new-class", is_flag=True, help="Make CLASS, which no model or verdict has yet.")
@state_options
@usage_errors()
def mark(incident_id: str, said: str, new_class: bool, config_path: Path | None, state_dir: str | None) -> None:
    """Say that an incident was false, true, or of another class. The next `learn` follows that."""
    from ids_daemon.app import verdicts
    from ids_daemon.cli.terminal import scope_lines
    from ids_daemon.incidents.suppression import HEADROOM
    from ids_daemon.model.site import FALSE, TRUE

    config, state = state_of(config_path, state_dir)
    incident, verdict = verdicts.mark(state, config, incident_id, said, new_class)
    said = verdict.said
    meaning = f"as {said}" if said in (TRUE, FALSE) else f"as an attack of the class {said}"
    lines = [f"Marked {incident.incident_id} {meaning}. Run `ids-daemon learn` to apply that."]
    if said == FALSE:
        lines.append(f"That will silence {verdict.label}, at up to {HEADROOM} times this incident's size, for:")
        lines += scope_lines(verdict.covered)
        if incident.status != "closed":
            lines.append("The incident is still open. If it spreads, mark it again to cover that too.")
    click.echo("\n".join(map(printable, lines)), err=True)


def _query(severity: str | None, limit: int, **filters: Any) -> "Query":
    from ids_daemon.app.incidents import Query
    from ids_daemon.config import SEVERITIES

    return Query(severity=SEVERITIES[severity] if severity else None, limit=limit or None, **filters)


def _print_event(stored: "StoredIncident") -> None:
    from ids_daemon.sinks.eve import event_line

    click.echo(event_line(stored.event()), nl=False)
