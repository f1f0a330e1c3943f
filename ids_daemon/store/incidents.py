"""Incidents, their hosts and their alerts in the store, with the evidence pcaps in a folder beside it."""

import logging
import socket
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from ids_daemon.addresses import IPV4_PREFIX
from ids_daemon.config import MEGABYTE, EvidenceSettings, StoreSettings
from ids_daemon.errors import UserError
from ids_daemon.incidents.incident import Incident
from ids_daemon.store.database import Database, json_list
from ids_daemon.store.notice import Delivered, Notice
from ids_daemon.store.ownership import output_with_mode
from ids_daemon.store.search import (
    Conditions,
    Group,
    Position,
    Query,
    Search,
    address_key,
    is_background,
    names_of,
    statement,
)
from ids_daemon.store.triage import reopen
from ids_daemon.store.verdicts import import_verdict_files
from ids_daemon.text import printable

log = logging.getLogger(__name__)

_DISK_BLOCK = 4_096
_WALL_AT_START = time.time() - time.monotonic()


class Alert(NamedTuple):
    incident_id: str
    number: int
    time: int
    severity: int
    notice: Notice | None
    """The incident as it was raised. Release 0.1 kept that only until it was delivered."""


class IncidentStore:
    def __init__(self, folder: Path, writable: bool = False, as_daemon: bool = False) -> None:
        self.database = Database(folder, writable, as_daemon)
        self.path, self._evidence = self.database.path, folder / "evidence"
        try:
            if writable:
                with self.database.transaction():
                    self._evidence.mkdir(0o750, exist_ok=True)
            if writable or self.database.is_outdated:  # A reader's private copy needs the verdicts too.
                import_verdict_files(self.database)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def find(self, query: Query, most_severe: bool = False, after: Position | None = None) -> list[Notice]:
        """The latest to start come first; with `most_severe`, within each severity."""
        return self._reports(*Search(self.database, query).page(most_severe, after), most_severe)

    def one(self, id_prefix: str) -> Notice:
        found = self.find(Query(id_prefix=printable(id_prefix.lower()) or "none", limit=2))
        if len(found) != 1:
            many = "several incidents have an id that starts" if found else "no incident has the id"
            raise UserError(f"{many} {id_prefix}; `ids-daemon incidents list` shows the ids")
        return found[0]

    def named(self, incident_ids: Iterable[str]) -> list[Notice]:
        """Those of these that are stored."""
        listed = "SELECT key, id, start FROM incidents WHERE id IN (SELECT value FROM json_each(?))"
        return self._reports(listed, [json_list(incident_ids)])

    def count(self, query: Query) -> int:
        return Search(self.database, query).count()

    def groups(self, query: Query) -> list[Group]:
        return Search(self.database, query).groups()

    def alerts(self, query: Query) -> list[Alert]:
        """The alerts of the incidents that match, the latest first."""
        conditions = Search(self.database, query).conditions
        rows = self._select(
            "id, number, time, alerts.severity, origin, report FROM incidents JOIN alerts ON incident_id = id",
            conditions,
            "time DESC, incident_id, number",
            query.limit,
        )
        return [
            Alert(name, number, raised, severity, report and self._notice(name, origin, report))
            for name, number, raised, severity, origin, report in rows
        ]

    def unfinished(self) -> list[Notice]:
        """The incidents that were going on when the daemon last stopped or was killed, the oldest first."""
        return self._reports("SELECT key, id, start FROM incidents WHERE open OR interrupted", [])[::-1]

    def undelivered(self, sink: str) -> list[Notice]:
        """The alerts that the sink is owed, as they were raised."""
        owed = "alerts.incident_id, origin, report FROM undelivered JOIN alerts"
        same_alert = "(alerts.incident_id, number) = (undelivered.incident_id, alert_number)"
        return self._notices(self._select(owed, {same_alert: [], "sink = ?": [sink], "report NOTNULL": []}, "position"))

    def evidence(self, incident_id: str) -> Path | None:
        return path if (path := self._pcap(incident_id)).is_file() else None

    def write(
        self,
        changes: Sequence[Notice | Delivered],
        limits: StoreSettings | None = None,
        evidence: EvidenceSettings | None = None,
    ) -> int:
        """Apply the changes in one transaction, and keep to any limits. Returns how many pcaps could not be saved."""
        unsaved = 0
        with self.database.transaction() as db:
            for change in changes:
                if isinstance(change, Delivered):
                    db.execute("DELETE FROM undelivered WHERE (sink, incident_id, alert_number) = (?, ?, ?)", change)
                    _delete_orphaned_alerts(db, change.incident_id)
                else:
                    _record(db, change)
                    unsaved += bool(change.evidence) and not self._save_evidence(db, change)
            if limits and evidence:
                self._prune(db, limits, evidence)
        return unsaved

    def sweep(self) -> None:
        """Delete the evidence of transactions that a kill cut short."""
        with self.database.transaction() as db:
            known = {self._pcap(name) for (name,) in db.execute("SELECT id FROM incidents WHERE evidence_bytes")}
            for path in {*self._evidence.glob("*.pcap"), *self._evidence.glob(".*.part")} - known:
                path.unlink()

    def _reports(self, page: str, values: list[Any], most_severe: bool = False) -> list[Notice]:
        """The page is chosen first, so that only its own reports are read."""
        order = f"{'severity, ' * most_severe}start DESC, id"
        reports = f"SELECT id, origin, report FROM ({page}) CROSS JOIN reports ON incident = key ORDER BY {order}"
        return self._notices(self.database.rows(reports, values))

    def _select(self, what: str, conditions: Conditions, order: str = "1", limit: int | None = None) -> list[Any]:
        return self.database.rows(*statement(what, conditions, order, limit))

    def _notices(self, rows: Iterable[Any]) -> list[Notice]:
        return [notice for row in rows if (notice := self._notice(*row))]

    def _notice(self, name: str, origin: bytes, report: bytes) -> Notice | None:
        try:
            incident = msgspec.json.decode(report, type=Incident)
            return Notice(incident, msgspec.json.decode(origin))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:  # One row is no reason to give up the others.
            log.warning("cannot read the incident %s in %s (%s), so it is left out", name, self.path, error)
            return None

    def _save_evidence(self, db: sqlite3.Connection, notice: Notice) -> bool:
        """The incident matters more than its evidence, so a failure here does not undo the transaction."""
        pcap, incident_id = notice.evidence or b"", notice.incident.incident_id
        try:
            with output_with_mode(self._pcap(incident_id)) as stream:
                stream.write(pcap)
        except (OSError, UserError):
            return False
        on_disk = -(-len(pcap) // _DISK_BLOCK) * _DISK_BLOCK
        db.execute("UPDATE incidents SET evidence_bytes = ? WHERE id = ?", (on_disk, incident_id))
        return True

    def _prune(self, db: sqlite3.Connection, limits: StoreSettings, evidence: EvidenceSettings) -> None:
        """Beyond a limit, the oldest of the least severe go first. Those that triage keeps do not count."""
        self._delete(db, "AND written < ?", steady_time() - limits.keep_days * 86_400)
        (count,) = db.execute(
            "SELECT total(size) - (SELECT count(*) FROM incidents WHERE kept = 1) FROM groups"
        ).fetchone()
        self._delete(db, "ORDER BY severity DESC, written LIMIT ?", max(int(count) - limits.max_incidents, 0))
        (used,) = db.execute("SELECT total(evidence_bytes) FROM incidents WHERE evidence_bytes").fetchone()
        while used > evidence.budget_mb * MEGABYTE:
            expendable = "SELECT id, evidence_bytes FROM incidents WHERE evidence_bytes"
            incident_id, size = db.execute(f"{expendable} ORDER BY kept, severity DESC, written LIMIT 1").fetchone()
            db.execute("UPDATE incidents SET evidence_bytes = 0 WHERE id = ?", [incident_id])
            self._pcap(incident_id).unlink(missing_ok=True)
            used -= size

    def _delete(self, db: sqlite3.Connection, clauses: str, value: float) -> None:
        for (incident_id,) in db.execute(f"SELECT id FROM incidents WHERE kept = 0 {clauses}", [value]).fetchall():
            db.execute("DELETE FROM incidents WHERE id = ?", [incident_id])
            _delete_orphaned_alerts(db, incident_id)
            self._pcap(incident_id).unlink(missing_ok=True)

    def _pcap(self, incident_id: str) -> Path:
        return self._evidence / Path(f"{incident_id}.pcap").name


def _record(db: sqlite3.Connection, notice: Notice) -> None:
    incident, origin, report = notice.incident, msgspec.json.encode(notice.origin), msgspec.json.encode(notice.incident)
    row = {
        "class": incident.label,
        "severity": incident.severity,
        "start": incident.start,
        "last": incident.last,
        "written": steady_time(),
        "open": incident.status != "closed",
        "interrupted": notice.interrupted,
    }
    names, places = ", ".join(row), ", ".join(f":{name}" for name in row)
    db.execute(
        f"INSERT INTO incidents (id, {names}) VALUES (:id, {places})"
        f" ON CONFLICT (id) DO UPDATE SET ({names}) = ({places})",
        row | {"id": incident.incident_id},
    )
    (key,) = db.execute("SELECT key FROM incidents WHERE id = ?", [incident.incident_id]).fetchone()
    db.execute("REPLACE INTO reports VALUES (?, ?, ?)", (key, origin, report))
    background = int(is_background(incident.severity, incident.label))
    for table in ("hosts", "names"):
        db.execute(
            f"UPDATE {table} SET background = {background} WHERE incident = {key} AND +background != {background}"
        )
    named, stored = set(_hosts(incident)), set(db.execute("SELECT address, role FROM hosts WHERE incident = ?", [key]))
    db.executemany(f"DELETE FROM hosts WHERE (incident, address, role) = ({key}, ?, ?)", stored - named)
    db.executemany(f"INSERT INTO hosts VALUES ({key}, ?, ?, {background})", named - stored)
    db.executemany(f"INSERT OR IGNORE INTO names VALUES ({key}, ?, {background})", zip(names_of(incident)))
    if notice.is_alert:
        alert = incident.incident_id, incident.alert_number
        # A capture that is replayed again repeats its alerts, and those are no news.
        repeated = db.execute("SELECT 1 FROM alerts WHERE (incident_id, number) = (?, ?)", alert).fetchone()
        if incident.status == "escalated" and not repeated:
            reopen(db, [incident.incident_id])
        raised = *alert, incident.time, incident.severity, origin, report
        db.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", raised)
        owed = [(sink, *alert) for sink in notice.owed_to]
        db.executemany("INSERT OR IGNORE INTO undelivered (sink, incident_id, alert_number) VALUES (?, ?, ?)", owed)


def _delete_orphaned_alerts(db: sqlite3.Connection, incident_id: str) -> None:
    """If the incident is gone, delete its alerts, except those that a sink is still owed."""
    db.execute(
        "DELETE FROM alerts WHERE incident_id = :id AND NOT EXISTS (SELECT 1 FROM incidents WHERE id = :id)"
        " AND number NOT IN (SELECT alert_number FROM undelivered WHERE incident_id = :id)",
        {"id": incident_id},
    )


def _hosts(incident: Incident) -> Iterator[tuple[bytes, str]]:
    """The address and role of every host that the incident's top lists or its extent name."""
    extent = incident.extent
    for role, top, listed in (
        ("attacker", incident.top_sources, extent and extent.attackers),
        ("victim", incident.top_victims, extent and (extent.victims or extent.first_victims)),
    ):
        for text in (*(host.ip for host in top), *(listed or ())):
            first, _, last = text.partition("-")
            for number in range(_address_number(first), _address_number(last or first) + 1):
                packed = number.to_bytes(16)
                yield address_key(packed[12:] if number >> 32 == IPV4_PREFIX >> 32 else packed), role


def _address_number(text: str) -> int:
    """IPv4 counts as ::ffff:a.b.c.d. `ipaddress` is too slow for a thousand hosts in each of many reports a second."""
    return int.from_bytes(socket.inet_pton(socket.AF_INET6, text if ":" in text else f"::ffff:{text}"))


def steady_time() -> float:
    """Wall time that ignores clock steps, so that a jump of years cannot expire the whole store."""
    return _WALL_AT_START + time.monotonic()
