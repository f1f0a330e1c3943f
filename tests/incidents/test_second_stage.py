"""Ordinary work that looks like an attack, each beside the attack that must still be told from it."""

from dataclasses import replace

import pytest

from ids_daemon.addresses import AddressSet
from ids_daemon.config import Allowance, Expiry, Network
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, at, default_model, strangers
from tests.decode.names import messages
from tests.incidents.sessions import alerts, closed, icmp_error, replayed, session
from tests.traffic import EPOCH, Packet, conversation, flows, udp

DESKS = [f"10.0.2.{number}" for number in range(1, 31)]


def pages(*parts, **options):
    return [alert for alert in alerts(*parts, **options) if alert.severity <= 2]


def first_stage_alone():
    return default_model().with_manifest(second_stage=None)


def traceroutes():
    frames = []
    for number in range(300):
        probe = udp(at(number / 10), 32, src=ATTACKER, dst="198.51.100.9", dport=33_434 + number)
        frames += [probe, icmp_error(number / 10 + 0.01, 11, f"192.0.2.{number % 10 + 1}", probe)]
    return frames


def health_checks():
    ends = [{"src": ATTACKER, "dst": f"10.0.1.{number % 40 + 1}", "dport": 8_080 + number % 2} for number in range(800)]
    return [p for n, end in enumerate(ends) for p in conversation(">S <SA >R", at(n / 25), sport=10_000 + n, **end)]


def look_ups():
    asked = [udp(n * 400, 40, src=f"10.1.{n % 16}.{n % 251}", dst=VICTIM, sport=10_000 + n) for n in range(8_000)]
    return [*asked, *(question.reply(question.time + 900, payload=90) for question in asked)]


def unused_pool():
    return [frame for n in range(60) for frame in session(n / 1_000, 200.0, port=5_432)]


def retries(start=0, seconds=30, sources=DESKS, rate=150):
    ends = [{"src": sources[n % len(sources)], "sport": 1_024 + n % 60_000} for n in range(seconds * rate)]
    tried = [Packet(at(start + n / rate), "S", dst=VICTIM, dport=443, **end) for n, end in enumerate(ends)]
    return [*tried, *(syn.reply(syn.time + 200, "RA") for syn in tried)]


def visits(clients=DESKS, start=0):
    return [
        frame
        for n, client in enumerate(clients)
        for frame in session(start + n / 10, 500, 900, client=client, port=443)
    ]


@pytest.mark.parametrize("traffic", [traceroutes, health_checks, look_ups, unused_pool])
def test_ordinary_work_raises_nothing(traffic):
    assert not alerts(traffic())


def test_a_model_without_a_second_stage_opens_incidents_by_evidence_alone():
    assert pages(traceroutes(), model=first_stage_alone())
    assert not alerts(arp_requests(200), model=first_stage_alone())


def test_a_scan_amid_its_sources_health_checks_is_found_and_counted_alone():
    (scan,) = closed(health_checks(), attacks.scan(200, start=20))
    assert (scan.flows, scan.victims, scan.severity) == (200, 1, 1)


def test_usual_clients_that_retry_are_told_quietly_and_strangers_that_join_them_page():
    outage = visits(), retries(start=20, seconds=60)
    (quiet,) = alerts(*outage)
    assert quiet.severity == 3 and quiet.confidence < 0.5 and "outage" in quiet.explanation
    _, loud = alerts(*outage, retries(start=50, seconds=5, sources=strangers(50), rate=2_000))
    assert (loud.incident_id, loud.status, loud.severity, loud.doubt) == (quiet.incident_id, "escalated", 1, None)
    assert loud.confidence > quiet.confidence


def test_the_same_retries_page_if_those_clients_are_unknown():
    assert pages(retries(start=20))


def test_a_usual_client_that_floods_pages():
    assert pages(visits(), retries(start=20, seconds=3, sources=DESKS[:1], rate=2_000))


def test_one_program_that_retries_slowly_pages_nobody():
    assert not pages(retries(seconds=90, sources=DESKS[:1], rate=12))


def test_a_forged_flood_names_none_of_the_victims_customers():
    customers = [f"198.51.100.{number}" for number in range(1, 60)]
    forged = [replace(packet, dport=443) for packet in attacks.forged_flood(20_000, 2_000, start=10)]
    reports = replayed(visits(customers), forged, visits(customers, 11), visits(customers, 14))
    assert reports and not {source.ip for report in reports for source in report.top_sources} & set(customers)
    assert {(report.origin, report.handshakes) for report in reports} == {("unproven", 0)}
    assert reports[-1].flows == 20_000


