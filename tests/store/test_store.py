import os
import sqlite3
from collections import Counter
from contextlib import closing
from ipaddress import ip_network
from unittest.mock import Mock

import msgspec
import pytest

from ids_daemon.config import EvidenceSettings, StoreSettings
from ids_daemon.daemon.outputs import StoreWriter
from ids_daemon.decode.records import SECOND
from ids_daemon.incidents.incident import Extent
from ids_daemon.sinks.worker import SinkError
from ids_daemon.store import incidents, search
from ids_daemon.store.database import DamagedStoreError, StoreError
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.notice import Delivered
from ids_daemon.store.search import Position, Query
from tests.samples import START, notice


@pytest.fixture
def store(tmp_path):
    with closing(IncidentStore(tmp_path, writable=True)) as opened:
        yield opened


def write(store, *changes, budget_mb=1, **limits):
    store.write(changes, StoreSettings(**limits), EvidenceSettings(budget_mb=budget_mb))


def found(store, **query):
    return sorted(int(each.incident.incident_id, 16) for each in store.find(Query(**query)))


def test_an_incident_is_kept_as_last_reported_and_can_be_read_while_the_writer_runs(store, tmp_path):
    closed = notice(status="closed", flows=999)
    write(store, notice(evidence=b"pcap"), closed)
    with closing(IncidentStore(tmp_path)) as reader:
        assert [(each.incident, each.origin) for each in reader.find(Query())] == [(closed.incident, closed.origin)]
        assert reader.evidence(closed.incident.incident_id).read_bytes() == b"pcap"
    assert not any(path.stat().st_mode & 0o027 for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({"classes": ["flood", "other"]}, [2]),
        ({"classes": ["scan' OR '1'='1"]}, []),
        ({"severity": 2}, [1, 2]),
        ({"since": START + 2 * SECOND + 1}, [2, 3]),
        ({"until": START + 2 * SECOND}, [1, 2]),
        ({"only_open": True}, [1, 3]),
        ({"network": ip_network("10.0.0.0/8")}, [2]),
        ({"network": ip_network("198.51.100.2")}, [1, 2, 3]),
        ({"network": ip_network("::/0")}, [3]),
        ({"id_prefix": "%"}, []),
        ({"limit": 1}, [3]),
        ({"background": True}, [3]),
        ({"background": False}, [1, 2]),
        ({"name": "Desk"}, [2]),
        ({"name": "example.org"}, [2]),
        ({"name": "%"}, []),
    ],
)
def test_queries(store, query, numbers):
    flood = notice(2, "10.9.9.9", label="flood", severity=2, status="closed", src_name="desk-7.lan.example.org")
    write(store, notice(1), flood, notice(3, "2001:db8::1", severity=4))
    assert found(store, **query) == numbers
    if "limit" not in query:
        assert store.count(Query(**query)) == sum(group.size for group in store.groups(Query(**query))) == len(numbers)


def test_the_limits_give_up_the_oldest_of_the_least_severe_first(store):
    for number, severity in enumerate([1, 4, 4, 2, 4]):
        write(store, notice(number, severity=severity, evidence=bytes(4_000)), max_incidents=4, budget_mb=3 / 256)
    assert found(store) == [0, 2, 3, 4]
    assert sorted(int(path.stem, 16) for path in store.path.parent.glob("evidence/*")) == [0, 3, 4]


def test_retention_counts_from_when_an_incident_was_written(store, monkeypatch):
    write(store, notice(1, evidence=b"pcap"), keep_days=2)
    assert found(store) == [1]
    monkeypatch.setattr(incidents, "_WALL_AT_START", incidents._WALL_AT_START + 3 * 86_400)
    write(store, notice(2), keep_days=2)
    assert found(store) == [2] and not store.evidence("000000000001")


def test_an_alert_waits_as_it_was_raised_until_it_is_delivered(store):
    alert = notice()
    alert.owed_to = ["eve", "webhook"]
    write(store, alert, notice(status="closed"), Delivered("eve", alert.incident.incident_id, 1))
    assert [each.incident for each in store.undelivered("webhook")] == [alert.incident]
    assert not store.undelivered("eve")


