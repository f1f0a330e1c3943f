"""`ids-daemon incidents`."""

import difflib
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.cli.options import Command, state_of, state_options
from ids_daemon.errors import UserError

if TYPE_CHECKING:
    from ids_daemon.store.incidents import IncidentStore, Query
    from ids_daemon.store.notice import Notice

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MEANT = dict.fromkeys(("no", "fp", "normal", "benign", "false-positive"), "false") | {"yes": "true", "tp": "true"}


def _microseconds(text: str) -> int:
    try:
        if ago := re.fullmatch(r"(\d+) ?([smhdw])", text):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    except (ValueError, OverflowError):
        raise ValueError("give a time such as 2026-03-01T14:00+01:00, or an age such as 90m, 12h or 7d") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)


def _filters(limit: int) -> Callable[[Command], Command]:
    """The fields of `Query`."""
    options = [
        click.option("--since", type=_microseconds, metavar="TIME", help="Such as 12h, 7d or 2026-03-01T14:00 (UTC)."),
        click.option("--until", type=_microseconds, metavar="TIME", help="Like --since."),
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
        click.option(
            "--limit",
            type=click.IntRange(0, 2**62),
            default=limit,
            show_default=True,
            metavar="N",
            help="At most N; 0 is all.",
        ),
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_as_json = click.option("--json", "as_json", is_flag=True, help="Print EVE JSON, one incident to a line.")


@click.group(
    short_help="Look at stored incidents and their evidence.",
    epilog="Example: ids-daemon incidents list --since 24h --severity medium",
)
def command() -> None:
    """Look at stored incidents and their evidence, also while the daemon runs."""


@command.command("list", epilog="Example: ids-daemon incidents list --class scan --host 10.0.0.0/8")
@state_options
@_filters(limit=50)
@_as_json
def list_incidents(config_path: Path | None, state_dir: str | None, as_json: bool, **filters: Any) -> None:
    """Print the latest incidents, in order of time."""
    from ids_daemon.sinks.table import incident_table

    store, query = open_store(config_path, state_dir), _query(**filters)
    notices = store.find(query)
    if as_json:
        for notice in reversed(notices):
            _print_json(store, notice)
    elif notices:
        click.echo(incident_table((notice.incident for notice in notices), stored=True))
    else:
        click.echo("no incident matches")
    if len(notices) == query.limit and (total := store.count(query)) > len(notices):
        click.echo(f"These are the latest {len(notices):,} of {total:,}; --limit 0 shows all.", err=True)


@command.command(epilog="Example: ids-daemon incidents show 0f5617")
@click.argument("incident_id", metavar="ID")
@state_options
@_as_json
def show(incident_id: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Print all that is known of one incident. The start of its id is enough."""
    from ids_daemon.sinks.table import incident_details

    store = open_store(config_path, state_dir)
    notice = store.one(incident_id)
    if as_json:
        _print_json(store, notice)
    else:
        click.echo(incident_details(notice, store.evidence(notice.incident.incident_id)))


@command.command(epilog="Example: ids-daemon incidents inspect 0f5617 --filter 'tcp.flags == 0x12'")
@click.argument("incident_id", metavar="ID")
@state_options
@click.option("--filter", "display_filter", metavar="EXPRESSION", help="A Wireshark display filter.")
@click.option("-v", "--verbose", is_flag=True, help="Print every field of every packet.")
def inspect(
    incident_id: str, config_path: Path | None, state_dir: str | None, display_filter: str | None, verbose: bool
) -> None:
    """Dissect an incident's evidence. Needs pyshark and tshark."""
    from ids_daemon.app.dissect import dissect

    store = open_store(config_path, state_dir)
    if not (pcap := store.evidence(store.one(incident_id).incident.incident_id)):
        raise UserError(f"incident {incident_id} has no evidence; check evidence.packets and evidence.budget_mb")
    for line in dissect(pcap, display_filter, verbose):
        click.echo(line)


@command.command(epilog="Example: ids-daemon incidents report --since 7d -o week.html")
@click.option("-o", "--output", required=True, metavar="FILE", help="The page to write; - is standard output.")
@state_options
@_filters(limit=2_000)
def report(output: str, config_path: Path | None, state_dir: str | None, **filters: Any) -> None:
    """Write one self-contained HTML page with a timeline, the hosts involved and each explanation."""
    from ids_daemon.app.report import report_page
    from ids_daemon.files import whole_output

    store, query = open_store(config_path, state_dir), _query(**filters)
    if Path(output).exists() and Path(output).samefile(store.path):
        raise UserError(f"{output} is the incident store; name another file for the report")
    page = report_page(store.find(query, most_severe=True), store.count(query), [str(store.path)], query.in_words())
    with whole_output(output) as stream:
        stream.write(page)


@command.command(epilog="Example: sudo ids-daemon incidents mark 0f5617 false")
@click.argument("incident_id", metavar="ID")
@click.argument("said", metavar="false|true|CLASS")
@click.option("--new-class", is_flag=True, help="Make CLASS, which no model or verdict has yet.")
@state_options
def mark(incident_id: str, said: str, new_class: bool, config_path: Path | None, state_dir: str | None) -> None:
    """Say that an incident was false, true, or of another class. The next `learn` follows that."""
    from ids_daemon.app.scope import scope_lines
    from ids_daemon.app.verdicts import known_classes, verdict_on
    from ids_daemon.incidents.suppression import HEADROOM
    from ids_daemon.model.site import FALSE, TRUE
    from ids_daemon.store.verdicts import save_verdict
    from ids_daemon.text import printable

    said = said.strip().lower()
    if said in _MEANT:
        raise click.UsageError(f"{said} is no verdict; did you mean {_MEANT[said]}?")
    if not re.fullmatch(r"[\w-]{1,40}", said):
        raise click.UsageError("say false, true, or a class name of letters, digits and hyphens")
    config, state = state_of(config_path, state_dir)
    incident = open_store(config_path, state_dir).one(incident_id).incident
    if said not in (TRUE, FALSE) and not new_class:
        said = _known_word(said, [FALSE, TRUE, incident.label, *known_classes(state, config)])
    save_verdict(state, verdict := verdict_on(incident, said))
    meaning = f"as {said}" if said in (TRUE, FALSE) else f"as an attack of the class {said}"
    lines = [f"Marked {incident.incident_id} {meaning}. Run `ids-daemon learn` to apply that."]
    if said == FALSE:
        lines.append(f"That will silence {verdict.label}, at up to {HEADROOM} times this incident's size, for:")
        lines += scope_lines(verdict.covered)
        if incident.status != "closed":
            lines.append("The incident is still open. If it spreads, mark it again to cover that too.")
    click.echo("\n".join(map(printable, lines)), err=True)


def _known_word(said: str, words: list[str]) -> str:
    spelled = {word.lower(): word for word in words}
    if said in spelled:
        return spelled[said]
    nearest = difflib.get_close_matches(said, spelled, 1)
    advice = f"did you mean {spelled[nearest[0]]}?" if nearest else f"say one of {', '.join(spelled.values())}."
    raise click.UsageError(f"{said} is no verdict or known class; {advice} --new-class makes a class of it.")


def open_store(config_path: Path | None, state_dir: str | None) -> "IncidentStore":
    from ids_daemon.store.incidents import IncidentStore

    store = IncidentStore(state_of(config_path, state_dir)[1].path)
    click.get_current_context().call_on_close(store.close)
    return store


def _query(severity: str | None, limit: int, **filters: Any) -> "Query":
    from ids_daemon.config import SEVERITIES
    from ids_daemon.store.incidents import Query

    return Query(severity=SEVERITIES[severity] if severity else None, limit=limit or None, **filters)


def _print_json(store: "IncidentStore", notice: "Notice") -> None:
    from ids_daemon.sinks.eve import event_line, incident_event
    from ids_daemon.text import printable

    event = incident_event(notice.incident, notice.origin)
    if pcap := store.evidence(notice.incident.incident_id):
        event["ids"]["evidence"] = printable(str(pcap))
    click.echo(event_line(event), nl=False)
