"""The written files, as scapy reads them."""

import io
import ipaddress

import numpy as np
import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPerror, UDPerror, defragment
from scapy.layers.inet6 import ICMPv6DestUnreach, IPerror6, IPv6, defragment6
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from ids_daemon.simulation import EPOCH, Scenario, halves, ordinary, write_pcap
from ids_daemon.simulation.connectionless import CLOSED, FILTERED, OPEN, exchange, ping, probe, reject, send
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.tcp import CLIENT_CLOSES, ask, chat, converse, reply, stall


@pytest.fixture(params=[False, True], ids=["ipv4", "ipv6"])
def net(request):
    network = Network("test", 1, ipv6=request.param)
    network.loss = 0
    return network


def links(net, size=1):
    return net.links(np.arange(size), net.inside(1), net.outside(1), 4000)


def written(scenario, snap_length):
    stream = io.BytesIO()
    write_pcap(stream, scenario, snap_length)
    return stream.getvalue()


def frames(net, snap_length=None):
    return list(rdpcap(io.BytesIO(written(Scenario("test", net.capture()), snap_length))))


def address(host):
    high, low = halves(np.array([host]))[0]
    full = ipaddress.IPv6Address(int(high) << 64 | int(low))
    return str(full.ipv4_mapped or full)


def say_everything(net):
    converse(net, links(net), chat(101, 5000))
    exchange(net, links(net), 33, 700)
    ping(net, links(net), count=2)
    probe(net, links(net, 3), np.array([OPEN, CLOSED, FILTERED]))


def test_frames_have_the_recorded_times_and_addresses(net):
    say_everything(net)
    for frame, packet in zip(frames(net), net.capture(), strict=True):
        assert float(frame.time - EPOCH) == pytest.approx(packet["time"], abs=1e-6)
        assert (frame.payload.src, frame.payload.dst) == (address(packet["src"]), address(packet["dst"]))


def test_lengths_and_checksums_are_those_that_scapy_computes(net):
    say_everything(net)
    for frame in frames(net):
        rebuilt = frame.copy()
        for layer in rebuilt.iterpayloads():
            for computed in {"len", "plen", "chksum", "cksum"} & set(layer.fields):
                delattr(layer, computed)
        assert bytes(rebuilt) == frame.original


def test_a_snap_length_only_cuts(net):
    say_everything(net)
    for cut, whole in zip(frames(net, 60), frames(net), strict=True):
        assert (cut.original, cut.wirelen) == (whole.original[:60], len(whole.original))


def test_sequence_numbers_count_the_bytes_of_each_side(net):
    converse(net, links(net), [*chat(300, 40_000), ask(20)], CLIENT_CLOSES)
    segments = [frame[TCP] for frame in frames(net)]
    syn, syn_ack, third = segments[:3]
    assert [str(segment.flags) for segment in segments[:3]] == ["S", "SA", "A"]
    assert (syn_ack.ack, third.ack) == (syn.seq + 1, syn_ack.seq + 1)
    fins = [segment for segment in segments if segment.flags.F]
    assert [fins[0].seq - syn.seq, fins[1].seq - syn_ack.seq] == [321, 40_001]
    assert sum(len(segment.payload) for segment in segments) == 40_320


def test_probes_draw_the_answers_of_each_port_state(net):
    probe(net, links(net, 3), np.array([OPEN, CLOSED, FILTERED]), tries=2)
    segments = [frame[TCP] for frame in frames(net)]
    assert [str(segment.flags) for segment in segments] == ["S", "SA", "R", "S", "RA", "S", "S"]
    assert segments[1].ack == segments[2].seq == segments[0].seq + 1
    assert segments[4].ack == segments[3].seq + 1


def test_a_stalled_reader_answers_window_probes_with_zero(net):
    converse(net, links(net), [ask(100), reply(1000), stall(10)], CLIENT_CLOSES)
    shut = [frame for frame in frames(net) if frame[TCP].window == 0]
    assert len(shut) > 3
    assert {frame[TCP].dport for frame in shut} == {4000}


def test_errors_quote_the_offending_packet(net):
    reject(net, send(net, links(net), 25))
    offending, error = frames(net)
    quoted = error[IPerror6 if net.ipv6 else IPerror]
    assert error[ICMPv6DestUnreach].code == 4 if net.ipv6 else (error[ICMP].type, error[ICMP].code) == (3, 3)
    assert (quoted.src, quoted.dst) == (offending.payload.src, offending.payload.dst)
    assert (quoted[UDPerror].sport, quoted[UDPerror].dport) == (offending[UDP].sport, 4000)


def test_fragments_reassemble(net):
    send(net, links(net), 4000)
    pieces = frames(net)
    assert len(pieces) == 3
    assert max(len(piece) for piece in pieces) <= 1514
    whole = defragment6([IPv6(bytes(piece[IPv6])) for piece in pieces]) if net.ipv6 else defragment(pieces)[0][IP]
    assert (whole[UDP].len, len(whole[UDP].payload)) == (4008, 4000)


def test_groups_have_group_macs(net):
    send(net, net.links(np.arange(2), net.inside(1), np.array([net.group("224.0.0.251"), net.broadcast()]), 9), 10)
    expected = ["33:33:e0:00:00:fb", "33:33:e0:00:00:01"] if net.ipv6 else ["01:00:5e:00:00:fb", "ff:ff:ff:ff:ff:ff"]
    assert [frame[Ether].dst for frame in frames(net)] == expected


def test_no_record_is_lost_between_chunks():
    scenario = ordinary("iptv-multicast", 1, 100, max_packets=50_000, keep_duration=True)
    assert len(written(scenario, 300)) == 24 + scenario.packets.size * (16 + 300) > 1 << 22
