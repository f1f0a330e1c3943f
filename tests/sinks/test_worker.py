import threading
import time

import pytest

from ids_daemon.sinks import worker as workers
from ids_daemon.sinks.worker import RejectedError, Sink, Worker
from tests.rig import PATIENCE, eventually
from tests.samples import notice


class Gate(Sink):
    """Takes nothing until it is opened."""

    def __init__(self):
        self.entered, self.opened, self.taken = threading.Event(), threading.Event(), []

    def send(self, items):
        self.entered.set()
        self.opened.wait(PATIENCE)
        self.taken += items


class Broken(Sink):
    def send(self, items):
        raise ValueError("https://example.org/SECRET")


@pytest.fixture
def blocked():
    gate = Gate()
    worker = Worker("test", gate)
    worker.put("first")
    assert gate.entered.wait(PATIENCE)
    return gate, worker


def drain(gate, worker):
    gate.opened.set()
    worker.stop()
    worker.join(time.monotonic() + PATIENCE)
    return gate.taken


def test_a_full_queue_gives_up_its_oldest_and_counts_them(blocked):
    gate, worker = blocked
    for number in range(workers.MAX_WAITING + 5):
        worker.put(number)
    assert drain(gate, worker) == ["first", *range(5, workers.MAX_WAITING + 5)]
    assert (worker.lost, worker.waiting) == (5, 0)


def test_noise_does_not_push_a_page_out_of_a_full_queue(blocked, monkeypatch):
    monkeypatch.setattr(workers, "MAX_WAITING", 3)
    gate, worker = blocked
    reports = [(1, "opened"), (1, "updated"), (4, "opened"), (2, "opened"), (3, "opened"), (1, "escalated")]
    notices = [notice(severity=severity, status=status) for severity, status in reports]
    for one in notices:
        worker.put(one)
    assert drain(gate, worker)[1:] == [notices[0], notices[3], notices[5]]


def test_bulk_items_are_bounded_and_wait_behind_alerts(blocked):
    gate, worker = blocked
    assert sum(worker.offer("flows") for _ in range(1_000)) == workers.MAX_WAITING_BULK
    worker.put("alert")
    assert drain(gate, worker)[:3] == ["first", "alert", "flows"]


def test_an_unforeseen_error_loses_nothing_and_quotes_nothing(caplog):
    worker, gate = Worker("test", Broken()), Gate()
    worker.put("alert")
    eventually(lambda: worker.failing)
    worker.replace(gate)
    assert gate.entered.wait(PATIENCE)
    assert drain(gate, worker) == ["alert"]
    assert "test fails: ValueError" in caplog.text and "SECRET" not in caplog.text


class Refusing(Sink):
    def send(self, items):
        raise RejectedError("no")


def test_refused_items_wait_for_the_next_sink_behind_new_ones_and_are_bounded(monkeypatch):
    monkeypatch.setattr(workers, "MAX_WAITING", 4)
    worker, gate = Worker("test", Refusing()), Gate()
    for number in range(4):
        worker.put(number)
    eventually(lambda: worker.refused == 4)
    worker.replace(gate)
    assert gate.entered.wait(PATIENCE)
    for item in ("new", "newer"):
        worker.put(item)
    assert drain(gate, worker) == [0, "new", "newer", 2, 3]
    assert (worker.lost, worker.waiting, worker.failing) == (1, 0, False)
