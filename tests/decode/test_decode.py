from dataclasses import replace

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, fragment6
from scapy.layers.l2 import ARP, LLC, STP, Dot1Q, Dot3
from scapy.layers.sctp import SCTP

from ids_daemon.decode.decoder import MAX_LAYERS, MAX_TUNNELS
from ids_daemon.decode.ip import ORPHAN_WAIT
from ids_daemon.decode.records import QUOTE, REAL
from tests.decode import wrappers
from tests.decode.wrappers import ETHER, MACS, OUTER, WRAPPERS
from tests.traffic import (
    CLIENT,
    SERVER,
    Packet,
    capture,
    connection,
    decoded,
    flows,
    measure,
    packet_counts,
    pcap,
    udp,
    values,
)

IPV4, IPV6 = IP(src=CLIENT, dst=SERVER), IPv6(src="2001:db8::1", dst="2001:db8::2")
WHO_HAS = ETHER / ARP(hwsrc=MACS["src"], psrc=CLIENT, pdst=SERVER)
SUMMARY = ("Protocol", "Dst Port", "Total Fwd Packet", "Total Length of Fwd Packet")
DATAGRAM = UDP(sport=40_000, dport=53) / bytes(3_000)


def fragments(version=4):
    if version == 6:
        return [ETHER / part for part in fragment6(IPV6 / IPv6ExtHdrFragment(id=9) / DATAGRAM, 1_280)]
    return [ETHER / part for part in fragment(IPV4 / DATAGRAM, 1_400)]


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("ends", [{}, {"src": IPV6.src, "dst": IPV6.dst}], ids=["ipv4", "ipv6"])
def test_every_wrapper_gives_the_same_flow(name, ends):
    link, wrap = WRAPPERS[name]
    packets = connection(**ends)
    rows = flows(pcap([wrap(packet.ip()) for packet in packets], link))
    assert packet_counts(rows) == [10]
    assert rows == flows(packets)


@pytest.mark.parametrize("wrap", [wrappers.vlan, wrappers.vxlan, wrappers.geneve, wrappers.gre])
def test_equal_addresses_in_other_zones_are_joined_unless_told(wrap):
    one_way_tagged = [wrap(packet.ip(), 1 if packet.src == CLIENT else 2) for packet in connection()]
    assert packet_counts(flows(one_way_tagged, separate_vlans=True)) == [6, 4]
    assert packet_counts(flows(one_way_tagged)) == [10]


def test_priority_bits_are_no_part_of_a_vlan():
    packets, _ = decoded(capture(pcap([wrappers.vlan(udp(0).ip(), 100)])))
    assert packets["vlan"].tolist() == [100]
    assert packet_counts(flows([wrappers.vlan(udp(0).ip(), 0), udp(1)], separate_vlans=True)) == [2]


def test_lengths_come_from_headers():
    assert values(flows(pcap([Packet(0, "A", 1_460)], snap=96)), "Total Length of Fwd Packet") == [1_460]
    assert flows(pcap(connection(options=12), snap=54)) == flows(connection(options=12))


@pytest.mark.parametrize(("ends", "length_at"), [({}, 16), ({"src": IPV6.src, "dst": IPV6.dst}, 18)])
def test_offloaded_segment_takes_its_length_from_the_wire(ends, length_at):
    packets = connection(**ends)  # Every checksum in these is wrong.
    segment = bytearray(bytes(replace(packets[3], payload=20_000)))
    segment[length_at : length_at + 2] = bytes(2)
    table, meter = measure(pcap([*packets[:3], segment, *packets[4:]], snap=128), "kdd")
    assert table.select("flag", "src_bytes").rows() == [("SF", 20_000)]
    assert meter.counters()["oversize_packets"] == 1


def test_icmp_arp_and_fragments_are_what_they_are():
    table, meter = measure([ETHER / IPV4 / ICMP() / bytes(56), WHO_HAS, *fragments()])
    assert sorted(table.select(SUMMARY).rows()) == [(1, 0, 1, 56), (17, 53, 3, 3_000)]
    assert +meter.skipped() == {"not_ip": 1}


