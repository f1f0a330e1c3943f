import socket
import struct
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from msgspec.structs import replace
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from ids_daemon.config import CaptureSettings, FlowSettings
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import REAL, SECOND, TICK, FrameCount
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.features.meter import Meter
from ids_daemon.flows.update import FINAL, SHUTDOWN
from ids_daemon.model.file import load_model
from ids_daemon.sources.file import CaptureFile
from ids_daemon.sources.live import LiveCapture, validate
from tests.rig import CLIENT, SERVER, eventually

NOBODYS = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")  # So that the server does not answer.
DATAGRAM = IP(src=CLIENT, dst=SERVER) / UDP(sport=4000, dport=9) / b"hello"


class Watch:
    def __init__(self, interfaces, settings):
        self.capture = LiveCapture(
            CaptureSettings(interfaces=list(interfaces), **settings), Decoder(kept_payload=1_500)
        )
        self.batches = []

    def real(self, part="packets"):
        return np.concatenate(
            [getattr(each, part)[each.packets["kind"] == REAL] for each in self.batches if each.snapshots is not None]
        )

    def frame_count(self, name):
        return sum(batch.frame_counts[name] for batch in self.batches)


@contextmanager
def watching(host, *interfaces, paused=False, **settings):
    with host.entered():
        watch = Watch(interfaces or ["eth0"], settings)
    go = threading.Event()

    def read():
        if paused:
            go.wait()
        for batch in watch.capture:
            watch.batches.append(batch)

    with host.entered():
        (reader := threading.Thread(target=read)).start()
    try:
        yield watch
    finally:
        watch.capture.stop()
        go.set()
        reader.join()


def test_a_live_link_and_a_file_of_its_packets_give_the_same_flows_and_incidents(pair, tmp_path):
    with pair.web_server() as server, watching(pair.server) as watch:
        pair.browse(server, 5)
        pair.scan()
        seen = len(watch.batches)
        eventually(lambda: sum(batch.snapshots is None for batch in watch.batches[seen:]) >= 5)  # Ticks of silence.
        pair.browse(server, 5)
    with (tmp_path / "same.pcap").open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1))
        for packet, head in zip(watch.real(), watch.real("snapshots"), strict=True):
            file.write(struct.pack("<4I", *divmod(packet["time"], SECOND), head["length"], packet["wire_bytes"]))
            file.write(head["bytes"][: head["length"]].tobytes())

    def results(batches):
        engine, flows = Engine(load_model("default")), []
        fields = ["start", "last", "port", "packets", "payload", "wire_bytes", "state"]
        engine.observers.append(
            lambda seen: flows.extend(map(str, seen.rows.updates[seen.rows.updates["event"] & FINAL != 0][fields]))
        )
        # An incident that is open at the end closes when the link was last watched, which a file cannot know.
        reports = [replace(each, time=0) if each.status == "closed" else each for each in engine.run(batches)]
        return sorted(flows), reports

    while watch.batches[-1].packets["kind"].tolist() in ([TICK], []):
        watch.batches.pop()
    flows, incidents = results(watch.batches)
    assert (len(flows), incidents[0].label) == (310, "scan")
    assert (flows, incidents) == results(CaptureFile(str(tmp_path / "same.pcap")))


def test_a_flow_ends_on_time_although_the_link_is_silent(pair):
    meter = Meter("sensor", FlowSettings(capacity=64, idle_timeout=1))
    with watching(pair.server) as watch:
        pair.send_frames([NOBODYS / DATAGRAM])
        eventually(lambda: watch.frame_count(FrameCount.FRAMES))
        eventually(lambda: watch.batches[-1].packets["time"].max(initial=0) > watch.real()["time"][0] + 1.3 * SECOND)
    updates = np.concatenate([rows.updates.copy() for batch in watch.batches for rows in meter.measure(batch)])
    (last,) = updates[updates["event"] & FINAL != 0]
    assert not last["event"] & SHUTDOWN
    assert last["time"] - last["last"] <= 1.25 * SECOND


def test_a_burst_while_the_reader_is_paused_is_received_or_counted_as_dropped(pair):
    with watching(pair.server, paused=True, ring_mb=8) as watch:
        pair.send_frames([bytes(NOBODYS / DATAGRAM / bytes(1_400))] * 10_000)
    drops = watch.capture.links[0].drops
    assert drops > 0
    assert watch.frame_count(FrameCount.FRAMES) + drops == 10_000


