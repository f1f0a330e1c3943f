from dataclasses import replace
from itertools import pairwise

import pytest
from msgspec.structs import replace as changed

from ids_daemon import simulation
from ids_daemon.config import Allowance, Config, DetectionSettings, Expiry, FlowSettings, Network
from ids_daemon.decode.records import SECOND
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.incidents.candidates import MAX_CANDIDATES
from ids_daemon.training.captures.labelled import from_scenario
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, at, default_model, in_order, incidents, reports
from tests.traffic import EPOCH, capture, conversation, pcap, udp


def test_a_scan_is_explained_in_measured_values_from_its_first_probe():
    (scan,) = incidents(attacks.scan(1_000, gap=0.004))
    assert scan.explanation == "1,000 ports of one host in 4 s, 100% unanswered or aborted"
    assert (scan.start, scan.flows, scan.packets, scan.sources, scan.victims) == (EPOCH, 1_000, 1_000, 1, 1)
    assert (scan.flow.src_ip, scan.flow.dest_ip, scan.attack_id) == (ATTACKER, VICTIM, "T1046")
    assert 0.9 < scan.confidence <= 1


def test_a_sweep_counts_its_hosts():
    (sweep,) = incidents(attacks.sweep(200, flags="S", dport=445))
    assert sweep.victims == pytest.approx(200, rel=0.03)
    assert sweep.explanation.startswith("TCP port 445 of ")


def test_an_incident_opens_is_updated_ever_more_rarely_and_closes_when_quiet():
    found = reports(attacks.scan(1_500, gap=1), [udp(at(9_000))])
    assert [report.status for report in found] == ["opened", *["updated"] * (len(found) - 2), "closed"]
    assert len({report.incident_id for report in found}) == 1
    gaps = [later.time - earlier.time for earlier, later in pairwise(found[:-1])]
    assert len(gaps) > 3
    assert all(later > 2 * earlier for earlier, later in pairwise(gaps))
    assert found[-1].time - found[-1].last == pytest.approx(1_800 * SECOND, abs=2 * SECOND)


def test_an_attack_that_returns_after_closing_is_a_new_incident():
    assert len({i.incident_id for i in incidents(attacks.scan(), attacks.scan(start=4_000))}) == 2


def test_forged_sources_are_counted_and_not_vouched_for():
    (flood,) = incidents(attacks.forged_flood(30_000, 20_000), flows=FlowSettings(capacity=2_000))
    assert flood.sources == pytest.approx(30_000, rel=0.05)
    assert (flood.origin, flood.handshakes, len(flood.top_sources)) == ("unproven", 0, 5)
    assert not any(source.handshake for source in flood.top_sources)


def test_the_most_active_source_is_named_among_many():
    heavy = [replace(packet, src=ATTACKER) for packet in attacks.forged_flood(1_000, 1_000)]
    (flood,) = incidents(attacks.forged_flood(3_000, 3_000), heavy)
    assert flood.flow.src_ip == flood.top_sources[0].ip == ATTACKER


def test_reflectors_are_called_that():
    assert incidents(attacks.reflection())[0].origin == "reflected"


@pytest.mark.parametrize(("server_sequence", "origin"), [(2**32 - 1, "proven"), (12_345, "unproven")])
def test_a_handshake_proves_a_source_only_if_it_acknowledges_the_servers_number(server_sequence, origin):
    packets = [replace(p, seq=server_sequence) if p.flags == "SA" else p for p in attacks.slowloris()]  # Acks are 0.
    assert incidents(packets)[0].origin == origin


@pytest.mark.parametrize("scanned", [VICTIM, "10.0.0.11"])
def test_a_flood_that_fills_every_table_does_not_hide_a_slow_scan(scanned):
    small = FlowSettings(capacity=2_000, window_capacity=20_000)
    found = incidents(attacks.forged_flood(120_000, 3_000), attacks.scan(30, gap=1, start=5, dst=scanned), flows=small)
    assert sorted((incident.label, incident.flow.dest_ip) for incident in found) == [
        ("flood", VICTIM),
        ("scan", scanned),
    ]


def test_guessing_after_a_scan_is_an_incident_of_its_own():
    guessing = [replace(packet, time=packet.time + at(10)) for packet in attacks.guessing()]
    assert sorted(incident.label for incident in incidents(attacks.scan(1_000, 0.001), guessing)) == [
        "brute-force",
        "scan",
    ]