def test_options_extension_headers_and_sctp():
    frames = [
        ETHER / IP(src=CLIENT, dst=SERVER, options=[IPOption_NOP()] * 8) / TCP(dport=22) / b"abc",
        ETHER / IPV6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / IPv6ExtHdrFragment() / TCP(dport=23) / b"abcd",
        ETHER / IPV4 / SCTP(sport=1, dport=2_905) / bytes(16),
        ETHER / IP(src=CLIENT, dst=SERVER, proto=50) / bytes(24),
    ]
    assert values(flows(frames), *SUMMARY) == [(6, 22, 1, 3), (6, 23, 1, 4), (132, 2_905, 1, 16), (50, 0, 1, 24)]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
@pytest.mark.parametrize("batch_packets", [1, 2, 100])
def test_fragments_join_their_flow_in_any_order(version, order, batch_packets):
    rows = flows([fragments(version)[number] for number in order], batch_packets=batch_packets)
    assert values(rows, *SUMMARY, "Fwd Seg Size Min") == [(17, 53, 3, 3_000, 8)]


@pytest.mark.parametrize("batch_packets", [1, 7, 1_000])
@pytest.mark.parametrize(("between", "ports"), [(ORPHAN_WAIT - 1, {53, 9}), (ORPHAN_WAIT, {0, 53, 9})])
def test_a_fragment_waits_for_a_fixed_number_of_packets(batch_packets, between, ports):
    first, later, _ = fragments()
    rows = flows([later, *[bytes(udp(0, dport=9))] * between, first], batch_packets=batch_packets)
    assert set(values(rows, "Dst Port")) == ports
    assert sum(packet_counts(rows)) == between + 2


def test_a_last_fragment_without_its_first_is_not_lost():
    assert values(flows([fragments()[1]], batch_packets=1), *SUMMARY) == [(17, 0, 1, 1_400)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_syn_in_tiny_fragments_is_one_flow_to_its_port(step):
    parts = [ETHER / part for part in fragment(IPV4 / TCP(dport=22), 8)]
    assert values(flows(parts[::step]), "Dst Port", "Total Fwd Packet") == [(22, 3)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_fragmented_tunnel_counts_the_inner_payload_once(step):
    parts = [ETHER / part for part in fragment(wrappers.vxlan(Packet(0, "A", 1_460).ip())[IP], 1_400)]
    assert values(flows(parts[::step]), *SUMMARY) == [(6, 80, 2, 1_460)]


@pytest.mark.parametrize("size", [1, 30, 3_000])
def test_rubbish_to_a_tunnels_port_is_a_flow(size):
    parts = [ETHER / part for part in fragment(OUTER[IP] / UDP(dport=4789) / (b"\xff" * size), 1_400)]
    assert values(flows(parts), *SUMMARY) == [(17, 4789, len(parts), size)]


def test_an_icmp_error_is_one_packet_and_its_quote_is_none():
    error = ETHER / IP(src=SERVER, dst=CLIENT) / ICMP(type=3, code=3) / udp(0).ip()[:28]
    packets, _ = decoded(capture(pcap([udp(0), error])))
    assert packets["kind"].tolist() == [REAL, QUOTE, REAL]
    assert values(flows([udp(0), error]), "Protocol", "Total Fwd Packet", "ICMP Code") == [(17, 1, -1), (1, 1, 3)]


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"", "truncated_header"),
        (bytes(Packet(0))[:40], "truncated_header"),
        (Dot3(**MACS) / LLC() / STP(), "not_ip"),
        (ETHER / IP(src=CLIENT, dst=SERVER, ihl=4) / TCP(), "malformed_ip"),
        (ETHER / IP(src=CLIENT, dst=SERVER, len=19) / TCP(), "malformed_ip"),
        (ETHER / IPV4 / TCP(dataofs=4), "malformed_transport"),
        (ETHER / IPV4 / TCP(dataofs=15), "malformed_transport"),
        (bytes(ETHER / Dot1Q())[:-2] + b"\x81\x00\x00\x01" * MAX_LAYERS + b"\x08\x00" + udp(0).ip(), "too_many_layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_counted_and_the_next_is_read(frame, reason):
    table, meter = measure([frame, udp(1)])
    assert (len(table), +meter.skipped()) == (1, {reason: 1})


@pytest.mark.parametrize(("depth", "protocol"), [(MAX_TUNNELS, 17), (MAX_TUNNELS + 1, 4), (100, 4)])
def test_tunnels_are_opened_up_to_the_limit(depth, protocol):
    ip = udp(0).ip()
    for _ in range(depth):
        ip = bytes(wrappers.ip_in_ip(ip))[14:]
    assert values(flows(pcap([ip], link=101)), "Protocol") == [protocol]
