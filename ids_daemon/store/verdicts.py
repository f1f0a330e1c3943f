"""The operator's verdicts in the store. Retention never deletes one.

A verdict cannot be made again from traffic, so each is first written to a file of its own in `verdicts/`, and a writer
of the store takes in every file that differs from its row. That one rule brings in the verdicts of release 0.1, those
given while the store could not be written, and all of them after a damaged store was set aside.
"""

import logging
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from ids_daemon.addresses import AddressSet
from ids_daemon.errors import UserError
from ids_daemon.files import whole_output
from ids_daemon.model.site import Scope, Verdict
from ids_daemon.store.database import STORE_NAME, Database, StoreError
from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

Content = TypeVar("Content")
_UNREADABLE = (OSError, msgspec.DecodeError, UnicodeDecodeError)
_FIRST_FORMAT_WITH_VERDICTS = 2
_VERDICT_ROWS = "SELECT incident_id, verdict FROM verdicts ORDER BY position"


class _VerdictFile(NamedTuple):
    verdict: Verdict
    content: bytes
    time: int


def save_verdict(state: StateDirectory, verdict: Verdict) -> None:
    """It replaces an earlier one on the same incident."""
    path = _write(state, f"{verdict.incident_id}.json", verdict)
    # The file is enough if the store is busy, is damaged, or is still in use by an older daemon.
    with suppress(StoreError), closing(Database(state.path, writable=True)) as database, database.transaction() as db:
        db.execute("DELETE FROM verdicts WHERE incident_id = ?", [path.stem])  # Even a repeat becomes the latest.
        import_verdict_files(db, state.path)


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
        _write(state, f"{incident_id}.scope", scope)


def read_incident_scopes(state: StateDirectory) -> dict[str, Scope]:
    """By incident id: what it touched, as saved for a verdict that has no scope of its own."""
    rows = dict(_rows(state, "SELECT incident_id, scope FROM incident_scopes"))
    return _decoded(rows, Scope) | _decoded(_scope_files(state), Scope)


def import_verdict_files(db: sqlite3.Connection, folder: Path) -> None:
    """Call it inside a transaction. A file that cannot be read is named and left where it is."""
    state, rows = StateDirectory(folder), dict(db.execute(_VERDICT_ROWS))
    files, unreadable = _verdict_files(state)
    db.executemany(
        "REPLACE INTO verdicts (incident_id, time, said, verdict) VALUES (?, ?, ?, ?)",
        [(verdict.incident_id, time, verdict.said, content) for verdict, content, time in _differing(files, rows)],
    )
    db.executemany("INSERT OR IGNORE INTO incident_scopes VALUES (?, ?)", _scope_files(state).items())
    for path, fault in unreadable.items():
        _warn_of(fault, path.stem in rows)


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
            unreadable[path] = _fault(path, error)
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
            log.warning("%s; delete it", _fault(path, error))
    return contents


def _fault(path: Path, error: Exception) -> str:
    return f"{path} cannot be read ({error.strerror})" if isinstance(error, OSError) else f"{path} is damaged ({error})"


def _rows(state: StateDirectory, statement: str) -> list[Any]:
    if not (state.path / STORE_NAME).exists():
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


def _write(state: StateDirectory, name: str, content: Verdict | Scope) -> Path:
    path = state.verdicts / Path(name).name
    with state.as_owner():
        state.verdicts.mkdir(0o750, exist_ok=True)
        with whole_output(path) as stream:
            os.fchmod(stream.fileno(), 0o640)
            stream.write(msgspec.json.encode(content, enc_hook=AddressSet.texts) + b"\n")
    return path
