import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from ids_daemon.model.file import load_model, save_model
from tests.rig import CLIENT, CLIENTS, SERVER, Daemon, Receiver, eventually
from tests.samples import validate

DATAGRAM = bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src=CLIENT, dst=SERVER) / UDP(dport=9))


def test_a_scan_alerts_within_three_seconds_and_ordinary_http_does_not(pair, tmp_path, cli):
    eve = {"flows": True, "stats_seconds": 1}
    with pair.web_server() as server, Daemon(pair.server, tmp_path, sensor_name="gate", eve=eve) as daemon:
        pair.browse(server)
        eventually(
            lambda: daemon.metric("ids_scored_rows_total") >= 30 and not daemon.metric("ids_capture_drops_total")
        )
        assert daemon.metric("ids_incidents_total") == 0

        began = time.time()
        pair.scan(CLIENTS[1])
        alert = daemon.alert_for(CLIENTS[1])
        assert datetime.fromisoformat(alert["timestamp"]).timestamp() - began < 3
        assert [alert[key] for key in ("host", "in_iface", "dest_ip")] == ["gate", "eth0", SERVER]
        assert daemon.metric("ids_incidents_total", **{"class": "scan"}) == daemon.metric("ids_incidents_total") == 1
        stored = json.loads(cli("incidents", "list", "--open", "--json", "--state-dir", daemon.state).stdout)
        assert stored["ids"]["incident_id"] == alert["ids"]["incident_id"]
        assert daemon.get("/healthz") == (200, "ok\n")
        assert "198.18." not in daemon.get("/metrics")[1]
        daemon.stop()
    validate(daemon.events())
    assert len(daemon.events("flow")) == 330
    assert [event["src_ip"] for event in daemon.events("alert")] == [CLIENTS[1]]
    assert daemon.events("incident")[-1]["ids"]["status"] == "closed"
    assert daemon.events("stats")[-1]["stats"]["decoder"]["pkts"] > 600


def test_the_daemon_agrees_with_a_replay_of_what_tcpdump_saw(pair, tmp_path, cli, need):
    need(shutil.which("tcpdump"), "tcpdump")
    with pair.web_server() as server, Daemon(pair.server, tmp_path, eve={"flows": True}) as daemon:
        with pair.server.entered(), (tmp_path / "seen.pcap").open("wb") as file:
            command = ["tcpdump", "-ni", "eth0", "-U", "-s", "128", "-Z", "root", "-w", "-", "tcp or udp"]
            tcpdump = subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE)
        with tcpdump:
            try:
                assert b"listening" in tcpdump.stderr.readline()
                pair.browse(server, 5)
                pair.scan()
                pair.send_frames([DATAGRAM])
                eventually(lambda: (tmp_path / "seen.pcap").read_bytes().endswith(DATAGRAM))
            finally:
                tcpdump.terminate()
        daemon.stop()
    replayed = cli("replay", tmp_path / "seen.pcap", "-c", daemon.config_path, "--eve", "-").stdout.splitlines()

    def essence(events):
        flows = [
            (e["community_id"], e["flow"]["bytes_toserver"], e["flow"]["bytes_toclient"]) for e in events if "flow" in e
        ]
        return sorted(flows), [(e["ids"]["class"], e["src_ip"]) for e in events if e["event_type"] == "alert"]

    assert essence(daemon.events()) == essence([json.loads(line) for line in replayed])
    assert essence(daemon.events())[1] == [("scan", CLIENT)]


def test_sigterm_scores_the_packets_that_are_still_in_the_ring(pair, tmp_path):
    with Daemon(pair.server, tmp_path) as daemon:
        with daemon.paused():
            pair.scan()
            daemon.process.terminate()
        daemon.stop()
    assert [event["ids"]["status"] for event in daemon.events()] == ["opened", "closed"]
    assert not (daemon.state / "daemon.pid").exists()


def test_reloads_lose_no_packet_or_flow_and_apply_the_changes(pair, tmp_path):
    pair.cable("eth1")
    with Daemon(pair.server, tmp_path) as daemon:
        sent, done = 0, threading.Event()

        def send():
            nonlocal sent
            while sent < 500_000 and not done.wait(0.01):
                pair.send_frames([DATAGRAM] * 20)
                sent += 20

        (sender := threading.Thread(target=send)).start()
        try:
            save_model(load_model("default").with_manifest(name="ours"), daemon.state / "active.model")
            daemon.eve.rename(tmp_path / "rotated.json")
            daemon.configure(sensor_name="renamed", capture={"interfaces": ["eth0", "eth1"], "ring_mb": 16})
            assert daemon.reload() and daemon.reload()
        finally:
            done.set()
            sender.join()
        eventually(lambda: daemon.metric("ids_packets_total") == sent)
        assert (daemon.metric("ids_flows_total"), daemon.metric("ids_capture_drops_total")) == (1, 0)
        eventually(lambda: daemon.metric("ids_link_up") == 2)
        assert "capture.ring_mb takes effect only at the next restart" in daemon.log
        pair.scan(CLIENTS[1])
        alert = daemon.alert_for(CLIENTS[1])
        assert (alert["host"], alert["ids"]["model"].partition("@")[0]) == ("renamed", "ours")
        assert int((daemon.state / "daemon.pid").read_text()) == daemon.process.pid


