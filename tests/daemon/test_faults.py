"""Whatever breaks, detection goes on, and the fault shows in the log and the metrics."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest

from ids_daemon.model.file import load_model, model_bytes
from tests.rig import CLIENT, CLIENTS, PATIENCE, SERVER, Daemon, Receiver, eventually
from tests.samples import validate


@pytest.fixture
def small_disk(pair, tmp_path):
    """The state directory, as a file system of its own."""
    (tmp_path / "state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path / "state"], check=True)
    yield tmp_path / "state"
    subprocess.run(["umount", "--lazy", tmp_path / "state"], check=True)


@pytest.fixture
def receiver(pair):
    with pair.server.entered():
        server = Receiver()
    with server:
        yield server


def stored_sources(cli, daemon):
    lines = cli("incidents", "list", "--json", "--state-dir", daemon.state).stdout.splitlines()
    return [json.loads(line)["src_ip"] for line in lines]


def recovers(daemon):
    """A reload has the sinks try again at once."""
    assert daemon.reload()
    return eventually(lambda: not daemon.metric("ids_sink_waiting") and not daemon.metric("ids_sink_failing"))


def test_a_full_disk(pair, tmp_path, small_disk, receiver, cli):
    with Daemon(pair.server, tmp_path, webhook={"url": receiver.url}) as daemon:
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(4 << 20))
        pair.scan()
        eventually(lambda: receiver.accepted)
        eventually(lambda: all(daemon.metric("ids_sink_failing", sink=sink) for sink in ("eve", "store")))
        assert "eve fails: No space left on device" in daemon.log and "disk is full" in daemon.log
        (small_disk / "filler").unlink()
        assert recovers(daemon)
        assert stored_sources(cli, daemon) == [event["src_ip"] for event in daemon.events("alert")] == [CLIENT]
        daemon.stop()


def test_a_read_only_state_directory(pair, tmp_path, small_disk, cli):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    with Daemon(pair.server, tmp_path, eve={"file": str(tmp_path / "eve.json")}) as daemon:
        pair.scan()
        assert daemon.alert_for(CLIENT)
        assert daemon.metric("ids_sink_failing", sink="store") == 1
        assert "store fails" in daemon.log and "Read-only file system" in daemon.log
        subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
        assert recovers(daemon)
        assert stored_sources(cli, daemon) == [CLIENT]
        daemon.stop()


def test_a_webhook_that_is_down_gets_its_alert_after_a_kill(pair, tmp_path):
    webhook = {"url": "http://127.0.0.1:8080/SECRET", "headers": {"Authorization": "SECRET"}}
    with Daemon(pair.server, tmp_path, webhook=webhook) as daemon:
        pair.scan()
        alert = daemon.alert_for(CLIENT)
        eventually(lambda: daemon.metric("ids_sink_failing", sink="webhook") and daemon.metric("ids_sink_waiting") == 1)
        assert "webhook fails: Connection refused" in daemon.log
        assert "SECRET" not in daemon.log + daemon.get("/metrics")[1]
    with pair.server.entered():
        receiver = Receiver(("127.0.0.1", 8080))
    with receiver, daemon:
        assert eventually(lambda: receiver.accepted) == [alert]
        daemon.stop()
    assert daemon.events("alert") == [alert]
    assert not any(b"SECRET" in path.read_bytes() for path in daemon.state.rglob("*") if path.is_file())


def test_a_webhook_that_is_slow_and_then_answers_429_and_500(pair, tmp_path, receiver):
    receiver.unblocked.clear()
    with Daemon(pair.server, tmp_path, webhook={"url": receiver.url, "timeout": 0.5}) as daemon:
        for source in CLIENTS[:2]:
            pair.scan(source)
            assert daemon.alert_for(source)
        eventually(lambda: "webhook fails: timed out" in daemon.log)
        receiver.answers = [(429, {"Retry-After": 1}), (500, {})] * 100
        receiver.unblocked.set()
        for status in (429, 500):
            eventually(lambda status=status: daemon.reload() and f"the server answered {status}" in daemon.log)
        assert daemon.metric("ids_sink_failures_total", sink="webhook") >= 3
        receiver.answers = []
        assert recovers(daemon)
        assert {body["src_ip"] for body in receiver.accepted} == set(CLIENTS[:2])


def test_a_refused_alert_blocks_no_other_and_is_sent_after_a_restart_and_a_reload(pair, tmp_path, receiver):
    def accepted():
        return [body["src_ip"] for body in receiver.accepted]

    receiver.answers = [(400, {})]
    with Daemon(pair.server, tmp_path, webhook={"url": receiver.url}) as daemon:
        for source in CLIENTS[:2]:
            pair.scan(source)
            daemon.alert_for(source)
        eventually(lambda: daemon.metric("ids_sink_delivered_total", sink="webhook"))
        assert accepted() == [CLIENTS[1]] and daemon.metric("ids_sink_lost_total") == 0
        assert all(daemon.metric(f"ids_sink_{name}", sink="webhook") == 1 for name in ("refused", "waiting", "failing"))
        assert "answered 400" in daemon.log and "the alert is kept" in daemon.log
        daemon.stop()
        receiver.answers = [(400, {})]
        daemon.start()
        eventually(lambda: daemon.metric("ids_sink_refused"))
        assert recovers(daemon)
        assert accepted() == [CLIENTS[1], CLIENTS[0]]


NO_MEMORY = """
from ids_daemon.cli.main import main
from ids_daemon.{} as victim

