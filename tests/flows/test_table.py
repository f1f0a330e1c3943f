from dataclasses import replace

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP, fragment

from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import END, ICMP, SECOND, TICK, marker
from ids_daemon.flows.table import FlowTable
from ids_daemon.flows.update import EVICTED, FINAL
from tests.decode.wrappers import ETHER
from tests.traffic import (
    CLIENT,
    EPOCH,
    SERVER,
    Packet,
    capture,
    connection,
    conversation,
    flows,
    measure,
    packet_counts,
    pcap,
    udp,
    values,
)

YEAR = 365 * 86_400 * SECOND


def updates(batches, **settings):
    table = FlowTable(FlowSettings(**{"capacity": 64} | settings))
    return np.concatenate([step.updates.copy() for batch in batches for step in table.track(batch.packets)])


def test_the_whole_close_belongs_to_the_connection():
    packets = conversation(">S <SA >A >PA:10 >FA <A <FA >A")
    assert packet_counts(flows(packets)) == [8]
    assert values(flows(packets, "kdd"), "flag") == ["SF"]


@pytest.mark.parametrize(
    ("script", "state"),
    [
        (">S >S >S", "S0"),
        (">S <RA", "REJ"),
        (">S <SA <SA >A", "S1"),
        (">S <S >SA <SA >A", "S1"),
        (">SEC <SAE >A", "S1"),
        (">S <SA >A >FA", "S2"),
        (">S <SA >A <FA", "S3"),
        (">S >F", "SH"),
        (">S <SA >R", "RSTO"),
        (">S <SA >A <R <R >A", "RSTR"),
        (">S >R", "RSTOS0"),
        (">S <SA >A >FA <FA >A <R", "SF"),
        (">PA:5 <A", "OTH"),
        ("<SA <R", "RSTRH"),
        ("<SA <FA", "SHR"),
    ],
)
def test_connection_states(script, state):
    assert values(flows(conversation(script), "kyoto"), "flag", "src_ip") == [(state, CLIENT)]


@pytest.mark.parametrize(
    ("earlier", "state"),
    [(">S <RA", "REJ"), (">S <SA >A >FA <FA >A", "SF"), (">S <SA >A", "S1"), (">PA:5 <A", "OTH")],
)
def test_reused_ports_begin_a_new_flow(earlier, state):
    packets = conversation(earlier) + connection(SECOND, seq=77)
    assert values(flows(packets, "kdd"), "flag") == [state, "SF"]
    assert packet_counts(flows(packets)) == [len(earlier.split()), 10]


@pytest.mark.parametrize("place", [1, 2, 5, 9])
def test_a_syn_that_was_stored_late_still_names_the_client(place):
    packets = connection()
    packets.insert(place, packets.pop(0))
    table, meter = measure(packets, "kdd")
    assert table.select("src_ip", "flag", "src_bytes").rows() == [(CLIENT, "SF", 100)]
    assert meter.counters()["out_of_order"] == 1
    assert values(flows(packets), "Flow Duration") == [9_000]
    assert flows(packets)[0]["Flow IAT Min"] >= 0


def test_a_syn_that_a_mirror_delayed_still_names_the_client():
    assert values(flows(conversation("<SA >S >A >FA <FA"), "kdd"), "src_ip", "flag") == [(CLIENT, "SF")]


@pytest.mark.parametrize("question", [udp(0), Packet(0, protocol=ICMP, sport=8, dport=0)], ids=["udp", "ping"])
def test_an_answer_that_was_stored_first_does_not_swap_the_ends(question):
    answer = question.reply(500, payload=40)
    assert flows([answer, question], "kdd") == flows([question, answer], "kdd")


def test_a_packet_to_itself_is_a_land_flow():
    assert values(flows([Packet(0, "S", dst=CLIENT, sport=80)] * 2, "kdd"), "land", "flag") == [(1, "S0")]


def test_byte_counts_pass_32_bits():
    content = pcap([]) + pcap([udp(0, 60_000)], snap=42)[24:] * 80_000
    assert values(flows(content), "Total Length of Fwd Packet", "Fwd Header Length") == [(4_800_000_000, 640_000)]


@pytest.mark.parametrize(("delay", "gap"), [(2, 1_000), (900, 200)], ids=["next", "after other packets"])
def test_copies_from_a_mirror_are_dropped_on_request(delay, gap):
    packets = connection(gap=gap)
    resent = replace(packets[3], time=packets[3].time + 50, ip_id=99)
    mirrored = sorted([*packets, resent, *(replace(p, time=p.time + delay) for p in packets)], key=lambda p: p.time)
    table, meter = measure(mirrored, drop_duplicates=True)
    assert (packet_counts(table.to_dicts()), +meter.skipped()) == ([11], {"duplicate": 10})
    assert packet_counts(flows(mirrored)) == [21]