def test_each_alert_of_an_incident_is_owed_on_its_own_and_outlives_it_until_delivered(store):
    first, second = notice(severity=3), notice(severity=1, time=START + 9 * SECOND, status="escalated", alert_number=2)
    first.owed_to, second.owed_to = ["eve"], ["eve", "webhook"]
    name = first.incident.incident_id
    write(store, first, second, notice(status="closed", severity=4), Delivered("eve", name, 1))
    assert [(alert.number, alert.severity, alert.notice.incident) for alert in store.alerts(Query())] == [
        (2, 1, second.incident),
        (1, 3, first.incident),
    ]
    write(store, notice(2, status="closed"), Delivered("eve", name, 2), max_incidents=1)
    assert found(store) == [2] and not store.undelivered("eve")
    assert [each.incident for each in store.undelivered("webhook")] == [second.incident]
    write(store, Delivered("webhook", name, 2))
    counts = [store.database.rows(f"SELECT count(*) FROM {table}")[0][0] for table in ("alerts", "reports", "hosts")]
    assert counts == [0, 1, 2]


@pytest.mark.parametrize("most_rows", [0, 1_000])
def test_every_host_of_the_latest_extent_is_found(store, monkeypatch, most_rows):
    monkeypatch.setattr(search, "_MOST_ROWS_TO_SORT", most_rows)
    victims = ["::fffe:ffff:ffff-0.0.0.1", "10.1.0.250-10.1.1.5", "2001:db8::1-2001:db8::3"]
    write(store, notice(1, extent=Extent(["10.7.7.7"], victims, [6], [(80, 80)])), notice(2))
    for text in ("10.1.0.255", "10.1.1.4/31", "2001:db8::2", "::fffe:ffff:ffff", "0.0.0.0", "10.7.7.7"):
        assert found(store, network=ip_network(text)) == [1]
    assert found(store, network=ip_network("10.1.1.6")) == found(store, network=ip_network("2001:db8::4")) == []
    write(store, notice(1, extent=Extent(None, victims, [6], [(80, 80)])))
    assert not found(store, network=ip_network("10.7.7.7")) and found(store, network=ip_network("192.0.2.1")) == [1, 2]


