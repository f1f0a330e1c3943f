"""The faults that users of CICFlowMeter reported, each with the right value."""

from dataclasses import replace

import pytest

from ids_daemon.decode.records import SECOND
from tests.traffic import conversation, flows, udp, values


def test_flags_are_counted_on_every_packet_under_their_own_names():
    (row,) = flows(conversation(">S <SA >A >PA:1 >PA:1 >PA:1 <PA:1 <PA:1"))
    counts = {name.split()[0]: count for name, count in row.items() if name.endswith("Flag Count") and count}
    assert counts == {"SYN": 2, "PSH": 5, "ACK": 7}
    assert (row["Fwd PSH Flags"], row["Bwd PSH Flags"]) == (3, 2)


def test_ratios_are_not_truncated():
    (row,) = flows(conversation(">S <SA >A:1 <A >A", gap=2 * SECOND))
    assert values([row], "Down/Up Ratio", "Subflow Fwd Packets", "Subflow Fwd Bytes") == [(2 / 3, 0.75, 0.25)]


def test_a_bulk_is_booked_to_its_sender():
    rows = flows(conversation(">PA:100 " * 5, gap=10_000))
    assert values(rows, "Fwd Packet/Bulk Avg", "Fwd Bytes/Bulk Avg", "Bwd Bytes/Bulk Avg") == [(5, 500, 0)]


def test_the_initial_window_is_the_first():
    syn, answer, ack, later = conversation(">S <SA >A <A")
    rows = flows([syn, replace(answer, window=29_200), ack, replace(later, window=235), udp(SECOND)])
    assert values(rows, "Bwd Init Win Bytes") == [29_200, 0]


def test_units_are_microseconds_payload_and_sample_deviation():
    (row,) = flows([udp(0, 10), udp(SECOND, 20)])
    assert (row["Flow Duration"], row["Total Length of Fwd Packet"], row["Fwd Act Data Pkts"]) == (SECOND, 30, 2)
    assert row["Fwd Packet Length Std"] == row["Packet Length Std"] == pytest.approx(7.071, abs=0.001)


def test_a_single_packet_is_kept_and_has_no_infinite_rate():
    assert values(flows([udp(0)]), "Flow Bytes/s", "Flow Packets/s") == [(0, 0)]
