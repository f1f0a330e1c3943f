import random
from dataclasses import replace

import pytest

from ids_daemon.decode.records import ICMP, SECOND, TCP, UDP
from ids_daemon.features.meter import FEATURE_SETS
from tests.features import reference
from tests.traffic import conversation, flows, udp

OPENINGS = {">S": False, ">S >S": False, ">S <RA": False, ">S >R": False, ">S >F": False, ">S <SA >A": True, ">A": True}
ENDINGS = ("", ">FA", "<FA", ">FA <FA >A", "<FA >FA <A", ">R", "<RA")
SERVICES = [(TCP, 80)] * 8 + [(TCP, 22), (TCP, 25), (TCP, 50_000), (TCP, 999), (UDP, 53), (UDP, 999), (ICMP, 0)]


def script(rng, protocol):
    def data(flags):
        turns = [(rng.choice("<>"), rng.randint(1, 7)) for _ in range(rng.randint(0, 3))]
        sizes = (0, 1, rng.randint(2, 1_400), 1_400)
        return " ".join(f"{side}{rng.choice(flags)}:{rng.choice(sizes)}" for side, n in turns for _ in range(n))

    if protocol != TCP:
        return f">:{rng.randint(0, 99)} {data([''])}"
    opening = rng.choice(list(OPENINGS))
    return f"{opening} {data(['A', 'PA', 'PAU', 'AE', 'AC'])} {rng.choice(ENDINGS)}" if OPENINGS[opening] else opening


def generate(seed, count, seconds, gaps):
    """Conversations that begin at distinct times, most of them to one busy host."""
    rng, packets, used = random.Random(seed), [], set()
    for time in rng.sample(range(seconds * SECOND), count):
        protocol, dport = rng.choice(SERVICES)
        network = "2001:db8::" if protocol != ICMP and rng.random() < 0.1 else "192.0.2."
        src, dst = f"{network}{rng.randint(1, 9)}", f"{network}{rng.choice([50] * 12 + [51, 52, 53])}"
        sport = 8 if protocol == ICMP else rng.randint(2_000, 2_099)
        if (key := (protocol, src, dst, sport, dport)) in used:
            continue
        used.add(key)
        for packet in conversation(
            script(rng, protocol), src=src, dst=dst, sport=sport, dport=dport, protocol=protocol
        ):
            packets.append(replace(packet, time=time, window=rng.randint(0, 65_535), options=rng.choice([0, 12, 20])))
            time += rng.choice(gaps)
    packets.sort(key=lambda packet: packet.time)
    return [*packets, udp(packets[-1].time + SECOND, dport=999)]  # By then every connection has had its first update.


def check(rows, expected, features, groups):
    names = FEATURE_SETS[features].columns.names
    assert len(rows) == len(groups) > 100
    for row, wanted in zip(rows, expected, strict=True):
        assert {name: row[name] for name in names} == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(2))
def test_cic(seed):
    packets = generate(seed, 400, 60, (0, 7, 900, 30_000, 400_000, SECOND, SECOND + 1, 5 * SECOND, 6 * SECOND))
    groups = reference.group(packets)
    rows = flows(packets, "cic")
    check(rows, map(reference.cic, groups), "cic", groups)
    assert [(row["Src IP"], row["Dst IP"]) for row in rows] == [(flow.first.src, flow.first.dst) for flow in groups]


@pytest.mark.parametrize("features", ["kdd", "kyoto"])
@pytest.mark.parametrize(("count", "seconds"), [(300, 12), (1_200, 2)], ids=["quiet", "past the limits"])
def test_connection_counts(features, count, seconds):
    packets = generate(count, count, seconds, (5, 900, 9_000))
    groups = reference.group(packets)
    check(flows(packets, features), getattr(reference, features)(groups), features, groups)
