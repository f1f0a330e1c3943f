"""What people have decided about incidents: a state, a verdict and notes, each with who and when.

The table `decisions` is the record. An incident's `triage` and `kept` columns repeat its result, for searches and for
retention. Each function that writes takes a few statements however many incidents it is given, so that the daemon's
writer never waits long for the lock.
"""

import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from ids_daemon.store.database import Database, json_list

NEW, ACKNOWLEDGED, CLOSED = STATES = ("new", "acknowledged", "closed")
SENSOR = "ids-daemon"
"""Who makes an incident new again when it escalates."""
Kind = Literal["state", "verdict", "note"]

_LISTED = "(SELECT value FROM json_each(?))"


class Action(NamedTuple):
    """One command or click. All its decisions are undone together."""

    id: str
    who: str
    time: int

    @classmethod
    def by(cls, who: str) -> "Action":
        return cls(secrets.token_hex(4), who, time.time_ns() // 1_000)


class Decision(NamedTuple):
    time: int
    who: str
    """Empty for a verdict that was found only as a file."""
    kind: Kind
    value: str


class Triage(NamedTuple):
    state: str = NEW
    verdict: str | None = None
    history: Sequence[Decision] = ()
    """The oldest first."""

    @property
    def notes(self) -> list[Decision]:
        return [decision for decision in self.history if decision.kind == "note"]

    @property
    def reopened(self) -> bool:
        """Whether it is new because it escalated after someone had dealt with it."""
        changes = [decision for decision in self.history if decision.kind == "state"]
        return bool(changes) and (changes[-1].who, changes[-1].value) == (SENSOR, NEW)


def triage_of(database: Database, incident_ids: Iterable[str]) -> dict[str, Triage]:
    """An incident that is not stored counts as new."""
    rows = database.rows(
        "SELECT id, triage, said, decisions.time, who, kind, value FROM incidents"
        " LEFT JOIN verdicts ON incident_id = id LEFT JOIN decisions ON incident = key"
        f" WHERE id IN {_LISTED} ORDER BY decisions.position",
        [json_list(incident_ids)],
    )
    found: dict[str, Triage] = defaultdict(Triage)
    for incident_id, state, said, *decision in rows:
        earlier = found[incident_id].history
        found[incident_id] = Triage(state, said, earlier if decision[0] is None else [*earlier, Decision(*decision)])
    return found


def set_state(db: sqlite3.Connection, action: Action, incident_ids: Iterable[str], state: str, only: str = "") -> None:
    """With `only`, the incidents in any other state stay as they are."""
    _record(db, action, incident_ids, "state", state, "triage != ? AND ? IN ('', triage)", [state, only])


def add_note(db: sqlite3.Connection, action: Action, incident_ids: Iterable[str], text: str) -> None:
    _record(db, action, incident_ids, "note", text)


def note_verdict(db: sqlite3.Connection, action: Action, incident_ids: Iterable[str], said: str) -> None:
    """Call it before the verdicts' rows are replaced, as it keeps those for an undo."""
    _record(db, action, incident_ids, "verdict", said)


def escalated_since(db: sqlite3.Connection | Database, seen: Mapping[str, int]) -> list[str]:
    """Of these incidents, each with the number of an alert: those that have had a later alert."""
    later = (
        "SELECT key FROM json_each(?) WHERE EXISTS (SELECT 1 FROM alerts WHERE incident_id = key AND number > value)"
    )
    values = [msgspec.json.encode(seen).decode()]
    return [name for (name,) in (db.rows(later, values) if isinstance(db, Database) else db.execute(later, values))]


def reopen(db: sqlite3.Connection, incident_ids: Iterable[str]) -> None:
    set_state(db, Action.by(SENSOR), incident_ids, NEW)


def latest_action(database: Database, who: str) -> Action | None:
    rows = database.rows("SELECT action, who, time FROM decisions WHERE who = ? ORDER BY position DESC LIMIT 1", [who])
    return Action(*rows[0]) if rows else None


# Nothing is taken back from under a later change of state or verdict, such as an escalation.
_UNDOABLE = """action = ? AND NOT EXISTS (
    SELECT 1 FROM decisions AS later WHERE later.incident = decisions.incident AND later.position > decisions.position
        AND later.action != decisions.action AND later.kind != 'note' AND decisions.kind != 'note'
)"""


def replaced_verdicts(database: Database, action_id: str) -> dict[str, bytes | None]:
    """By incident: the verdict that undoing this action brings back, or None if it had none."""
    columns = "id, replaced FROM decisions JOIN incidents ON key = incident"
    return dict(database.rows(f"SELECT {columns} WHERE kind = 'verdict' AND {_UNDOABLE}", [action_id]))


def take_back(db: sqlite3.Connection, action_id: str) -> int:
    """Returns the number of incidents that it changed."""
    touched = f"SELECT DISTINCT id FROM decisions JOIN incidents ON key = incident WHERE {_UNDOABLE}"
    incident_ids = [name for (name,) in db.execute(touched, [action_id])]
    db.execute(f"DELETE FROM decisions WHERE {_UNDOABLE}", [action_id])
    _apply(db, json_list(incident_ids), 0)
    return len(incident_ids)


def _record(
    db: sqlite3.Connection,
    action: Action,
    incident_ids: Iterable[str],
    kind: Kind,
    value: str,
    condition: str = "1",
    values: Sequence[str] = (),
) -> None:
    listed = json_list(incident_ids)
    replaced = "(SELECT verdict FROM verdicts WHERE incident_id = id)" if kind == "verdict" else "NULL"
    added = db.execute(
        "INSERT INTO decisions (incident, action, who, time, kind, value, replaced)"
        f" SELECT key, ?, ?, ?, ?, ?, {replaced} FROM incidents WHERE id IN {_LISTED} AND {condition}",
        [*action, kind, value, listed, *values],
    )
    if added.rowcount:
        _apply(db, listed, action.time)


def _apply(db: sqlite3.Connection, listed: str, decided: int) -> None:
    """Retention counts anew from a decision, and spares an incident that is acknowledged or has a note."""
    own = "FROM decisions WHERE incident = key AND kind ="
    state = f"coalesce((SELECT value {own} 'state' ORDER BY position DESC LIMIT 1), '{NEW}')"
    kept = f"{state} = '{ACKNOWLEDGED}' OR EXISTS (SELECT 1 {own} 'note')"
    db.execute(
        f"UPDATE incidents SET triage = {state}, kept = {kept}, written = max(written, ?) WHERE id IN {_LISTED}",
        [decided / 1e6, listed],
    )