def test_more_attackers_than_the_table_holds_are_all_reported_and_closed():
    probes = attacks.scan(25, gap=0.001, refused=False)
    scanners = attacks.strangers(MAX_CANDIDATES + 500)
    scans = [
        [replace(p, time=p.time + at(n / 4), src=src, dst=f"10.1.{n % 250}.{n // 250}") for p in probes]
        for n, src in enumerate(scanners)
    ]
    found = reports(*scans)
    for status in ("opened", "closed"):
        assert sorted(report.flow.src_ip for report in found if report.status == status) == sorted(scanners)


def test_the_batch_size_changes_no_report():
    traffic = attacks.scan(300, gap=0.2), attacks.forged_flood(start=20), attacks.slowloris(), [udp(at(5_000))]
    assert reports(*traffic, batch=7) == reports(*traffic, batch=10_000)


@pytest.mark.parametrize(
    ("src", "dst", "direction", "severity"),
    [
        (ATTACKER, VICTIM, "internal", 1),
        (ATTACKER, "203.0.113.9", "outbound", 1),
        ("203.0.113.9", VICTIM, "inbound", 4),
        ("203.0.113.9", "198.51.100.1", "external", 4),
    ],
)
def test_where_a_scan_comes_from_sets_its_severity(src, dst, direction, severity):
    (scan,) = incidents(attacks.scan(src=src, dst=dst))
    assert (scan.direction, scan.severity) == (direction, severity)


@pytest.mark.parametrize(
    ("packets", "technique"),
    [
        (attacks.scan(src="203.0.113.9"), "T1595"),
        (attacks.scan(dst="203.0.113.9"), "T1046"),
        (attacks.forged_flood(), "T1499.001"),
        ([replace(packet, flags="A") for packet in attacks.forged_flood()], "T1499.001"),
        ([replace(packet, flags="PA", payload=100) for packet in attacks.forged_flood()], "T1499.001"),
        ([replace(packet, flags="SA") for packet in attacks.forged_flood()], "T1498"),
        (attacks.reflection(), "T1498"),
        (attacks.ping_flood(), "T1498"),
    ],
)
def test_the_attack_technique_follows_the_direction_and_the_kind_of_flood(packets, technique):
    assert {report.attack_id for report in reports(packets)} == {technique}


@pytest.mark.parametrize(
    ("kind", "technique"),
    [
        ("syn-flood", "T1499.001"),
        ("ack-flood", "T1499.001"),
        ("http-flood", "T1499.002"),
        ("keep-alive-http-flood", "T1499.002"),
    ],
)
@pytest.mark.parametrize("seed", [1, 3, 5])
def test_the_attack_technique_of_generated_floods(kind, technique, seed):
    found = Engine(default_model()).run(from_scenario(simulation.attack(kind, seed)).read())
    assert {report.attack_id for report in found if report.label == "flood"} == {technique}


def test_thousands_of_home_networks_are_not_searched_one_by_one(monkeypatch):
    home = [Network(f"10.{n // 125}.{n % 125 * 2}.0/24") for n in range(5_000)]
    monkeypatch.setattr("ipaddress.IPv4Network.__contains__", lambda *_: pytest.fail("a network was asked"))
    found = incidents(attacks.scan(src="10.39.248.1"), attacks.scan(src="10.39.247.1", start=5), home_networks=home)
    assert [incident.direction for incident in found] == ["internal", "inbound"]


@pytest.mark.parametrize(("evidence", "table"), [(4, "incidents"), (1_000, "candidates")])
def test_evictions_are_counted_and_survive_every_kind_of_reload(evidence, table):
    def model(**changes):
        classes = [changed(spec, evidence=evidence, **changes) for spec in default_model().manifest.classes]
        return default_model().with_manifest(classes=classes)

    probes = attacks.scan(25, gap=0.001, refused=False)
    scans = [
        [replace(p, time=p.time + at(n / 100), src=src, dst=f"10.1.{n % 250}.{n // 250}") for p in probes]
        for n, src in enumerate(attacks.strangers(MAX_CANDIDATES + 500))
    ]
    engine = Engine(model())
    list(engine.run(capture(pcap(in_order(*scans)))))
    counts = engine.tracker.evictions
    assert counts.keys() == {"candidates", "incidents"} and counts[table] > max(400, sum(counts.values()) / 2)
    for reloaded in (
        Engine(model()),
        Engine(model(grouping="pair")),
        Engine(model(), Config(flows=FlowSettings(capacity=64))),
    ):
        reloaded.take_over(engine)
        assert reloaded.tracker.evictions == counts
        engine = reloaded


def test_progress_gives_each_incident_that_grew_in_turn_and_changes_no_report():
    scans = [attacks.scan(200, gap=0.04, src=f"10.0.0.{n}", dst=f"10.0.1.{n}") for n in range(3)]
    packets, engine = in_order(*scans, [udp(at(20))]), Engine(default_model())
    found = [report for batch in capture(pcap(packets)) for report in engine.process(batch)]
    turns = [engine.tracker.progress(2) for _ in range(3)]
    assert [[(report.status, report.flows) for report in turn] for turn in turns] == [
        [("updated", 200)] * count for count in (2, 1, 0)
    ]
    assert found + engine.finish() == reports(packets)


