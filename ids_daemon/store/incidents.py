"""The incident store: a SQLite file, with the evidence pcaps in a folder beside it."""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ids_daemon.config import MEGABYTE, SEVERITY_NAMES, EvidenceSettings, StoreSettings
from ids_daemon.errors import UserError
from ids_daemon.files import whole_output
from ids_daemon.incidents.incident import Incident
from ids_daemon.store.notice import Notice
from ids_daemon.store.ownership import as_owner_of
from ids_daemon.text import printable, utc


@dataclass(frozen=True)
class Query:
    """Every condition that is set must hold. Times are microseconds."""

    id_prefix: str = ""
    classes: Sequence[str] = ()
    severity: int | None = None
    since: int | None = None
    until: int | None = None
    network: IPv4Network | IPv6Network | None = None
    only_open: bool = False
    limit: int | None = None

    def in_words(self) -> str:
        conditions = {
            "open": self.only_open and "now",
            "of class": " or ".join(self.classes),
            "of severity at least": self.severity and SEVERITY_NAMES[self.severity],
            "involving": self.network,
            "since": self.since and utc(max(self.since, 0)),
            "until": self.until and utc(max(self.until, 0)),
        }
        chosen = ", ".join(f"{words} {value}" for words, value in conditions.items() if value)
        return f"Incidents {chosen}" if chosen else "Every stored incident"

    def in_sql(self, db: sqlite3.Connection) -> tuple[str, list[Any]]:
        """A WHERE clause for this connection, and its values."""
        tests = {
            "id >= ?": self.id_prefix or None,
            "id < ?": self.id_prefix + "~" if self.id_prefix else None,
            "severity <= ?": self.severity,
            "last >= ?": self.since,
            "start <= ?": self.until,
            "open = ?": self.only_open or None,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        conditions = ["1", *given]
        if self.classes:
            conditions.append(f"class IN ({', '.join('?' * len(self.classes))})")
        if self.network:
            first, last = packed_address(str(self.network[0])), packed_address(str(self.network[-1]))
            db.create_function("involves", 1, lambda addresses: _any_between(addresses, first, last))
            # SQLite rules out most rows by the bytes that all of the network's addresses begin with.
            conditions += [
                f"instr(addresses, x'{first[: 1 + self.network.prefixlen // 8].hex()}')",
                "involves(addresses)",
            ]
        return " AND ".join(conditions), [*given.values(), *map(printable, self.classes)]


def packed_address(address: str) -> bytes:
    packed = ip_address(address).packed
    return bytes([len(packed)]) + packed


def _any_between(addresses: bytes, first: bytes, last: bytes) -> bool:
    at = 0
    while at < len(addresses):
        end = at + 1 + addresses[at]
        if first <= addresses[at:end] <= last:
            return True
        at = end
    return False


log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STORE_NAME = "incidents.db"
_DISK_BLOCK = 4_096
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS incidents (
    id TEXT PRIMARY KEY,
    class TEXT NOT NULL,
    severity INTEGER NOT NULL,
    start INTEGER NOT NULL,  -- Microseconds since 1970, UTC.
    last INTEGER NOT NULL,
    written REAL NOT NULL,  -- Seconds since 1970. Retention counts from here, so old captures can be replayed.
    open INTEGER NOT NULL,
    interrupted INTEGER NOT NULL,
    evidence_bytes INTEGER NOT NULL DEFAULT 0,
    addresses BLOB NOT NULL,  -- The named attackers and victims, each as a length byte and the address.
    origin BLOB NOT NULL,
    report BLOB NOT NULL
);
-- It holds all that a query can ask about, so that a search reads no report.
CREATE INDEX IF NOT EXISTS by_start ON incidents (start DESC, id, class, severity, last, open, addresses);
CREATE INDEX IF NOT EXISTS by_written ON incidents (written);
CREATE INDEX IF NOT EXISTS by_worth ON incidents (severity DESC, written);
CREATE INDEX IF NOT EXISTS with_evidence ON incidents (severity DESC, written, evidence_bytes) WHERE evidence_bytes;
CREATE INDEX IF NOT EXISTS unfinished ON incidents (start) WHERE open OR interrupted;
CREATE TABLE IF NOT EXISTS undelivered (
    sink TEXT NOT NULL, id TEXT NOT NULL, origin BLOB NOT NULL, report BLOB NOT NULL, UNIQUE (sink, id)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_WALL_AT_START = time.time() - time.monotonic()


class StoreError(UserError):
    pass


class DamagedStoreError(StoreError):
    pass


class Delivered(NamedTuple):
    sink: str
    incident_id: str


class IncidentStore:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.path, self._evidence = folder / STORE_NAME, folder / "evidence"
        # A reader needs no change of user: SQLite gives the log that root creates to the owner of the store.
        with self._explained(), as_owner_of(folder) if writable else nullcontext():
            self._db = self._create() if writable else self._open_to_read()
            try:
                self._prepare(writable)
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def write(
        self,
        changes: Sequence[Notice | Delivered],
        limits: StoreSettings | None = None,
        evidence: EvidenceSettings | None = None,
    ) -> int:
        """Apply the changes in one transaction, and keep to any limits. Returns how many pcaps could not be saved."""
        unsaved = 0
        with self._explained(), as_owner_of(self.path.parent), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for change in changes:
                if isinstance(change, Delivered):
                    self._db.execute("DELETE FROM undelivered WHERE sink = ? AND id = ?", change)
                else:
                    self._record(change)
                    unsaved += bool(change.evidence) and not self._save_evidence(change)
            if limits and evidence:
                self._prune(limits, evidence)
        return unsaved

    def find(self, query: Query, most_severe: bool = False) -> list[Notice]:
        """The latest to start come first, if asked within each severity."""
        order = "severity, start DESC, id" if most_severe else "start DESC, id"
        where, values = query.in_sql(self._db)
        limit = -1 if query.limit is None else query.limit
        return self._notices(f"FROM incidents WHERE {where} ORDER BY {order} LIMIT ?", *values, limit)

    def one(self, id_prefix: str) -> Notice:
        found = self.find(Query(id_prefix=printable(id_prefix.lower()) or "none", limit=2))
        if len(found) != 1:
            many = "several incidents have an id that starts" if found else "no incident has the id"
            raise UserError(f"{many} {id_prefix}; `ids-daemon incidents list` shows the ids")
        return found[0]

    def verify(self) -> None:
        """Read every page, and raise if one is damaged."""
        with self._explained():
            (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise DamagedStoreError(f"{self.path} is damaged; stop the daemon and move it away")

    def count(self, query: Query) -> int:
        where, values = query.in_sql(self._db)
        with self._explained():
            return self._db.execute(f"SELECT count(*) FROM incidents WHERE {where}", values).fetchone()[0]

    def unfinished(self) -> list[Notice]:
        """The incidents that were going on when the daemon last stopped or was killed."""
        return self._notices("FROM incidents WHERE open OR interrupted ORDER BY start")

    def undelivered(self, sink: str) -> list[Notice]:
        return self._notices("FROM undelivered WHERE sink = ? ORDER BY rowid", sink)

    def evidence(self, incident_id: str) -> Path | None:
        return path if (path := self._pcap(incident_id)).is_file() else None

    def sweep(self) -> None:
        """Delete the evidence of transactions that a kill cut short."""
        with self._explained(), as_owner_of(self.path.parent), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            known = {self._pcap(name) for (name,) in self._db.execute("SELECT id FROM incidents WHERE evidence_bytes")}
            for path in {*self._evidence.glob("*.pcap"), *self._evidence.glob(".*.part")} - known:
                path.unlink()

    def _create(self) -> sqlite3.Connection:
        self._evidence.mkdir(0o750, exist_ok=True)
        if not self.path.exists():  # SQLite would make it readable by all.
            self.path.touch(0o640)
        return sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)

    def _open_to_read(self) -> sqlite3.Connection:
        try:
            self.path.stat()
        except FileNotFoundError:
            remedy = "start the daemon, or name its state directory with --state-dir"
            raise StoreError(f"there is no incident store in {self.path.parent}; {remedy}") from None
        # With no writer there is no log, and a reader who may not create one must be told not to look for it.
        frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        return sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro&immutable={int(frozen)}", uri=True)

    def _prepare(self, writable: bool) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version not in (0, FORMAT_VERSION):
            raise StoreError(f"{self.path} has format {version}, not {FORMAT_VERSION}; upgrade ids-daemon or move it")
        if writable:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304;")
            if not version:
                self._db.executescript(_SCHEMA)
        elif not version:  # Its writer has only just created it.
            self._db.close()
            self._db = sqlite3.connect(":memory:")
            self._db.executescript(_SCHEMA)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):  # The other kinds are our faults.
                raise
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                remedy = "the daemon sets it aside and starts a new one; `sqlite3 .recover` may rescue it"
                raise DamagedStoreError(f"{self.path} is damaged ({error}); {remedy}") from error
            raise StoreError(f"cannot use {self.path}: {error}; check its permissions and the free space") from error
        except OSError as error:
            remedy = "check the free space, and that you are root or in the group that owns it"
            raise StoreError(f"cannot use {self.path}: {error.strerror}; {remedy}") from error

    def _notices(self, clauses: str, *values: Any) -> list[Notice]:
        with self._explained():
            rows = self._db.execute(f"SELECT id, report, origin {clauses}", values).fetchall()
        notices = []
        for name, report, origin in rows:
            try:
                notices.append(Notice(msgspec.json.decode(report, type=Incident), msgspec.json.decode(origin)))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:  # One row is no reason to give up the others.
                log.warning("cannot read the incident %s in %s (%s), so it is left out", name, self.path, error)
        return notices

    def _record(self, notice: Notice) -> None:
        incident = notice.incident
        named = [source.ip for source in incident.top_sources] + [victim.ip for victim in incident.top_victims]
        row = {
            "id": incident.incident_id,
            "class": incident.label,
            "severity": incident.severity,
            "start": incident.start,
            "last": incident.last,
            "written": _now(),
            "open": incident.status != "closed",
            "interrupted": notice.interrupted,
            "addresses": b"".join(map(packed_address, named)),
            "origin": msgspec.json.encode(notice.origin),
            "report": msgspec.json.encode(incident),
        }
        names, places = ", ".join(row), ", ".join(f":{name}" for name in row)
        self._db.execute(
            f"INSERT INTO incidents ({names}) VALUES ({places}) ON CONFLICT (id) DO UPDATE SET ({names}) = ({places})",
            row,
        )
        owed = (row | {"sink": sink} for sink in notice.owed_to)
        self._db.executemany("INSERT OR IGNORE INTO undelivered VALUES (:sink, :id, :origin, :report)", owed)

    def _save_evidence(self, notice: Notice) -> bool:
        """The incident matters more than its evidence, so a failure here does not undo the transaction."""
        pcap, incident_id = notice.evidence or b"", notice.incident.incident_id
        try:
            with whole_output(self._pcap(incident_id)) as stream:
                os.fchmod(stream.fileno(), 0o640)
                stream.write(pcap)
        except (OSError, UserError):
            return False
        on_disk = -(-len(pcap) // _DISK_BLOCK) * _DISK_BLOCK
        self._db.execute("UPDATE incidents SET evidence_bytes = ? WHERE id = ?", (on_disk, incident_id))
        return True

    def _prune(self, limits: StoreSettings, evidence: EvidenceSettings) -> None:
        run = self._db.execute
        self._delete(run("SELECT id FROM incidents WHERE written < ?", [_now() - limits.keep_days * 86_400]))
        surplus = run("SELECT count(*) FROM incidents").fetchone()[0] - limits.max_incidents
        self._delete(run("SELECT id FROM incidents ORDER BY severity DESC, written LIMIT ?", [max(surplus, 0)]))
        (used,) = run("SELECT total(evidence_bytes) FROM incidents WHERE evidence_bytes").fetchone()
        while used > evidence.budget_mb * MEGABYTE:
            cheapest = "SELECT id, evidence_bytes FROM incidents WHERE evidence_bytes ORDER BY severity DESC, written"
            incident_id, size = run(f"{cheapest} LIMIT 1").fetchone()
            run("UPDATE incidents SET evidence_bytes = 0 WHERE id = ?", [incident_id])
            self._pcap(incident_id).unlink(missing_ok=True)
            used -= size

    def _delete(self, ids: sqlite3.Cursor) -> None:
        for (incident_id,) in ids.fetchall():
            self._db.execute("DELETE FROM incidents WHERE id = ?", [incident_id])
            self._pcap(incident_id).unlink(missing_ok=True)

    def _pcap(self, incident_id: str) -> Path:
        return self._evidence / Path(f"{incident_id}.pcap").name


def set_aside(folder: Path) -> Path:
    """Move a damaged store out of the way, with its evidence. An earlier damaged one is replaced."""
    keep = folder / "damaged"
    with as_owner_of(folder):
        shutil.rmtree(keep, ignore_errors=True)
        keep.mkdir(0o750)
        for path in (*folder.glob(f"{STORE_NAME}*"), *folder.glob("evidence")):
            path.rename(keep / path.name)
    return keep


def _now() -> float:
    """A clock that is stepped years ahead must not expire the whole store."""
    return _WALL_AT_START + time.monotonic()