@pytest.mark.parametrize("stop", [Daemon.stop, Daemon.__exit__], ids=["sigterm", "sigkill"])
def test_a_restart_does_not_notify_again_of_an_open_incident(pair, tmp_path, stop):
    with pair.server.entered():
        receiver = Receiver()
    with receiver, Daemon(pair.server, tmp_path, webhook={"url": receiver.url}) as daemon:
        pair.scan()
        first = daemon.alert_for(CLIENT)
        eventually(lambda: receiver.accepted and "scan from" in daemon.log and not daemon.metric("ids_sink_waiting"))
        stop(daemon)
        daemon.start()
        pair.scan()
        pair.scan(CLIENTS[1])
        daemon.alert_for(CLIENTS[1])
        daemon.stop()
    assert [body["src_ip"] for body in receiver.accepted] == [CLIENT, CLIENTS[1]]
    assert [event["src_ip"] for event in daemon.events("alert")] == [CLIENT, CLIENTS[1]]
    last = [event["ids"] for event in daemon.events() if event["src_ip"] == CLIENT][-1]
    assert (last["incident_id"], last["start"]) == (first["ids"]["incident_id"], first["ids"]["start"])
    assert last["flows"] > 300


def test_background_probing_is_recorded_but_notifies_no_one(pair, tmp_path):
    with pair.server.entered():
        receiver = Receiver()
    config = {"webhook": {"url": receiver.url}, "detection": {"home_networks": [SERVER]}}
    with receiver, Daemon(pair.server, tmp_path, **config) as daemon:
        pair.scan()
        assert daemon.alert_for(CLIENT)["alert"]["severity"] == 4
        daemon.stop()
    assert not receiver.requests


def test_on_any_a_bridged_packet_counts_once(pair, tmp_path):
    pair.cable("eth1")
    pair.server.ip("link add br0 type bridge mcast_snooping 0", "link set eth0 master br0", "link set eth1 master br0")
    pair.server.ip("link set br0 up")
    eventually(lambda: all("state forwarding" in pair.server.show(port) for port in ("eth0", "eth1")))
    config = {"capture": {"interfaces": ["any"], "filter": "udp"}, "eve": {"flows": True}}
    with Daemon(pair.server, tmp_path, **config) as daemon:
        pair.send_frames([DATAGRAM])
        eventually(lambda: daemon.metric("ids_packets_total") >= 2)
        daemon.stop()
    assert [event["flow"]["pkts_toserver"] for event in daemon.events("flow")] == [1]


def test_systemd_hears_of_readiness_pings_reloads_and_the_stop(pair, tmp_path):
    with pair.server.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0notify")
        systemd.settimeout(600)
        daemon = Daemon(pair.server, tmp_path)

        def hears(start):
            while not systemd.recv(2_000).startswith(start):
                pass
            return True

        try:
            daemon.launch(env=os.environ | {"NOTIFY_SOCKET": "@notify", "WATCHDOG_USEC": "2000000"})
            assert hears(b"READY=1") and daemon.get("/healthz")[0] == 200
            assert hears(b"WATCHDOG=1") and hears(b"STATUS=eth0: 0 packets")
            daemon.process.send_signal(1)
            assert hears(b"RELOADING=1\nMONOTONIC_USEC=") and hears(b"READY=1")
            daemon.process.terminate()
            assert hears(b"STOPPING=1")
        finally:
            daemon.__exit__()


