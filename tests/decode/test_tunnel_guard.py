"""What strangers can and cannot do with tunnel packets, and wrappers that the decoder cannot read."""

import json
import random
import struct
from dataclasses import replace
from ipaddress import ip_address

import pytest

from ids_daemon.engine import Engine
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, at, default_model, in_order, strangers
from tests.traffic import MACS, Packet, capture, connection, pcap, udp

STRANGER, SWITCH, SENSOR = "203.0.113.9", "10.9.0.1", "10.8.0.2"


def ip(src, dst, protocol, body):
    ends = ip_address(src).packed + ip_address(dst).packed
    return MACS + b"\x08\x00" + struct.pack("!HHIBBH", 0x4500, 20 + len(body), 0, 64, protocol, 0) + ends + body


def gre(src, dst, packet):
    return packet.time, ip(src, dst, 47, b"\0\0\x08\0" + packet.ip())


def over_udp(port, head, tag=b""):
    def wrap(src, dst, packet):
        body = head + MACS + tag + bytes(packet)[12:]
        return packet.time, ip(src, dst, 17, struct.pack("!HHHH", 50_000, port, 8 + len(body), 0) + body)

    return wrap


vxlan, tzsp = over_udp(4789, b"\x08" + bytes(7)), over_udp(37008, b"\1\0\0\1\1")
unknown_port = over_udp(9_999, b"\x07\x01\x05")
unknown_tag = over_udp(4789, b"\x08" + bytes(7), tag=b"\x88\xb5\0\0")
READABLE = pytest.mark.parametrize("wrap", [gre, vxlan, tzsp], ids=["gre", "vxlan", "tzsp"])


def incidents(*frames):
    ordered = sorted((frame for part in frames for frame in part), key=lambda frame: frame[0])
    return [each for each in Engine(default_model()).run(capture(pcap(ordered, snap=192))) if each.status == "closed"]


def found(*frames):
    return sorted((each.label, each.flow.dest_ip) for each in incidents(*frames))


def junk(count=20_000):
    hosts = strangers(2 * count)
    return [udp(at(n / 8_000), 500, src=hosts[2 * n], dst=hosts[2 * n + 1], dport=5_000) for n in range(count)]


def visits(count, gap):
    clients = [f"10.3.{n // 250 % 8}.{n % 250 + 1}" for n in range(count)]
    servers = strangers(count)
    return [p for n in range(count) for p in connection(at(n * gap), src=clients[n], dst=servers[n], dport=443)]


@pytest.mark.parametrize("wrap", [gre, vxlan, tzsp, unknown_port], ids=["gre", "vxlan", "tzsp", "unknown"])
@pytest.mark.parametrize(
    "content",
    [junk, lambda: [udp(at(n / 8_000), 500) for n in range(20_000)], lambda: visits(3_000, 0.001)],
    ids=["random hosts", "one flow", "made-up conversations"],
)
def test_what_a_stranger_wraps_hides_no_flood(wrap, content):
    assert found(wrap(STRANGER, VICTIM, packet) for packet in content()) == [("flood", VICTIM)]


def test_a_botnets_tunnel_packets_are_one_flood():
    bots = strangers(300)
    assert found(gre(random.Random(n).choice(bots), VICTIM, p) for n, p in enumerate(junk())) == [("flood", VICTIM)]


@pytest.mark.parametrize("victim", [VICTIM, STRANGER])
def test_a_home_hosts_tunnel_of_random_addresses_is_a_flood(victim):
    assert found(gre(ATTACKER, victim, packet) for packet in junk()) == [("flood", victim)]


@READABLE
@pytest.mark.parametrize("ends", [(SWITCH, SENSOR), ("198.51.100.1", "198.51.100.2")], ids=["home", "one subnet"])
def test_a_local_mirror_shows_an_unanswered_flood_inside_it(wrap, ends):
    flood = attacks.forged_flood(20_000, 10_000, dst="192.0.2.80")
    assert found(wrap(*ends, packet) for packet in flood) == [("flood", "192.0.2.80")]