@pytest.mark.parametrize("interface", ["lo", "any"])
def test_a_loopback_packet_counts_once(pair, interface):
    with pair.server.socket(socket.AF_INET, socket.SOCK_DGRAM) as own, watching(pair.server, interface) as watch:
        own.bind(("127.0.0.1", 4000))
        own.sendto(b"hello", ("127.0.0.1", 4000))
    assert watch.frame_count(FrameCount.FRAMES) == 1
    assert (watch.real()["port"].tolist(), watch.real()["payload"].tolist()) == ([[4000, 4000]], [5])


@pytest.mark.parametrize(("expression", "vlans"), [("", [100, 0]), ("vlan 100", [100])])
def test_the_vlan_comes_from_the_ring_header_without_its_priority(pair, expression, vlans):
    with watching(pair.server, filter=expression) as watch:
        pair.send_frames([NOBODYS / Dot1Q(prio=5, vlan=100) / DATAGRAM, NOBODYS / DATAGRAM])
    assert watch.real()["vlan"].tolist() == vlans


@pytest.mark.parametrize("interface", ["eth0", "any"])
def test_the_filter_selects_and_the_snap_length_changes_no_count(pair, interface):
    large = NOBODYS / IP(src=CLIENT, dst=SERVER) / TCP(dport=443, flags="A") / bytes(1_400)
    with watching(pair.server, interface, filter="tcp port 443", snap_length=96) as watch:
        pair.send_frames([NOBODYS / DATAGRAM, large])
    assert watch.real()["payload"].tolist() == [1_400]
    assert watch.real("snapshots")["length"][0] <= 96 + 16


def test_a_wrong_filter_is_refused(pair):
    with pair.server.entered(), pytest.raises(UserError, match="syntax"):
        Watch(["eth0"], {"filter": "tcp prot 80"})


@pytest.mark.parametrize("promiscuous", [True, False])
def test_promiscuous_mode_lasts_as_long_as_the_capture(pair, promiscuous):
    def is_promiscuous():
        return "promiscuity 1" in pair.server.show("eth0")

    with watching(pair.server, promiscuous=promiscuous):
        assert is_promiscuous() == promiscuous
    assert not is_promiscuous()


def test_the_two_sides_of_a_tap_come_in_the_order_that_they_were_sent(pair):
    pair.cable("eth1")
    question, answer = NOBODYS / DATAGRAM, NOBODYS / IP(src=SERVER, dst=CLIENT) / UDP(sport=9, dport=4000)
    with watching(pair.server, "eth0", "eth1", paused=True) as watch:
        for _ in range(10):
            pair.send_frames([question], "eth1")
            pair.send_frames([answer], "eth0")
    assert watch.real()["interface"].tolist() == [1, 0] * 10
    assert watch.real("snapshots")["bytes"][:, 29].tolist() == watch.real()["address"][:, 0, 1].astype("u1").tolist()


@pytest.mark.parametrize("name", ["enp0s3", "an-alternative-name-longer-than-most"])
def test_an_interface_named_by_its_altname_keeps_its_ring(pair, name):
    pair.server.ip(f"link property add dev eth0 altname {name}")
    with watching(pair.server, name) as watch:
        ring = watch.capture.links[0].ring
        pair.send_frames([NOBODYS / DATAGRAM] * 10)
        eventually(lambda: len(watch.batches) > 4)
        assert watch.capture.links[0].ring is ring
    assert watch.frame_count(FrameCount.FRAMES) == 10
    with pair.server.entered(), pytest.raises(UserError, match="are one interface"):
        validate(CaptureSettings(interfaces=["eth0", name]))


@pytest.mark.parametrize("tags", [1, 2, 3])
@pytest.mark.parametrize("sending", [False, True])
def test_any_reads_stacked_vlans_as_a_named_interface_does(pair, tags, sending):
    frame = NOBODYS
    for number in range(tags):
        frame = frame / Dot1Q(vlan=100 + number)
    with watching(pair.client if sending else pair.server, "any") as watch:
        pair.send_frames([frame / DATAGRAM])
    assert watch.real()[["vlan", "payload"]].tolist() == [(100, 5)]
