import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from ids_daemon.cli.main import cli
from ids_daemon.config import Allowance, Network
from ids_daemon.detectors import registry
from tests import attacks
from tests.attacks import ATTACKER, at, incidents
from tests.traffic import connection, pcap

LOGINS = [packet for n in range(3) for packet in connection(at(n), src=ATTACKER, dst=f"10.0.0.{n + 1}", dport=23)]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "DETECTORS", [*registry.DETECTORS, "tests.detectors.toy:TelnetDetector"])


def test_a_new_detector_gives_a_stored_and_explained_incident(tmp_path):
    def run(*arguments):
        return (
            CliRunner().invoke(cli, [*arguments, "--state-dir", str(tmp_path / "case")], catch_exceptions=False).stdout
        )

    (tmp_path / "logins.pcap").write_bytes(pcap(LOGINS))
    run("replay", str(tmp_path / "logins.pcap"))
    event = json.loads(run("incidents", "list", "--json"))
    assert (event["src_ip"], event["ids"]["class"]) == (ATTACKER, "telnet")
    assert event["ids"]["explanation"] == "3 connections to TCP port 23 of 3 hosts"
    assert Path(event["ids"]["evidence"]).stat().st_size > 500


def test_sensitivity_and_the_allow_list_work_for_its_class():
    assert not incidents(LOGINS, sensitivity={"telnet": "off"})
    assert not incidents(LOGINS, sensitivity={"telnet": "low"})
    assert not incidents(
        LOGINS, allow=[Allowance(attacker=[Network(ATTACKER)], label=["telnet"], reason="old switches")]
    )


def test_two_detectors_that_flag_the_same_flows_each_count_them_once():
    found = incidents(attacks.guessing(30, port=23))
    assert found and {incident.flows for incident in found} == {30}


def test_the_manual_shows_this_detector():
    source = Path(__file__).with_name("toy.py").read_text()
    assert source[source.index("class ") :] in (Path(__file__).parents[2] / "docs/architecture.md").read_text()