def carpet(hosts=250):
    ends = [{"src": src, "dst": f"10.0.{4 + n % 2}.{n * 7 % hosts + 1}"} for n, src in enumerate(strangers(12_000))]
    return [udp(n * 250, 400, sport=123, dport=1_024 + n, **end) for n, end in enumerate(ends)]


def test_a_flood_over_a_prefix_is_one_incident():
    (flood,) = closed(carpet())
    assert (flood.label, flood.prefix, flood.severity, flood.origin) == ("flood", "10.0.4.0/23", 1, "reflected")
    assert (flood.flows, flood.victims) == (12_000, 250)


def test_a_scan_lists_what_it_found_open_from_its_first_probe_on():
    probes = attacks.scan(300, refused=False)
    found = {probes[place].dport for place in (0, 3, 150)}
    answers = [probe.reply(probe.time + 300, "SA" if probe.dport in found else "RA") for probe in probes]
    (scan,) = closed(probes, answers)
    assert [(one.ip, one.port, one.proto) for one in scan.open_ports] == [
        (VICTIM, port, "TCP") for port in sorted(found)
    ]


def test_a_slow_scans_counts_are_exact_on_a_busy_link():
    busy = [
        udp(n * 3_000, 40, src=f"10.1.{n % 16}.{n % 251}", dst="10.0.0.53", sport=n % 60_000) for n in range(40_000)
    ]
    (scan,) = closed(busy, [p.reply(p.time + 500, payload=80) for p in busy], attacks.scan(25, gap=4.5, start=1))
    assert (scan.flows, scan.ports, round(scan.seconds)) == (25, 25, 108)


def test_a_scanners_later_downloads_prove_nothing():
    downloads = [frame for n in range(40) for frame in session(3 + n, 90, 1_200, port=80)]
    (scan,) = closed(attacks.scan(300), downloads)
    assert (scan.flows, scan.origin) == (300, "unproven")


def test_a_scan_does_not_hide_a_worse_attack_by_the_same_host():
    outside = [
        replace(p, **{end: "203.0.113.7" for end in ("src", "dst") if getattr(p, end) == ATTACKER})
        for p in attacks.scan(9_000, 0.01)
    ]
    drips = [item for _ in range(6) for item in (10.0, 12, 0)]
    held = [f for n in range(200) for f in session(20 + n / 50, 200, 0, *drips, client="203.0.113.7", port=80)]
    assert sorted((one.label, one.severity) for one in closed(outside, held)) == [("scan", 4), ("slow-dos", 2)]


def test_outside_scanners_do_not_push_out_a_home_hosts_slow_scan():
    noise = [
        Packet(at(number / 100) + host, "S", src=source, dst=f"10.9.{number % 200}.{host}", dport=23)
        for number, source in enumerate(strangers(9_000))
        for host in range(1, 15)
    ]
    assert [alert.flow.src_ip for alert in pages(noise, attacks.scan(22, gap=4))] == [ATTACKER]


def arp_requests(hosts, gap=0.01, sender=ATTACKER, answered=False):
    frames = []
    for number in range(hosts):
        target = f"10.0.3.{number + 1}"
        frames.append((at(number * gap), messages.arp(1, sender, target)))
        frames += [(at(number * gap) + 200, messages.arp(2, target, sender))] * answered
    return frames


@pytest.mark.parametrize("beside", [[], visits()], ids=["alone", "amid flows"])
def test_an_arp_sweep_is_one_scan_at_any_batch_size(beside):
    (sweep,) = closed(arp_requests(200), beside)
    assert (sweep.label, sweep.severity, sweep.flow.src_ip) == ("scan", 2, ATTACKER)
    assert sweep.explanation == "ARP requests for 200 hosts in 2 s"
    assert replayed(arp_requests(200), beside, batch=7) == replayed(arp_requests(200), beside)


def test_asking_for_hosts_that_answer_or_on_behalf_of_others_pages_nobody():
    assert not alerts(arp_requests(200, answered=True))
    assert not pages(arp_requests(200, sender="10.0.3.254"))


