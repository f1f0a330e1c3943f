import math
import random

import pytest

from ids_daemon.config import FlowSettings
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import SECOND
from ids_daemon.features import sensor
from ids_daemon.features.meter import Meter
from ids_daemon.flows.clock import TICK_LENGTH
from ids_daemon.sources.file import CaptureFile
from tests.attacks import at, in_order
from tests.traffic import capture, conversation, pcap, udp


def scored_rows(packets):
    meter = Meter("sensor", FlowSettings())
    names = meter.feature_set.columns.names
    return [
        dict(zip(names, row, strict=True))
        for rows in meter.measure_all(capture(pcap(packets)))
        for row in rows.values.tolist()
    ]


def test_windows_agree_with_sums_over_every_earlier_flow():
    rng, time, asked = random.Random(3), 0, []
    for number in range(400):
        ends = {
            "src": f"10.0.0.{rng.randrange(4)}",
            "dst": f"10.0.1.{rng.randrange(12)}",
            "dport": rng.randrange(1, 9),
        }
        asked.append((udp(time, sport=2_000 + number, **ends), rng.random() < 0.5))
        time += int(rng.expovariate(0.5) * SECOND) + 10
    replies = [question.reply(question.time + 5, payload=20) for question, answered in asked if answered]
    rows = scored_rows(in_order([question for question, _ in asked], replies, [udp(time + at(5))]))

    for number, (flow, _) in enumerate(asked):

        def decayed(seconds, same, distinct=None, only_failed=False, flow=flow, number=number):
            latest = {
                getattr(earlier, distinct or "sport"): earlier.time // TICK_LENGTH
                for earlier, answered in asked[: number + 1]
                if all(getattr(earlier, end) == getattr(flow, end) for end in same) and not (only_failed and answered)
            }
            ages = [(flow.time // TICK_LENGTH - tick) * TICK_LENGTH / SECOND for tick in latest.values()]
            return sum(math.exp(-age / seconds) for age in ages)

        expected = {
            "source_flows_30s": decayed(30, ["src"]),
            "source_failed_hosts_10m": decayed(600, ["src"], "dst", only_failed=True),
            "sweep_hosts_10m": decayed(600, ["src", "dport"], "dst"),
            "pair_ports_2s": decayed(2, ["src", "dst"], "dport"),
            "pair_failed_ports_10m": decayed(600, ["src", "dst"], "dport", only_failed=True),
            "channel_flows_10m": decayed(600, ["src", "dst", "dport"]),
            "destination_failed_30s": decayed(30, ["dst"], only_failed=True),
            "service_sources_30s": decayed(30, ["dst", "dport"], "src"),
        }
        assert {name: rows[number][name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_open_and_waiting_connections_are_counted_up_and_down():
    waiting = [conversation(">S <SA >A >PA:50", sport=1_000 + number) for number in range(5)]
    answered = [conversation(">S <SA >A >PA:50 <PA:9", sport=2_000 + number) for number in range(3)]
    closing = [conversation(">R", at(10), sport=1_000 + number) for number in range(4)]
    rows = scored_rows(in_order(*waiting, *answered, *closing, [udp(at(12))]))
    assert (rows[7]["channel_open"], rows[7]["channel_waiting"]) == (8, 5)
    last_closed = [row for row in rows if row["reset"]][-1]
    assert (last_closed["channel_open"], last_closed["service_waiting"]) == (4, 1)


def test_conversations_of_nearly_one_size_are_alike():
    sizes = [1_000, 1_020, 990, 3_000]
    talks = [
        conversation(f">S <SA >A >PA:80 <PA:{size} >FA <FA", at(n), sport=1_000 + n) for n, size in enumerate(sizes)
    ]
    rows = scored_rows(in_order(*talks))
    assert [round(row["channel_alike_10m"]) for row in rows] == [0, 1, 2, 2]


def test_windows_keep_their_sums_when_they_move_to_huge_pages(monkeypatch, office_capture):
    def rows(few_updates):
        monkeypatch.setattr(sensor, "_FEW_UPDATES", few_updates)
        batches = CaptureFile(str(office_capture), Decoder(200, names=False))
        return [rows.values.tobytes() for rows in Meter("sensor", FlowSettings()).measure_all(batches)]

    assert rows(1_000) == rows(math.inf)
