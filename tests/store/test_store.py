import os
import sqlite3
from contextlib import closing
from ipaddress import ip_network
from unittest.mock import Mock

import msgspec
import pytest

from ids_daemon.config import EvidenceSettings, StoreSettings
from ids_daemon.decode.records import SECOND
from ids_daemon.sinks.store import StoreSink
from ids_daemon.sinks.worker import SinkError
from ids_daemon.store import incidents as stores
from ids_daemon.store.incidents import DamagedStoreError, Delivered, IncidentStore, Query, StoreError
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
    ],
)
def test_queries(store, query, numbers):
    flood = notice(2, "10.9.9.9", label="flood", severity=2, status="closed")
    write(store, notice(1), flood, notice(3, "2001:db8::1", severity=4))
    assert found(store, **query) == numbers


def test_the_limits_give_up_the_oldest_of_the_least_severe_first(store):
    for number, severity in enumerate([1, 4, 4, 2, 4]):
        write(store, notice(number, severity=severity, evidence=bytes(4_000)), max_incidents=4, budget_mb=3 / 256)
    assert found(store) == [0, 2, 3, 4]
    assert sorted(int(path.stem, 16) for path in store.path.parent.glob("evidence/*")) == [0, 3, 4]


def test_retention_counts_from_when_an_incident_was_written(store, monkeypatch):
    write(store, notice(1, evidence=b"pcap"), keep_days=2)
    assert found(store) == [1]
    monkeypatch.setattr(stores, "_WALL_AT_START", stores._WALL_AT_START + 3 * 86_400)
    write(store, notice(2), keep_days=2)
    assert found(store) == [2] and not store.evidence("000000000001")


def test_an_alert_waits_as_it_was_raised_until_it_is_delivered(store):
    alert = notice()
    alert.owed_to = ["eve", "webhook"]
    write(store, alert, notice(status="closed"), Delivered("eve", alert.incident.incident_id))
    assert [each.incident for each in store.undelivered("webhook")] == [alert.incident]
    assert not store.undelivered("eve")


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
    with closing(StoreSink(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(number) for number in range(100)])
        sink.close()
        with (tmp_path / "incidents.db").open("r+b") as file:
            file.seek(4_096)
            file.write(os.urandom(20_000))
        with closing(IncidentStore(tmp_path)) as reader, pytest.raises(DamagedStoreError):
            reader.verify()
        with pytest.raises(SinkError, match="begun anew"):
            sink.send([notice(200)])
        sink.send([notice(200)])
        assert (sink.use(found), sink.resets) == ([200], 1)


@pytest.mark.parametrize("error", [msgspec.EncodeError, sqlite3.ProgrammingError])
def test_a_fault_of_ours_is_not_blamed_on_the_store(tmp_path, monkeypatch, error):
    with closing(StoreSink(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(1)])
        monkeypatch.setattr(msgspec.json, "encode", Mock(side_effect=error))
        with pytest.raises(error):
            sink.send([notice(2)])
        assert (sink.use(found), sink.resets) == ([1], 0)


def test_one_unreadable_incident_costs_no_other(tmp_path, caplog):
    with closing(StoreSink(tmp_path, StoreSettings(), EvidenceSettings())) as sink:
        sink.send([notice(1), notice(2)])
        with closing(sqlite3.connect(tmp_path / "incidents.db")) as other, other:
            other.execute("UPDATE incidents SET report = '{}' WHERE id = '000000000001'")
        assert (sink.use(found), sink.resets) == ([2], 0)
    assert "cannot read the incident 000000000001" in caplog.text