@pytest.mark.parametrize("most_severe", [False, True])
def test_pages_hold_each_incident_once_whatever_is_added_meanwhile(store, most_severe):
    write(store, *(notice(n, severity=1 + n % 4, start=START + n // 7) for n in range(60)))
    whole, paged = [each.incident for each in store.find(Query(severity=3), most_severe)], []
    assert whole == sorted(whole, key=lambda each: (most_severe and each.severity, -each.start, each.incident_id))
    while page := store.find(Query(severity=3, limit=4), most_severe, Position.of(paged[-1]) if paged else None):
        paged += [each.incident for each in page]
        write(store, notice(100 + len(paged)))
    assert paged == whole and len(whole) == 45


def test_a_hosts_incident_is_found_after_it_has_risen_out_of_the_background(store):
    write(store, notice(severity=4, src_name="gate"), notice(severity=1, src_name="gate", status="escalated"))
    assert found(store, network=ip_network("192.0.2.1"), name="gate") == [1] and not found(store, background=True)


def test_alerts_are_searched(store):
    write(store, *(notice(n, label="scan" if n % 2 else "flood", time=START + n // 7) for n in range(30)))
    alerts = store.alerts(Query(classes=["scan"], severity=2))
    assert [int(alert.incident_id, 16) for alert in alerts] == sorted(range(1, 30, 2), key=lambda n: -(n // 7))


def test_the_work_for_a_page_does_not_grow_with_the_store(store, monkeypatch):
    monkeypatch.setattr(search, "_MOST_ROWS_TO_SORT", 100)
    monkeypatch.setattr(search, "_MOST_COUNTED", 50)
    middle = notice(200, severity=1).incident
    searches = {
        "latest": lambda: store.find(Query(limit=20, severity=3)),
        "later page": lambda: store.find(Query(limit=20), after=Position.of(middle)),
        "by severity": lambda: store.find(Query(limit=20), True, Position.of(middle)),
        "rare host": lambda: store.find(Query(limit=20, network=ip_network("10.0.0.4/30"))),
        "rare host by severity": lambda: store.find(Query(limit=20, network=ip_network("10.0.0.4/30")), True),
        "common host": lambda: store.find(Query(limit=20, network=ip_network("198.51.100.0/24"))),
        "nothing recent": lambda: not store.find(Query(limit=20, since=START + 9_000 * SECOND)),
        "rare class": lambda: store.find(Query(limit=20, classes=["beacon"])),
        "inbox": lambda: store.find(Query(limit=20, triage=["new"], background=False), True),
        "counts": lambda: store.groups(Query()),
        "counts of a common host": lambda: store.groups(Query(network=ip_network("198.51.100.0/24"))),
        "id": lambda: store.one("000000000005"),
        "alerts": lambda: store.alerts(Query(limit=20)),
        "alerts of one": lambda: store.alerts(Query(id_prefix="000000000005")),
        "unfinished": store.unfinished,
    }

    def steps_after_adding(numbers):
        for status in ("opened", "closed"):
            changes = [notice(n, f"10.0.{n // 256}.{n % 256}", severity=1 + n % 4, status=status) for n in numbers]
            store.write([*changes, notice(0, label="beacon")])
        steps = Counter()
        for name, run in searches.items():
            store.database._db.set_progress_handler(lambda name=name: steps.update([name]), 1)
            assert run()
        store.database._db.set_progress_handler(None, 1)
        return steps

    few, many = steps_after_adding(range(400)), steps_after_adding(range(400, 4_000))
    assert [name for name in searches if many[name] > 2 * few[name]] == []


def test_evidence_that_a_kill_orphaned_is_swept(store, tmp_path):
    write(store, notice(evidence=b"pcap"))
    for name in ("abc.pcap", ".123.part"):
        (tmp_path / "evidence" / name).touch()
    store.sweep()
    assert [path.name for path in (tmp_path / "evidence").iterdir()] == ["000000000001.pcap"]


def test_a_store_of_a_later_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "incidents.db")) as later:
        later.execute("PRAGMA user_version = 99")
    before = (tmp_path / "incidents.db").read_bytes()
    with pytest.raises(StoreError, match="format 99"):
        IncidentStore(tmp_path, writable=True)
    assert (tmp_path / "incidents.db").read_bytes() == before


def test_damage_in_the_middle_is_found_and_the_daemon_starts_anew(tmp_path):
    with closing(StoreWriter(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(number) for number in range(100)])
        sink.close()
        with (tmp_path / "incidents.db").open("r+b") as file:
            file.seek(4_096)
            file.write(os.urandom(20_000))
        with closing(IncidentStore(tmp_path)) as reader, pytest.raises(DamagedStoreError):
            reader.database.verify()
        with pytest.raises(SinkError, match="begun anew"):
            sink.send([notice(200)])
        sink.send([notice(200)])
        assert (sink.use(found), sink.resets) == ([200], 1)


@pytest.mark.parametrize("error", [msgspec.EncodeError, sqlite3.ProgrammingError])
def test_a_fault_of_ours_is_not_blamed_on_the_store(tmp_path, monkeypatch, error):
    with closing(StoreWriter(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(1)])
        monkeypatch.setattr(msgspec.json, "encode", Mock(side_effect=error))
        with pytest.raises(error):
            sink.send([notice(2)])
        assert (sink.use(found), sink.resets) == ([1], 0)


def test_one_unreadable_incident_costs_no_other(tmp_path, caplog):
    with closing(StoreWriter(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(1), notice(2)])
        with closing(sqlite3.connect(tmp_path / "incidents.db")) as other, other:
            other.execute("UPDATE reports SET report = '{}' WHERE incident = 1")
        assert (sink.use(found), sink.resets) == ([2], 0)
    assert "cannot read the incident 000000000001" in caplog.text