def test_answers_from_a_new_port_are_no_scan():
    asked = [udp(at(n / 5), 30, src=VICTIM, dst="239.255.255.250", sport=40_000 + n, dport=1_900) for n in range(100)]
    answers = [udp(q.time + 9_000, 300, src=ATTACKER, dst=VICTIM, sport=50_000, dport=q.sport) for q in asked]
    assert alerts(answers) and not alerts(asked, answers)


def test_judgements_do_not_depend_on_the_batch_size():
    traffic = visits(), retries(start=20, seconds=8), health_checks(), attacks.scan(100, start=9, dst="10.0.0.11")
    assert replayed(*traffic, batch=13) == replayed(*traffic, batch=16_384)


def test_a_renewed_flow_keeps_its_handshake_and_its_turn():
    beats = [item for _ in range(8) for item in (10.0, 20, 0)]
    first, *renewed = flows(session(0, 100, 0, *beats, port=80, close=False), "sensor", active_timeout=25)
    assert len(renewed) > 1 and {(row["opening"], row["failed"], row["waiting"]) for row in renewed[-1:]} == {(1, 0, 1)}
    assert first["opening"] == 1


def test_flows_that_the_allow_list_covers_are_not_counted_into_another_incident():
    allowed = Allowance(
        attacker=[Network(ATTACKER)], victim=[Network(VICTIM)], reason="a test", expires=Expiry("2017-07-05T17:30:20")
    )
    (scan,) = closed(attacks.scan(300), attacks.scan(300, start=30), allow=[allowed])
    assert 300 <= scan.flows < 320


def acknowledgements(server):
    """What four downloads send, seen without their beginnings or their data."""
    return [
        Packet(n * 200, "A", 1, src=f"10.0.2.{n % 4 + 1}", dst=server, dport=443, seq=1_000 + n) for n in range(15_000)
    ]


def test_streams_that_are_seen_in_one_direction_page_nobody_but_repeated_packets_do():
    assert not alerts(acknowledgements("198.51.100.9"))
    assert [alert.severity for alert in alerts(acknowledgements(VICTIM))] == [3]
    assert pages([replace(packet, seq=7) for packet in acknowledgements(VICTIM)])


def test_a_public_service_that_answers_everything_pages_nobody():
    asked = [udp(n * 400, 40, src=src, dst=VICTIM, sport=10_000 + n) for n, src in enumerate(strangers(8_000))]
    answers = [question.reply(question.time + 900, payload=90) for question in asked]
    assert pages(asked, answers, model=first_stage_alone()) and pages(asked)
    assert not pages(asked, answers)


def requests(start, seconds, rate):
    clients = strangers(3_000)
    return [
        frame
        for n in range(seconds * rate)
        for frame in session(start + n / rate, 90, 300, client=clients[n % 3_000], port=80)
    ]


def test_a_burst_is_measured_against_the_services_usual_load():
    burst = requests(140, 5, 250)
    assert pages(burst)
    assert not [page for page in pages(requests(0, 130, 100), burst) if page.time > EPOCH + at(140)]


def test_usual_clients_that_wait_for_a_stalled_server_page_nobody():
    drips = [item for _ in range(5) for item in (10.0, 12, 0)]
    waiting = [f for n in range(450) for f in session(20 + n / 50, 200, 0, *drips, client=DESKS[n % 30], port=443)]
    assert pages(waiting)
    assert not pages(visits(), waiting)


def test_clients_that_catch_up_after_an_outage_page_nobody():
    back = [f for n in range(1_500) for f in session(80 + n / 150, *[400, 1_400] * 4, client=DESKS[n % 30], port=443)]
    assert not pages(visits(), retries(start=20, seconds=60), back)


@pytest.mark.parametrize("start", [15, 7_200])
def test_an_earlier_flood_of_syns_does_not_hide_a_flood_of_requests(start):
    trickle = retries(seconds=30, sources=DESKS[:1], rate=12)
    flood = [f for n in range(3_000) for f in session(start + n / 600, 90, 300, client="203.0.113.7", port=443)]
    assert pages(trickle, flood)


def test_of_more_than_a_thousand_victims_the_first_thousand_are_kept():
    probes = [Packet(n * 1_000, "S", src=ATTACKER, dst=f"10.1.{n // 256}.{n % 256}", dport=445) for n in range(1_500)]
    (sweep,) = closed(probes)
    kept = AddressSet.from_texts(sweep.extent.first_victims)
    assert sweep.extent.victims is None and sum(probe.dst in kept for probe in probes) == 1_000
