import json
import subprocess
import sys
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import pytest

from ids_daemon import simulation
from ids_daemon.decode.records import ICMP, SECOND, UDP
from ids_daemon.files import packaged
from ids_daemon.training.captures.evaluation import replay_all
from ids_daemon.training.captures.labelled import from_scenario
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, default_model, incidents, reports
from tests.traffic import EPOCH, connection, conversation, udp

ATTACKS = {
    "syn scan": ("scan", attacks.scan),
    "filtered scan": ("scan", lambda: attacks.scan(refused=False)),
    "two dozen probes": ("scan", lambda: attacks.scan(24)),
    "a probe every 15 s": ("scan", lambda: attacks.scan(40, gap=15)),
    "fin scan": ("scan", lambda: attacks.scan(flags="F")),
    "null scan": ("scan", lambda: attacks.scan(flags="")),
    "xmas scan": ("scan", lambda: attacks.scan(flags="FPU")),
    "ack scan": ("scan", lambda: attacks.scan(flags="A", refused=False)),
    "ipv6 scan": ("scan", lambda: attacks.scan(src="2001:db8::66", dst="2001:db8::10")),
    "sweep of 18 hosts": ("scan", lambda: attacks.sweep(18, flags="S", dport=445)),
    "udp sweep": ("scan", lambda: attacks.sweep(protocol=UDP, dport=161)),
    "ping sweep": ("scan", lambda: attacks.sweep(protocol=ICMP, sport=8)),
    "forged syn flood": ("flood", attacks.forged_flood),
    "reflection": ("flood", attacks.reflection),
    "ping flood": ("flood", attacks.ping_flood),
    "udp flood in one flow": ("flood", lambda: [udp(n * 200, 1_024, src=ATTACKER, dst=VICTIM) for n in range(8_000)]),
    "slowloris": ("slow-dos", attacks.slowloris),
    "ftp guessing": ("brute-force", attacks.guessing),
    "guessing on an odd port": ("brute-force", lambda: attacks.guessing(port=20_121)),
}


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_one_incident_of_its_class(name):
    label, make = ATTACKS[name]
    packets = make()
    (incident,) = incidents(packets)
    assert incident.label == label
    assert incident.flow.src_ip in {packet.src for packet in packets if packet.dst != packets[0].src}


@pytest.mark.parametrize("name", ["syn scan", "forged syn flood", "reflection", "ping flood", "udp flood in one flow"])
def test_a_fast_attack_alerts_within_two_seconds(name):
    later = [udp(10 * SECOND)]  # Without it, the end of the capture would bring the alert forward.
    assert reports(ATTACKS[name][1](), later)[0].time - EPOCH <= 2 * SECOND


def test_a_scan_among_ordinary_connections_names_only_the_scanner():
    clients = [f"10.0.0.{100 + number % 20}" for number in range(60)]
    ordinary = [
        connection(n * 50_000, src=src, dst=VICTIM, sport=41_000 + n, dport=(443, 22)[n % 2])
        for n, src in enumerate(clients)
    ]
    assert [i.flow.src_ip for i in incidents(attacks.scan(1_000, 0.002), *ordinary)] == [ATTACKER]


def test_a_victims_replies_alone_are_no_attack():
    assert not incidents([packet for packet in attacks.scan(1_000) if packet.src == VICTIM])
    assert not incidents([packet.reply(packet.time, "SA") for packet in attacks.forged_flood()])


def _renumbered(address):
    return str(ip_address(int(ip_address(address)) * 2_654_435_761 % (200 << 24) + (1 << 24)))


@pytest.mark.parametrize("name", ATTACKS)
def test_the_date_the_addresses_and_the_snap_length_change_nothing(name):
    def essence(found, shift=0):
        return [(i.status, i.label, i.time - shift, i.flows, i.packets, i.ports, i.confidence) for i in found]

    packets, shift = ATTACKS[name][1](), 86_400_123_457 * 1_000
    expected = essence(reports(packets))
    assert essence(reports([replace(p, time=p.time + shift) for p in packets]), shift) == expected
    assert essence(reports([replace(p, src=_renumbered(p.src), dst=_renumbered(p.dst)) for p in packets])) == expected
    assert essence(reports(packets, snap=128)) == expected


def test_ordinary_traffic_of_every_kind_raises_next_to_nothing():
    traffic = (from_scenario(simulation.ordinary(kind, 31, 300, 3_000, 60_000)) for kind in simulation.ORDINARY)
    outcomes = replay_all(default_model(), traffic)
    assert 10_000 * sum(len(outcome.alerts) for outcome in outcomes) < sum(outcome.flows for outcome in outcomes)


def test_the_model_is_small_and_has_a_card():
    manifest = default_model().manifest
    assert packaged("models/default.model").stat().st_size < 5_000_000
    assert manifest.card.credit
    assert manifest.card.cannot_see
    assert manifest.scores["sources held out"]["attacks"] > 0


def test_the_public_scorer_runs_against_the_command(shared):
    command = Path(sys.executable).with_name("ids-daemon")
    scorer = [sys.executable, shared / "tools/score-captures", "--command", command]
    totals = json.loads(subprocess.check_output(scorer).splitlines()[-1])
    assert totals["detected"] >= 0.95 * totals["attacks"]
    assert totals["false_incidents"] <= totals["benign_flows"] / 10_000


@pytest.mark.parametrize("gap", [100, 2_000, 50_000])
@pytest.mark.parametrize("script", [">A:1400 >A:1400 <A", "<A:1400 <A:1400 >A"])
def test_a_plain_transfer_in_one_direction_is_no_flood(script, gap):
    assert not incidents(conversation(">S <SA >A " + f"{script} " * 2_000, gap=gap, dport=40_123))
