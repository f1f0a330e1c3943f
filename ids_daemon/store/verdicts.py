"""The operator's verdicts in the store. Retention never deletes one.

A verdict cannot be made again from traffic, so each is first written to a file of its own in `verdicts/`, and a writer
of the store takes in every file that differs from its row. That one rule brings in the verdicts of release 0.1, those
given while the store could not be written, and all of them after a damaged store was set aside.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from ids_daemon.addresses import AddressSet
from ids_daemon.errors import UserError
from ids_daemon.model.site import FALSE, Scope, Verdict
from ids_daemon.store.database import Database, StoreError
from ids_daemon.store.state import StateDirectory, file_fault
from ids_daemon.store.triage import (
    ACKNOWLEDGED,
    CLOSED,
    NEW,
    Action,
    note_verdict,
    replaced_verdicts,
    set_state,
    take_back,
)

log = logging.getLogger(__name__)

Content = TypeVar("Content")
_UNREADABLE = (OSError, msgspec.DecodeError, UnicodeDecodeError)
_FIRST_FORMAT_WITH_VERDICTS = 2
_VERDICT_ROWS = "SELECT incident_id, verdict FROM verdicts ORDER BY position"
_REPLACE_ROW = "REPLACE INTO verdicts (incident_id, time, said, verdict) VALUES (?, ?, ?, ?)"


class _VerdictFile(NamedTuple):
    verdict: Verdict
    content: bytes
    time: int


def save_verdicts(state: StateDirectory, verdicts: Sequence[Verdict], action: Action) -> None:
    """Each replaces an earlier one on the same incident."""
    for verdict in verdicts:
        _write(state, f"{verdict.incident_id}.json", _encode(verdict))
    # The files are enough if the store is busy, is damaged, or is still in use by an older daemon.
    with suppress(StoreError), closing(Database(state.path, writable=True)) as database:
        import_verdict_files(database, dict.fromkeys((verdict.incident_id for verdict in verdicts), action))


def undo_action(state: StateDirectory, action_id: str) -> int:
    """Take back what one action decided, its verdicts too. Returns the number of incidents that changed."""
    with closing(Database(state.path, writable=True)) as database:
        earlier = replaced_verdicts(database, action_id)
        for incident_id, content in earlier.items():  # The files go first, as any writer would take them in again.
            _write(state, f"{incident_id}.json", content)
        restored = [
            _row(_VerdictFile(_decode(content, Verdict), content, time.time_ns() // 1_000))
            for content in filter(None, earlier.values())
        ]
        with database.transaction() as db:
            db.executemany("DELETE FROM verdicts WHERE incident_id = ?", zip(earlier))
            db.executemany(_REPLACE_ROW, restored)
            return take_back(db, action_id)


def read_verdicts(state: StateDirectory, strict: bool = True) -> list[Verdict]:
    """The oldest first. With `strict`, a verdict that can be read from neither its file nor its row is an error."""
    rows = dict(_rows(state, _VERDICT_ROWS))
    files, unreadable = _verdict_files(state)
    verdicts = _decoded(rows, Verdict)
    for file in _differing(files, rows):
        verdicts.pop(file.verdict.incident_id, None)
        verdicts[file.verdict.incident_id] = file.verdict
    for path, fault in unreadable.items():
        if strict and path.stem not in verdicts:
            raise UserError(f"{fault}; delete it and mark that incident again")
        _warn_of(fault, path.stem in verdicts)
    return list(verdicts.values())


def save_incident_scopes(state: StateDirectory, scopes: Mapping[str, Scope]) -> None:
    """They go into the store with the verdicts' files, when a writer next opens it."""
    for incident_id, scope in scopes.items():
        _write(state, f"{incident_id}.scope", _encode(scope))


def read_incident_scopes(state: StateDirectory) -> dict[str, Scope]:
    """By incident id: what it touched, as saved for a verdict that has no scope of its own."""
    rows = dict(_rows(state, "SELECT incident_id, scope FROM incident_scopes"))
    return _decoded(rows, Scope) | _decoded(_scope_files(state), Scope)