def fail(*arguments):
    raise MemoryError

victim.{} = fail
main()
"""


@pytest.mark.parametrize(
    ("owner", "method", "exits"),
    [
        ("daemon.sensor import Sensor", "close_leftovers", True),
        ("sources.ring import Ring", "read", True),
        ("daemon.outputs import Outputs", "_note_done", True),
        ("sinks.eve_file import EveFile", "send", False),
        ("daemon.metrics import Metrics", "_service", False),
    ],
    ids=["engine", "capture", "worker", "sink", "metrics"],
)
def test_no_memory_in_any_thread_is_one_line(pair, tmp_path, owner, method, exits):
    daemon = Daemon(pair.server, tmp_path)
    daemon.program = ("-c", NO_MEMORY.format(owner, method))
    daemon.launch()
    try:
        eventually(lambda: daemon.process.poll() is not None or daemon.get("/healthz"), 5 * PATIENCE)
        pair.scan()
        daemon.get("/metrics")
        eventually(lambda: "memory" in daemon.log.lower())
        assert (daemon.process.wait(PATIENCE) == 1) if exits else daemon.get("/healthz")
        assert "out of memory" in daemon.log and "Traceback" not in daemon.log
    finally:
        daemon.__exit__()


def test_a_link_that_appears_late_flaps_and_is_replaced(pair, tmp_path):
    def health_becomes(text):
        return eventually(lambda: daemon.get("/healthz") == (200 if text == "ok" else 503, text + "\n"))

    pair.server.ip("link delete eth0")
    with Daemon(pair.server, tmp_path, capture={"wait_for_interfaces": True}) as daemon:
        faults = [
            ("missing", lambda: None, pair.plug),
            ("down", lambda: pair.server.ip("link set eth0 down"), lambda: pair.server.ip("link set eth0 up")),
            (
                "without carrier",
                lambda: pair.client.ip("link set eth0 down"),
                lambda: pair.client.ip("link set eth0 up"),
            ),
            ("missing", lambda: pair.server.ip("link delete eth0"), pair.plug),
        ]
        for source, (state, cause, cure) in zip(CLIENTS, faults, strict=False):
            cause()
            assert health_becomes(f"eth0 is {state}")
            assert daemon.metric("ids_link_up") == 0 and f"eth0 is {state}" in daemon.log
            cure()
            assert health_becomes("ok")
            pair.client.await_link("eth0")
            pair.send_frames([bytes(12) + b"\x08\x00\x45\x00"])
            pair.scan(source)
            assert daemon.alert_for(source)["dest_ip"] == SERVER
        assert daemon.metric("ids_link_outages_total") == 4
        assert daemon.metric("ids_skipped_packets_total", reason="truncated_header") == 4


STEPPED_CLOCK = """
import pathlib, sys, time
from ids_daemon.sources.ring import Ring
from ids_daemon.cli.main import main