@pytest.mark.parametrize("ends", [(STRANGER, SENSOR), (SWITCH, STRANGER), (STRANGER, "198.51.100.2")])
def test_a_distant_mirror_needs_no_config(ends):
    traffic = in_order(visits(300, 0.03), attacks.scan(500, start=2))
    assert found(vxlan(*ends, packet) for packet in traffic) == [("scan", VICTIM)]


@pytest.mark.parametrize("way_back", [lambda packet: gre(SENSOR, STRANGER, packet), lambda p: (p.time, bytes(p))])
def test_a_busy_tunnel_whose_traffic_home_hosts_answer_is_no_flood(way_back):
    traffic = visits(6_000, 0.001)
    assert not found(way_back(p) if p.src.startswith("10.") else gre(STRANGER, SENSOR, p) for p in traffic)


@pytest.mark.parametrize(("source", "origin"), [(SWITCH, "proven"), (STRANGER, "unproven")])
def test_a_handshake_proves_nothing_in_a_strangers_tunnel(source, origin):
    packets = [replace(p, seq=2**32 - 1) if p.flags == "SA" else p for p in attacks.slowloris()]
    (incident,) = incidents(gre(source, SENSOR, packet) for packet in packets)
    assert (incident.origin, incident.top_sources[0].handshake) == (origin, origin == "proven")


def test_a_strangers_tunnel_inside_a_mirror_is_still_a_strangers():
    def mirrored(frame):
        return frame[0], ip(SWITCH, SENSOR, 47, b"\0\0\x65\x58" + frame[1])

    assert found(mirrored(gre(STRANGER, VICTIM, packet)) for packet in junk()) == [("flood", VICTIM)]


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (unknown_port, "UDP port 9999"),
        (unknown_tag, "ethertype 0x88b5"),
        (lambda src, dst, p: (p.time, ip(src, dst, 47, b"\0\0\x82\x00" + bytes(p))), "ethertype 0x8200"),
        (lambda src, dst, p: (p.time, ip(src, dst, 97, b"\x30\0" + bytes(p))), "IP protocol 97"),
        (lambda src, dst, p: (p.time, MACS + b"\x88\xe5" + bytes(6) + bytes(p)[12:]), "ethertype 0x88e5"),
    ],
)
def test_a_wrapper_that_cannot_be_read_is_named_and_is_no_flood(cli, tmp_path, wrap, name):
    traffic = in_order(visits(2_000, 0.001), attacks.scan(500))
    (tmp_path / "mirror.pcap").write_bytes(pcap([wrap(SWITCH, SENSOR, packet) for packet in traffic], snap=128))
    done = cli("replay", tmp_path / "mirror.pcap", "--summary", "-")
    assert f"cannot be read ({name})" in done.stderr
    assert [json.loads(done.stdout)[key] for key in ("incidents", "unread_packets")] == [0, len(traffic)]


def test_a_mirrors_other_frames_are_no_flood():
    arp = MACS + b"\x08\x06" + bytes(28)
    storm = [(at(n / 2_000), ip(SWITCH, SENSOR, 47, b"\0\0\x65\x58" + arp)) for n in range(10, 10_000)]
    assert not found((gre(SWITCH, SENSOR, packet) for packet in connection()), storm)


def errors_about(datagrams, sender, receiver, start=0):
    head = bytes([3, 3, 0, 0, 0, 0, 0, 0])
    return [(start + n * 100 + 50, ip(sender, receiver, 1, head + each.ip()[:28])) for n, each in enumerate(datagrams)]


@pytest.mark.parametrize("ends", [(STRANGER, VICTIM), (VICTIM, STRANGER)])
def test_one_packet_excuses_no_flood_of_icmp_errors(ends):
    quoted = udp(0, src=ends[0], dst=ends[1])
    assert found([(0, bytes(quoted))], errors_about([quoted] * 20_000, STRANGER, VICTIM)) == [("flood", VICTIM)]


def test_a_victims_icmp_errors_are_no_flood():
    flood = [Packet(n * 100, payload=100, src=STRANGER, dst=VICTIM, protocol=17) for n in range(20_000)]
    assert found([(p.time, bytes(p)) for p in flood], errors_about(flood, VICTIM, STRANGER)) == [("flood", VICTIM)]