def import_verdict_files(database: Database, just_given: Mapping[str, Action] = {}) -> None:
    """A file that cannot be read is named and left where it is. The files are read before the lock is taken.

    A verdict that was just given becomes the latest even if it repeats an earlier one.
    """
    state, rows = StateDirectory(database.folder), dict(database.rows(_VERDICT_ROWS))
    (files, unreadable), scopes = _verdict_files(state), _scope_files(state)
    news = _differing(files, {name: content for name, content in rows.items() if name not in just_given})
    batches = defaultdict(list)
    for file in news:
        name = file.verdict.incident_id
        batches[just_given.get(name) or Action(f"file {name}", "", file.time), file.verdict.said].append(name)
    with database.transaction() as db:
        were_false = {name for (name,) in db.execute("SELECT incident_id FROM verdicts WHERE said = ?", [FALSE])}
        for (action, said), names in batches.items():
            note_verdict(db, action, names, said)
            if said == FALSE:
                set_state(db, action, names, CLOSED)
            else:  # A real attack stays in view until someone closes it.
                set_state(db, action, names, ACKNOWLEDGED, only=NEW)
                set_state(db, action, were_false.intersection(names), ACKNOWLEDGED)
        db.executemany(_REPLACE_ROW, map(_row, news))
        db.executemany("INSERT OR IGNORE INTO incident_scopes VALUES (?, ?)", scopes.items())
    for path, fault in unreadable.items():
        _warn_of(fault, path.stem in rows)


def _row(file: _VerdictFile) -> tuple[str, int, str, bytes]:
    return file.verdict.incident_id, file.time, file.verdict.said, file.content


def _warn_of(fault: str, has_row: bool) -> None:
    outcome = "the store's copy of that verdict holds" if has_row else "that verdict is left out"
    log.warning("%s, so %s; delete the file and mark that incident again", fault, outcome)


def _differing(files: Iterable[_VerdictFile], rows: Mapping[str, bytes]) -> list[_VerdictFile]:
    return [file for file in files if rows.get(file.verdict.incident_id) != file.content]


def _verdict_files(state: StateDirectory) -> tuple[list[_VerdictFile], dict[Path, str]]:
    """The latest file on each incident, the oldest first; and what is wrong with those that cannot be read."""
    dated, unreadable = [], {}
    for path in sorted(state.verdicts.glob("*.json")):
        try:
            content, modified = path.read_bytes(), path.stat().st_mtime_ns
            dated.append((modified, _VerdictFile(_decode(content, Verdict), content, modified // 1_000)))
        except _UNREADABLE as error:
            unreadable[path] = file_fault(path, error)
    latest: dict[str, _VerdictFile] = {}
    for _, file in sorted(dated, key=lambda pair: pair[0]):
        latest.pop(file.verdict.incident_id, None)
        latest[file.verdict.incident_id] = file
    return list(latest.values()), unreadable


def _scope_files(state: StateDirectory) -> dict[str, bytes]:
    contents = {}
    for path in state.verdicts.glob("*.scope"):
        try:
            _decode(content := path.read_bytes(), Scope)
            contents[path.stem] = content
        except _UNREADABLE as error:
            log.warning("%s; delete it", file_fault(path, error))
    return contents


def _rows(state: StateDirectory, statement: str) -> list[Any]:
    if not state.has_store:
        return []
    try:
        with closing(Database(state.path)) as database:
            return database.rows(statement) if database.format >= _FIRST_FORMAT_WITH_VERDICTS else []
    except StoreError as error:
        log.warning("the verdicts are read from their files alone: %s", error)
        return []


def _decoded(contents: Mapping[str, bytes], kind: type[Content]) -> dict[str, Content]:
    found = {}
    for incident_id, content in contents.items():
        try:
            found[incident_id] = _decode(content, kind)
        except _UNREADABLE as error:
            log.warning("the store's copy of the verdict on %s is damaged (%s)", incident_id, error)
    return found


def _decode(content: bytes, kind: type[Content]) -> Content:
    def addresses(_: type, texts: Any) -> AddressSet:
        return AddressSet.from_texts(msgspec.convert(texts, list[str]))

    return msgspec.json.decode(content, type=kind, dec_hook=addresses)


def _encode(content: Verdict | Scope) -> bytes:
    return msgspec.json.encode(content, enc_hook=AddressSet.texts) + b"\n"


def _write(state: StateDirectory, name: str, content: bytes | None) -> None:
    """None deletes the file."""
    path = state.verdicts / Path(name).name
    if content is None:
        with state.as_owner():
            path.unlink(missing_ok=True)
    else:
        with state.writing(path) as stream:
            stream.write(content)
