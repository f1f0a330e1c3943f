"""What a verdict covers, from `mark` through `learn` to the next traffic."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from ids_daemon.cli.main import cli as root
from ids_daemon.model.file import load_model
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, at, crowd, guessing, in_order, incidents
from tests.traffic import pcap

CLIENTS = [f"10.0.3.{2 * number + 1}" for number in range(40)]
CAMPUS = [f"10.1.{number // 250}.{number % 250}" for number in range(1_500)]
OUTSIDERS = attacks.strangers(40)
OTHER_VICTIM = "10.0.0.20"


def two_victims():
    return in_order(guessing(), guessing(dst=OTHER_VICTIM))


def probes(ports, **changes):
    first = attacks.scan(1, refused=False)[0]
    return [replace(first, time=at(n / 200), dport=port, **changes) for n, port in enumerate(ports)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(root, [*arguments, "--state-dir", "state"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


@pytest.fixture
def stored(run):
    def replay(packets):
        Path("traffic.pcap").write_bytes(pcap(in_order(packets)))
        run("replay", "traffic.pcap")
        return json.loads(run("incidents", "list", "--json"))["ids"]["incident_id"]

    return replay


@pytest.fixture
def marked(run, stored):
    def learn(packets, said="false"):
        run("incidents", "mark", stored(packets), said)
        run("learn", "-o", "site.model")
        return load_model(Path("site.model"))

    return learn


def test_two_victims_are_covered_and_no_third(marked):
    model = marked(two_victims())
    assert not incidents(two_victims(), model=model)
    assert incidents(guessing(dst="10.0.0.15"), model=model)
    assert incidents(guessing(port=2_121), model=model)


def test_forty_clients_are_covered_and_neither_another_nor_the_internet(marked):
    model = marked(crowd(CLIENTS))
    assert not incidents(crowd(CLIENTS), model=model)
    for sources in (OUTSIDERS, [*CLIENTS, "10.0.3.2"], attacks.strangers(3_000)):
        assert incidents(crowd(sources), model=model)
    assert incidents(crowd(CLIENTS, protocol=17), model=model)


@pytest.mark.parametrize("inside", [True, False])
def test_the_direction_bounds_hosts_that_were_too_many_to_list(marked, inside):
    own, other = (CAMPUS, attacks.strangers(3_000))[:: 1 if inside else -1]
    model = marked(crowd(own[:1_200]))
    assert not incidents(crowd(own), model=model)
    assert incidents(crowd(other), model=model)


def test_a_sweep_is_covered_for_its_hosts_alone(marked):
    pings = attacks.sweep(200, protocol=1, sport=8)
    model = marked(pings)
    assert not incidents(pings, model=model)
    assert incidents([replace(ping, dst=ping.dst.replace("10.0.1.", "10.0.2.")) for ping in pings], model=model)


def test_a_few_ports_are_covered_exactly(marked):
    model = marked(probes(range(1_000, 1_090, 3)))
    assert not incidents(probes(range(1_000, 1_090, 3)), model=model)
    assert incidents(probes(range(1_001, 1_091, 3)), model=model)


def test_many_ports_are_covered_as_the_stretches_that_they_fill(marked):
    model = marked(probes([*range(1_000, 2_000, 10), *range(50_000, 51_000, 10)]))
    assert not incidents(probes([*range(1_005, 1_990, 10), *range(50_005, 50_990, 10)]), model=model)
    assert incidents(probes(range(20_000, 21_000, 10)), model=model)


def test_a_less_severe_class_is_given_only_within_the_scope(marked):
    model = marked(crowd(CLIENTS), "scan")
    assert [incident.label for incident in incidents(crowd(CLIENTS), model=model)] == ["scan"]
    (flood,) = incidents(crowd(OUTSIDERS), model=model)
    assert (flood.label, flood.severity) == ("flood", 1)


def test_mark_says_what_will_be_silenced(run, stored):
    said = run("incidents", "mark", stored(two_victims()), "false")
    assert "silence brute-force" in said
    assert [line.split(maxsplit=1) for line in said.splitlines()[2:]] == [
        ["attackers", ATTACKER],
        ["victims", f"{VICTIM}, {OTHER_VICTIM}"],
        ["protocols", "TCP"],
        ["ports", "21"],
        ["direction", "internal"],
    ]


def test_an_unknown_word_is_refused_unless_it_is_to_be_a_new_class(run, stored):
    mark = ("incidents", "mark", stored(attacks.scan()))
    for word, advice in (("flase", "false?"), ("flod", "flood?"), ("benign", "false?"), ("audit", "--new-class")):
        assert advice in run(*mark, word, status=2)
    assert not list(Path("state").glob("verdicts/*"))
    for words in (["audit", "--new-class"], ["Audit"], ["slow-dos"]):
        assert f"class {words[0].lower()}" in run(*mark, *words)


def test_learn_and_promote_name_a_model_alike(cli, stored, run):
    run("incidents", "mark", stored(attacks.scan()), "false")
    commands = (["learn", "-o", "site.model"], ["model", "promote", "--force", "site.model"])
    learned, promoted = (re.findall(r"\S+@\w+", cli(*words, "--state-dir", "state").stderr) for words in commands)
    assert learned == promoted == [load_model(Path("site.model")).identity]
