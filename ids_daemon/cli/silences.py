"""`ids-daemon silences`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.app.times import expiry
from ids_daemon.cli.options import json_option, state_of, state_options, usage_errors
from ids_daemon.errors import UsageError, UserError
from ids_daemon.text import counted, printable, utc

if TYPE_CHECKING:
    from ids_daemon.app.silences import Preview
    from ids_daemon.incidents.silence import Silence
    from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

_SCOPES = ("host-domain", "domain", "service", "pair", "attacker", "victim", "host")
_MOST_SHOWN = 20


@click.group(short_help="Silence what is known to be harmless.", epilog="Example: ids-daemon silences list")
def silences() -> None:
    """Silence what is known to be harmless. A running daemon obeys within seconds."""


@silences.command(epilog="Example: sudo ids-daemon silences add 0f5617 --expires 30d --reason 'our scanner'")
@click.argument("incident_id", metavar="[ID]", required=False)
@click.option(
    "--scope",
    type=click.Choice(_SCOPES),
    metavar="SCOPE",
    help=f"With an ID: {', '.join(_SCOPES)}. By default, the narrowest that covers the incident.",
)
@click.option("--attacker", metavar="ADDRESS", help="An address or a prefix.")
@click.option("--victim", metavar="ADDRESS", help="An address or a prefix.")
@click.option("--domain", metavar="NAME", help="It covers its subdomains too.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", help="The victim's.")
@click.option("--class", "label", metavar="NAME", help="Only this class.")
@click.option(
    "--expires", type=expiry, default="7d", metavar="TIME", help="Such as 12h, a time, or never. [default: 7d]"
)
@click.option("--reason", default="", metavar="TEXT", help="Why this is harmless.")
@click.option("--close", is_flag=True, help="Also close the stored incidents that it wholly covers.")
@click.option("--dry-run", is_flag=True, help="Only show the incidents that it would have covered.")
@state_options
@usage_errors()
def add(
    incident_id: str | None,
    scope: str | None,
    expires: int | None,
    reason: str,
    close: bool,
    dry_run: bool,
    config_path: Path | None,
    state_dir: str | None,
    **fields: Any,
) -> None:
    """Silence what is like the incident ID, or all that matches the options."""
    from ids_daemon.app.classes import known_class
    from ids_daemon.app.silences import add_silence, preview, scope_in_words
    from ids_daemon.app.triage import action_by, local_user

    config, state = state_of(config_path, state_dir)
    fields["label"] = fields["label"] and known_class(state, config, fields["label"])
    draft = _draft(state, incident_id, scope, fields)
    covered = preview(state, draft)
    until = f"until {utc(expires)}" if expires else "until it is removed"
    if dry_run:
        click.echo(printable(f"This would silence {scope_in_words(draft)} {until}."), err=True)
    else:
        made = add_silence(state, action_by(local_user()), draft, reason, expires, covered.whole if close else ())
        click.echo(printable(f"Silence {made.id} covers {scope_in_words(made)} {until}."), err=True)
    _show(covered)


@silences.command("list", epilog="Example: ids-daemon silences list --json")
@state_options
@json_option("Print JSON, one silence to a line.")
def list_silences(config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Print the silences, with the flagged flows that each has silenced."""
    from ids_daemon.app.silences import listed_silences
    from ids_daemon.cli.stored import silence_table
    from ids_daemon.sinks.eve import event_line

    listed, unreadable = listed_silences(state_of(config_path, state_dir)[1])
    for silence_id, fault in unreadable.items():
        log.warning("%s, so it silences nothing; `ids-daemon silences remove %s` deletes it", fault, silence_id)
    if as_json:
        click.echo(b"".join(event_line(one.record()) for one in listed), nl=False)
    else:
        click.echo(silence_table(listed) if listed else "there are no silences")


@silences.command(epilog="Example: sudo ids-daemon silences remove 9c41d07e")
@click.argument("silence_id", metavar="ID")
@state_options
def remove(silence_id: str, config_path: Path | None, state_dir: str | None) -> None:
    """Remove a silence, so that what it covered alerts again."""
    from ids_daemon.app.silences import remove_silence

    if not remove_silence(state_of(config_path, state_dir)[1], silence_id):
        raise UserError(f"no silence has the id {silence_id}; `ids-daemon silences list` shows the ids")
    click.echo(printable(f"Silence {silence_id} is removed."), err=True)


def _draft(state: "StateDirectory", incident_id: str | None, scope: str | None, fields: dict[str, Any]) -> "Silence":
    from ids_daemon.app.silences import drafted, scopes_for
    from ids_daemon.app.triage import incidents_named

    if not incident_id:
        if scope:
            raise UsageError("--scope needs the ID of an incident")
        return drafted(**fields)
    if any(value is not None for value in fields.values()):
        raise UsageError("give the ID of an incident or options such as --attacker, but not both")
    scopes = scopes_for(incidents_named(state, [incident_id])[0])
    if scope and scope not in scopes:
        raise UsageError(f"the scope {scope} does not suit this incident; choose {', '.join(scopes)}")
    return scopes[scope or next(iter(scopes))]


def _show(covered: "Preview") -> None:
    from ids_daemon.cli.terminal import incident_table

    count, in_part = len(covered.covered), len(covered.covered) - len(covered.whole)
    amount = f"{'' if covered.complete else 'at least '}{counted(count, 'stored incident')}"
    click.echo(f"It would have covered {amount}{f', {in_part:,} of them in part' if in_part else ''}.", err=True)
    if count:
        click.echo(incident_table(incident for incident, _ in covered.covered[:_MOST_SHOWN]))