def test_home_networks_replace_the_private_ranges_and_an_inbound_flood_ranks_high():
    scan, flood = incidents(attacks.scan(), attacks.forged_flood(start=9_000), home_networks=[Network(VICTIM)])
    assert (scan.direction, scan.severity, flood.direction, flood.severity) == ("inbound", 4, "inbound", 1)


def test_sensitivity_is_set_for_each_class():
    traffic = attacks.scan(20), attacks.forged_flood(start=100)
    assert [incident.label for incident in incidents(*traffic, sensitivity={"scan": "low"})] == ["flood"]
    assert [incident.label for incident in incidents(*traffic, sensitivity={"flood": "off"})] == ["scan"]
    slow = attacks.scan(40, gap=1)
    assert reports(slow, sensitivity={"scan": "high"})[0].time < reports(slow)[0].time
    with pytest.raises(UserError, match="scna, which the model lacks"):
        incidents(slow, sensitivity={"scna": "low"})


@pytest.mark.parametrize(
    ("entry", "silenced"),
    [
        ({"attacker": [Network("10.0.0.64/28")]}, True),
        ({"attacker": [Network("10.0.0.67")]}, False),
        ({"victim": [Network(VICTIM)], "label": ["slow-dos"], "port": [80]}, True),
        ({"victim": [Network(VICTIM)], "label": ["scan"]}, False),
        ({"victim": [Network(VICTIM)], "port": [443]}, False),
        ({"attacker": [Network(ATTACKER)], "expires": Expiry("2017-07-06")}, True),
        ({"attacker": [Network(ATTACKER)], "expires": Expiry("2017-07-05T19:00+02:00")}, False),
    ],
)
def test_the_allow_list_silences_and_counts_what_matches(entry, silenced):
    engine = Engine(default_model(), Config(detection=DetectionSettings(allow=[Allowance(reason="known", **entry)])))
    found = list(engine.run(capture(pcap(in_order(attacks.slowloris())))))
    assert bool(found) != silenced
    assert (engine.suppressor.counts["allow_1"] > 100) == silenced


def test_a_new_engine_takes_over_open_flows_and_incidents():
    packets = in_order(attacks.scan(300, gap=0.1), conversation(">S <SA >A >PA:9 <PA:9 >FA <FA >A", gap=4 * SECOND))
    old, new = Engine(default_model()), Engine(default_model())
    found = [report for batch in capture(pcap(packets[:300])) for report in old.process(batch)]
    found += new.take_over(old) + list(new.run(capture(pcap(packets[300:]))))
    assert found == reports(packets)
    assert new.meter.counters()["flows"] == 301


def test_a_capture_leaves_nothing_behind_for_the_next():
    first = pcap(in_order(attacks.scan(300), attacks.scan(21, src="10.0.0.67"), attacks.forged_flood(2_000)))
    second = attacks.scan(40, src="10.0.0.67"), attacks.forged_flood(2_000, start=3)
    engine = Engine(default_model())
    list(engine.run(capture(first)))
    assert list(engine.run(capture(pcap(in_order(*second))))) == reports(*second)


def test_a_pool_that_idles_on_past_the_active_timeout_is_no_slow_attack():
    opening = ">S <SA >A >PA:300 <PA:900 >A"
    pool = [conversation(opening, at(n / 10), src=ATTACKER, dst=VICTIM, sport=2_000 + n) for n in range(300)]
    beats = [
        conversation(">A <A", at(second + n / 10), src=ATTACKER, dst=VICTIM, sport=2_000 + n)
        for n in range(300)
        for second in range(15, 400, 15)
    ]
    assert not incidents(*pool, *beats, flows=FlowSettings(active_timeout=100))


def test_a_host_that_sent_nothing_in_view_is_never_named():
    replies = [packet for packet in attacks.slowloris(300, 400) if packet.src == VICTIM]
    assert not incidents(replies, flows=FlowSettings(active_timeout=100), sensitivity={"slow-dos": "high"})


def test_many_sources_that_spray_one_victims_ports_together_are_one_incident():
    sources = attacks.strangers(80)
    spray = [
        replace(p, src=sources[n % 80], dport=1 + n * 7_919 % 65_000)
        for n, p in enumerate(attacks.forged_flood(12_000, 6_000))
    ]
    (incident,) = incidents(spray)
    assert (incident.label, incident.sources) == ("flood", pytest.approx(80, abs=2))