def test_nothing_is_compiled_or_loaded_once_capture_is_open(office_capture, tmp_path):
    program = """
import gc, sys, numba
from ids_daemon.sources.file import CaptureFile
from ids_daemon.decode.decoder import Decoder
from ids_daemon.config import Config
from ids_daemon.daemon.prepare import prepare_engine
from ids_daemon.daemon.sensor import Sensor

def compiled():
    kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return {(each.py_func.__name__, str(types)) for each in kernels for types in each.signatures}

config, capture = Config(state_dir=sys.argv[2]), CaptureFile(sys.argv[1], Decoder(500, kept_payload=0))
engine = prepare_engine(config)
before = compiled()
sensor = Sensor(config, engine, str)
for batch in capture:
    sensor.process(batch)
sensor.finish()
print(sensor.by_class.total() > 0, [name for name, _ in compiled() - before if name != "_split_pcap"])
"""
    command = [sys.executable, "-c", program, office_capture]
    # If the file reader is compiled and not loaded, its helpers are listed too.
    subprocess.run([*command, tempfile.mkdtemp(dir=tmp_path)], check=True)
    assert subprocess.check_output([*command, tmp_path], text=True) == "True []\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-i", "eth9"], 1, "there is no interface eth9; use one of lo, eth0, any"),
        (["-i", "eth0:1"], 1, "there is no interface eth0:1"),
        ([], 1, "no default route; give one with -i"),
        (["-i", "eth0", "-c", "missing.yaml"], 1, "cannot read the config missing.yaml"),
        (["-i", "eth0", "--model", "missing.model"], 1, "cannot read the model missing.model"),
        (["-i", "eth0", "--eve", "no/folder"], 1, "cannot write no/folder"),
        (["-i", "eth0", "--metrics", "192.0.2.1:9477"], 1, "cannot serve metrics on 192.0.2.1:9477"),
        (["-i", "eth0", "--metrics", "9477"], 2, "HOST:PORT"),
    ],
)
def test_a_mistake_at_the_start_is_explained(pair, tmp_path, cli, arguments, status, message):
    with pair.server.entered():
        lines = cli("run", "--state-dir", "state", *arguments, status=status, cwd=tmp_path).stderr.splitlines()
    assert message in lines[-1]
    assert len(lines) == 1 or status == 2


def test_a_missing_privilege_is_explained(pair, tmp_path, need):
    need(shutil.which("setpriv"), "setpriv, from util-linux")
    command = ["setpriv", "--bounding-set=-net_raw", sys.executable, "-m", "ids_daemon", "run", "-i", "eth0"]
    with pair.server.entered():
        done = subprocess.run([*command, "--state-dir", tmp_path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "CAP_NET_RAW" in done.stderr


def test_denied_executable_memory_is_explained(pair, tmp_path, cli):
    def deny_write_execute():
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, which systemd uses too.
            raise OSError

    try:
        with pair.server.entered():
            done = cli("run", "-i", "eth0", "--state-dir", tmp_path, status=1, preexec_fn=deny_write_execute)
    except subprocess.SubprocessError as error:
        assert "preexec_fn" in str(error)
        pytest.skip("needs Linux 6.3")
    assert "MemoryDenyWriteExecute" in done.stderr


def test_a_second_daemon_cannot_share_the_state_directory(pair, tmp_path, cli):
    with Daemon(pair.server, tmp_path) as daemon, pair.client.entered():
        assert "another ids-daemon uses" in cli("run", "-c", daemon.config_path, status=1).stderr
        assert int((daemon.state / "daemon.pid").read_text()) == daemon.process.pid


def test_the_store_catches_up_with_an_attack_that_stopped_and_no_event_is_added(pair, tmp_path, cli):
    def stored():
        return json.loads(cli("incidents", "list", "--json", "--state-dir", daemon.state).stdout)["ids"]

    with Daemon(pair.server, tmp_path) as daemon:
        pair.scan(ports=100)
        daemon.alert_for(CLIENT)
        pair.scan(ports=1_000)
        eventually(lambda: stored()["ports"] > 900, 15)
        assert stored()["status"] == "updated" and len(daemon.events()) == 1


@pytest.mark.parametrize("flows", [{}, {"separate_vlans": True}])
def test_on_any_a_scan_through_a_vxlan_endpoint_is_one_incident(pair, tmp_path, flows):
    for host, near, far, inner in ((pair.client, CLIENT, SERVER, 1), (pair.server, SERVER, CLIENT, 2)):
        host.ip(f"link add vx0 type vxlan id 7 local {near} remote {far} dstport 4789", "link set vx0 up")
        host.ip(f"address add 198.19.0.{inner}/24 dev vx0")
    with Daemon(pair.server, tmp_path, capture={"interfaces": ["any"]}, flows=flows) as daemon:
        pair.scan("198.19.0.1", target="198.19.0.2")
        daemon.stop()
    (closed,) = (event["ids"] for event in daemon.events() if event["ids"]["status"] == "closed")
    assert (closed["class"], closed["ports"]) == ("scan", 300)
    assert closed["packets"] < 320  # A busy machine can delay a copy for longer than a mirror would.


def test_reloads_leave_memory_flat(pair, tmp_path):
    with Daemon(pair.server, tmp_path) as daemon:
        sizes = []
        for _ in range(2):
            assert all(daemon.reload() for _ in range(12))
            sizes.append(daemon.metric("ids_process_resident_memory_bytes"))
    assert sizes[1] - sizes[0] < 30 << 20


def test_a_flood_alerts_within_three_seconds(pair, tmp_path):
    with Daemon(pair.server, tmp_path) as daemon:
        with pair.client.entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind((CLIENTS[2], 0))
            began = time.time()
            for _ in range(5_000):
                sender.sendto(bytes(600), (SERVER, 9_999))
        alert = daemon.alert_for(CLIENTS[2])
    assert (alert["ids"]["class"], alert["ids"]["severity"]) == ("flood", 1)
    assert datetime.fromisoformat(alert["timestamp"]).timestamp() - began < 3
