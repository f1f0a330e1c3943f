"""`replay --notify`, against servers of the test's own."""

import json
import logging
import socket

import pytest
from click.testing import CliRunner

from ids_daemon import config as settings
from ids_daemon.cli.main import cli as root
from tests import attacks
from tests.rig import Receiver
from tests.samples import validate
from tests.traffic import pcap


@pytest.fixture
def webhook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def syslog():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        yield server


@pytest.fixture
def config(tmp_path, monkeypatch, webhook, syslog):
    """Beside it is a capture with a scan from inside, which is high, and one from outside, which is info."""
    monkeypatch.chdir(tmp_path)
    scans = attacks.scan(), attacks.scan(src="203.0.113.5", dst="10.0.0.11", start=5)
    (tmp_path / "scans.pcap").write_bytes(pcap(attacks.in_order(*scans)))
    sinks = {
        "webhook": {"url": f"{webhook.url}/secret"},
        "syslog": {"address": "udp://{}:{}".format(*syslog.getsockname()), "min_severity": "info"},
    }
    (path := tmp_path / "config.yaml").write_text(json.dumps(sinks))
    return path


def test_alerts_reach_both_sinks_and_the_rest_are_said_to_be_held_back(cli, config, webhook, syslog):
    said = cli("replay", "scans.pcap", "-c", config, "--notify").stderr
    validate(webhook.accepted)
    assert [(event["event_type"], event["src_ip"]) for event in webhook.accepted] == [("alert", attacks.ATTACKER)]
    assert attacks.ATTACKER.encode() in syslog.recv(65_536) and b"203.0.113.5" in syslog.recv(65_536)
    assert said.splitlines() == [
        "ids-daemon: sent 2 alerts to syslog",
        "ids-daemon: sent 1 alert to webhook, and held back 1 below webhook.min_severity (low)",
    ]


def test_a_simulated_attack_reaches_the_installed_services_webhook_only_with_the_flag(
    config, webhook, syslog, monkeypatch, caplog
):
    monkeypatch.setattr(settings, "INSTALLED_CONFIG", config)
    caplog.set_level(logging.INFO)
    for line in ("simulate syn-flood flood.pcap", "replay flood.pcap", "replay flood.pcap -c config.yaml"):
        assert CliRunner().invoke(root, line.split()).exit_code == 0
    with pytest.raises(BlockingIOError):
        syslog.recv(1)
    assert not webhook.requests
    assert CliRunner().invoke(root, ["replay", "flood.pcap", "--notify"]).exit_code == 0
    assert [event["ids"]["class"] for event in webhook.accepted] == ["flood"]
    assert "sent 1 alert to webhook" in caplog.text


@pytest.mark.parametrize("status", [400, 503])
def test_a_failing_sink_is_named_with_its_reason_and_stops_nothing_else(cli, config, webhook, tmp_path, status):
    webhook.answers = [(status, {})]
    twice = ("scans.pcap", "scans.pcap", "--jobs", 2)
    done = cli("replay", *twice, "-c", config, "--notify", "--summary", "totals.json", status=1)
    assert f"error: cannot send 2 alerts to webhook: the server answered {status}" in done.stderr
    assert "sent 4 alerts to syslog" in done.stderr and "secret" not in done.stderr and len(webhook.requests) == 1
    assert json.loads((tmp_path / "totals.json").read_text())["incidents"] == 4


def test_a_missing_syslog_socket_fails(cli, config, tmp_path):
    config.write_text(f"syslog: {{address: {tmp_path}/missing}}")
    assert "to syslog: No such file" in cli("replay", "scans.pcap", "-c", config, "--notify", status=1).stderr


def test_a_config_without_a_sink_is_refused_before_any_work(cli, config):
    config.write_text("sensor_name: gate")
    done = cli("replay", "scans.pcap", "-c", config, "--notify", status=1)
    assert "syslog.address or webhook.url" in done.stderr and not done.stdout