def test_dropping_copies_hides_neither_a_flood_nor_like_fragments():
    assert packet_counts(flows([udp(time) for time in range(0, 100_000, 101)], drop_duplicates=True)) == [100]
    parts = fragment(IP(src=CLIENT, dst=SERVER) / UDP() / bytes(6_000), 1_000)
    assert packet_counts(flows([(0, ETHER / part) for part in parts], drop_duplicates=True)) == [len(parts)]


@pytest.mark.parametrize(("silence", "count"), [(59, 1), (61, 2)])
def test_idle_timeout(silence, count):
    assert len(flows([udp(0), udp(silence * SECOND)], "kdd")) == count


@pytest.mark.parametrize(("silence", "count"), [(299, 1), (301, 2)])
def test_an_established_connection_may_idle_for_longer(silence, count):
    assert len(flows([*conversation(">S <SA >A"), Packet(silence * SECOND, "A")], "kdd")) == count


def test_the_active_timeout_keeps_the_client():
    rows = flows(conversation(">S <SA >A <A:5 >A <A:5 >A", gap=50 * SECOND))
    assert values(rows, "Src IP", "Total TCP Flow Time") == [(CLIENT, time * SECOND) for time in (100, 250, 300)]


@pytest.mark.parametrize("error", [10 * YEAR, -10 * YEAR, 3_600 * SECOND, -EPOCH])
@pytest.mark.parametrize("batch_packets", [1, 100])
def test_one_wild_timestamp_neither_expires_flows_nor_stops_the_clock(error, batch_packets):
    packets = [*connection(), udp(SECOND), udp(100 * SECOND)]
    packets[4] = replace(packets[4], time=error)
    table, meter = measure(packets, "kdd", batch_packets)
    assert sorted(table.select("flag", "duration", "src_bytes").rows()) == [("SF", 0, 10)] * 2 + [("SF", 0, 100)]
    assert meter.counters()["wild_timestamps"] == 1


@pytest.mark.parametrize("error", [10 * YEAR, -10 * YEAR])
def test_a_wild_first_timestamp_does_not_stop_the_clock(error):
    rows = flows([udp(error, dport=9), udp(0), udp(1), udp(100 * SECOND), udp(100 * SECOND)], "kdd")
    assert sorted(values(rows, "dest_port", "src_bytes")) == [(9, 10), (53, 20), (53, 20)]


def test_a_clock_that_is_set_back_keeps_open_flows():
    packets = [replace(p, time=p.time - 3_600 * SECOND * (number > 4)) for number, p in enumerate(connection())]
    table, meter = measure(packets, "kdd")
    assert table.select("flag", "duration").rows() == [("SF", 0)]
    assert meter.counters()["clock_steps"] == 1


def test_a_tick_ends_a_flow_on_a_silent_link():
    seen = updates([*capture(pcap([udp(0)])), marker(TICK, EPOCH + 5 * SECOND // 4)], idle_timeout=1)
    assert seen["time"][seen["event"] & FINAL != 0].tolist() == [SECOND]


def test_a_busy_stream_delays_no_other_flow_and_gives_updates_as_it_runs():
    stream = [udp(time) for time in range(0, 60 * SECOND, SECOND // 100)]
    downloads = [packet for number in range(5) for packet in connection(number * 10 * SECOND, sport=number + 1)]
    seen = updates(capture(pcap(sorted(stream + downloads, key=lambda packet: packet.time))))
    closed = seen[(seen["protocol"] == 6) & (seen["event"] & FINAL == 0)]
    assert closed["packets"].sum(1).tolist() == [10] * 5
    assert (closed["time"] - closed["last"] < SECOND).all()
    assert np.diff([0, *seen["time"][seen["protocol"] == 17], 60 * SECOND]).max() < 2 * SECOND


def test_a_flood_evicts_its_own_flows_and_each_is_handed_on():
    flood = [Packet(SECOND + 500 * n, "S", src=f"198.18.{n >> 8}.{n & 255}", dst=SERVER) for n in range(5_000)]
    seen = updates([*capture(pcap([*conversation(">S <SA >A"), *flood, Packet(5 * SECOND, "A")])), marker(END)])
    final = seen[seen["event"] & FINAL != 0]
    assert sorted(final["packets"].sum(1)) == [1] * 5_000 + [4]
    assert np.count_nonzero(final["event"] & EVICTED) == 5_001 - 64
