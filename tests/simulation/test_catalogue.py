"""Seeds, labels and budgets, over every kind."""

import gzip
import io

import numpy as np
import pytest

from ids_daemon import simulation
from ids_daemon.simulation import ATTACKS, ORDINARY, attack, attack_in_traffic, ordinary
from ids_daemon.simulation.packets import IPV6, SYN, from_halves, host


def hostile_packets(scenario, labelled):
    packets = scenario.packets
    from_attackers = np.isin(packets["src"], from_halves(labelled.attackers))
    return packets[from_attackers & np.isin(packets["dst"], from_halves(labelled.victims))]


def assert_well_formed(packets):
    assert packets.size
    assert packets["time"][0] >= 0
    assert np.all(np.diff(packets["time"]) >= 0)
    assert np.array_equal(packets["src"] >= IPV6, packets["dst"] >= IPV6)
    assert np.all(packets["src"] != packets["dst"])


@pytest.mark.parametrize("kind", ATTACKS)
def test_an_attack_is_decided_by_its_seed(kind):
    first, again, other = attack(kind, 1), attack(kind, 1), attack(kind, 2)
    assert_well_formed(first.packets)
    assert np.array_equal(first.packets, again.packets)
    assert not np.array_equal(first.packets["time"], other.packets["time"])


@pytest.mark.parametrize("kind", ATTACKS)
def test_a_label_selects_exactly_the_attack_from_a_mixture(kind):
    alone, mixture = attack(kind, 3), attack_in_traffic(kind, 3, 300, 6000)
    (labelled,) = mixture.attacks
    selected = hostile_packets(mixture, labelled)
    assert_well_formed(mixture.packets)
    assert (labelled.label, labelled.kind) == (ATTACKS[kind].label, kind)
    assert selected.size == alone.packets["from_client"].sum()
    assert (selected["time"][0], selected["time"][-1]) == (labelled.start, labelled.end)
    assert mixture.packets["time"][0] < labelled.start


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_traffic_is_seeded_unlabelled_and_within_its_caps(kind):
    first, again = (ordinary(kind, 1, 300, max_flows=500, max_packets=20_000) for _ in range(2))
    assert_well_formed(first.packets)
    assert np.array_equal(first.packets, again.packets)
    assert first.attacks == []
    assert first.seconds <= 300
    assert first.flows <= 500
    assert first.packets.size <= 20_000


def test_a_cap_lowers_the_duration_or_the_rate():
    short, slow = (ordinary("dns-resolver", 1, 3600, 2000, keep_duration=keep) for keep in (False, True))
    assert short.seconds < 100 < 3500 < slow.seconds
    assert (short.flows, slow.flows) == pytest.approx((2000, 2000), rel=0.25)


def test_one_direction_splits_the_packets_and_leaves_replies_unlabelled():
    whole = attack("ssh-guessing", 2)
    requests, replies = simulation.one_direction(whole), simulation.one_direction(whole, from_clients=False)
    assert np.array_equal(requests.packets, hostile_packets(whole, whole.attacks[0]))
    assert 0 < replies.packets.size == whole.packets.size - requests.packets.size
    assert (requests.attacks, replies.attacks) == (whole.attacks, [])


def test_a_late_start_misses_the_handshakes():
    late = simulation.mid_connection(ordinary("industrial-polling", 1, 60), 30)
    assert 0 < late.seconds <= 30
    assert not np.any(late.packets["flags"] & SYN)


def test_a_public_server_meets_thousands_of_strangers_and_two_attacks():
    day = simulation.public_server_day(1)
    visitors = day.packets[(day.packets["dst"] == host(day.server)) & (day.packets["dst_port"] != 443)]
    assert day.seconds > 86_000
    assert 4000 < np.unique(visitors["src"]).size <= 5001
    assert (day.flood.label, day.internal_scan.label) == ("flood", "scan")
    assert day.internal_scan.attackers.tolist() == [[0, 0xFFFF_0A00_0017]]
    assert np.unique(hostile_packets(day, day.internal_scan)["dst_port"]).size == 1000


def test_the_demo_is_small():
    demo, stream = simulation.demo(), io.BytesIO()
    simulation.write_pcap(stream, demo)
    assert [labelled.label for labelled in demo.attacks] == ["scan", "flood"]
    assert len(gzip.compress(stream.getvalue())) < 300_000
