"""Deciding about incidents: acknowledging, closing, noting and undoing. Verdicts are in `verdicts.py`."""

import getpass
import os
from collections.abc import Mapping, Sequence
from contextlib import closing

from ids_daemon.errors import UsageError, UserError
from ids_daemon.incidents.incident import Incident
from ids_daemon.store import triage
from ids_daemon.store.database import Database
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.silences import delete_silence, read_silences
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.triage import SENSOR, STATES, Action
from ids_daemon.store.verdicts import undo_action
from ids_daemon.text import counted, printable

LONGEST_NOTE, LONGEST_NAME = 4_000, 40


def local_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return f"user {os.getuid()}"


def action_by(who: str) -> Action:
    """Nobody passes for the sensor, not even the user that the service runs as."""
    name = printable(who.strip())[:LONGEST_NAME]
    return Action.by("operator" if name in ("", SENSOR) else name)


def incidents_named(state: StateDirectory, id_prefixes: Sequence[str]) -> list[Incident]:
    with IncidentStore(state.path) as store:
        return list({one.incident_id: one for one in (store.one(name).incident for name in id_prefixes)}.values())


def unchanged(state: StateDirectory, seen: Mapping[str, int]) -> list[Incident]:
    """Of the incidents that someone saw at these alert numbers: those that are stored and have not escalated since."""
    with IncidentStore(state.path) as store:
        found = store.named(seen)
        escalated = set(triage.escalated_since(store.database, seen))
    return [notice.incident for notice in found if notice.incident.incident_id not in escalated]


def decide(
    state: StateDirectory, action: Action, incidents: Sequence[Incident], new_state: str | None = None, note: str = ""
) -> None:
    """All or nothing. An incident that has escalated since it was read is new again afterwards."""
    state.require_writable()
    if new_state not in (None, *STATES):
        raise UsageError(f"the state must be one of {', '.join(STATES)}")
    note, seen = checked_note(note), {incident.incident_id: incident.alert_number for incident in incidents}
    with closing(Database(state.path, writable=True)) as database, database.transaction() as db:
        if new_state:
            triage.set_state(db, action, seen, new_state)
        if note:
            triage.add_note(db, action, seen, note)
        triage.reopen(db, triage.escalated_since(db, seen))


def checked_note(text: str) -> str:
    note = "\n".join(map(printable, text.strip().expandtabs(4).splitlines()))
    if len(note) > LONGEST_NOTE:
        raise UsageError(f"that text has {len(note):,} characters; shorten it to {LONGEST_NOTE:,}")
    return note


def undo(state: StateDirectory, action_id: str) -> str:
    """Returns what changed, in words. That is empty if later changes have overtaken the action."""
    state.require_writable()
    said = ["The silence is removed."] if delete_silence(state, action_id) else []
    if state.has_store and (count := undo_action(state, action_id)):
        said.insert(0, f"Undone for {counted(count, 'incident')}.")
    return " ".join(said)


def latest_action_of(state: StateDirectory, who: str) -> str:
    name = action_by(who).who
    state.require()
    actions = [Action(one.id, name, one.created) for one in read_silences(state).silences if one.who == name]
    if state.has_store:
        with closing(Database(state.path)) as database:
            actions += filter(None, [triage.latest_action(database, name)])
    if not actions:
        raise UserError(f"{name} has decided nothing in {state.path} that could be undone")
    return max(actions, key=lambda action: action.time).id