def step():
    return int(pathlib.Path(sys.argv[3]).with_name("step").readlink().name)

def read(ring, read=Ring.read):
    for block, frames in read(ring):
        frames["time"] += step() * 10**6
        yield block, frames

Ring.read, time.time_ns = read, lambda now=time.time_ns: now() + step() * 10**9
main()
"""


def test_a_clock_step(pair, tmp_path, cli):
    """The real clock belongs to the whole machine, so the daemon's two sources of time are shifted instead."""

    def set_clock(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(tmp_path / "step")

    set_clock(0)
    daemon = Daemon(pair.server, tmp_path)
    daemon.program = ("-c", STEPPED_CLOCK)
    with daemon:
        pair.scan()
        daemon.alert_for(CLIENT)
        for number, seconds in enumerate([-3_600, 10 * 365 * 86_400], 1):
            set_clock(seconds)
            eventually(lambda number=number: daemon.metric("ids_clock_steps_total") == number)
            pair.scan(CLIENTS[number])
            ahead = datetime.fromisoformat(daemon.alert_for(CLIENTS[number])["timestamp"]) - datetime.now(UTC)
            assert ahead.total_seconds() == pytest.approx(seconds, abs=600)
        assert "the system clock stepped by -3600 s" in daemon.log
        daemon.stop()
    validate(daemon.events())
    assert sorted(stored_sources(cli, daemon)) == CLIENTS[:3]


def test_a_damaged_store(pair, tmp_path, cli):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/incidents.db").write_bytes(rubbish := os.urandom(20_000))
    with Daemon(pair.server, tmp_path) as daemon:
        pair.scan()
        daemon.alert_for(CLIENT)
        assert daemon.metric("ids_store_resets_total") == 1 and "it is damaged" in daemon.log
        daemon.stop()
    assert stored_sources(cli, daemon) == [CLIENT]
    assert (daemon.state / "damaged/incidents.db").read_bytes() == rubbish


def test_a_store_that_another_program_has_locked(pair, tmp_path, cli):
    with Daemon(pair.server, tmp_path) as daemon:
        with closing(sqlite3.connect(daemon.state / "incidents.db", 60, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            pair.scan()
            assert daemon.alert_for(CLIENT)
        assert recovers(daemon)
        assert stored_sources(cli, daemon) == [CLIENT]


def test_a_damaged_model_or_config_at_reload(pair, tmp_path):
    with Daemon(pair.server, tmp_path) as daemon:
        (daemon.state / "active.model").write_bytes(model_bytes(load_model("default"))[:-100])
        assert not daemon.reload()
        (daemon.state / "active.model").unlink()
        for mistake in ({"capture": {"filter": "tcp prot 80"}}, {"modle": "default"}):
            daemon.configure(**mistake)
            assert not daemon.reload()
        pair.scan()
        assert daemon.alert_for(CLIENT)["ids"]["model"] == load_model("default").identity
        assert daemon.metric("ids_last_reload_refused") == 1
        assert all(text in daemon.log for text in ("cannot use the model", "capture.filter", "did you mean model?"))


HUNG_ENGINE = """
import time
from ids_daemon.cli.main import main
from ids_daemon.daemon import health, sensor

def process(self, batch, overloaded, process=sensor.Sensor.process):
    if batch.snapshots is not None:
        time.sleep(3_600)
    process(self, batch, overloaded)

sensor.Sensor.process, health.STALLED_SECONDS = process, 1
main()
"""


def test_a_hung_packet_loop_fails_the_health_check(pair, tmp_path):
    daemon = Daemon(pair.server, tmp_path)
    daemon.program = ("-c", HUNG_ENGINE)
    with daemon:
        pair.scan(ports=1)
        eventually(lambda: "the packet loop has not run" in daemon.get("/healthz")[1])
        assert (daemon.get("/healthz")[0], daemon.metric("ids_healthy")) == (503, 0)
