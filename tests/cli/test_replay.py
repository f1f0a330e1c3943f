import json
import subprocess
import sys

from click.testing import CliRunner

from ids_daemon.app import replay as replaying
from ids_daemon.cli.main import cli as root
from tests import attacks
from tests.traffic import Packet, pcap


def test_each_capture_gets_its_own_table_and_the_summary_adds_them_up(cli, office_capture, tmp_path):
    (other := tmp_path / "red\x1b[31m.pcap").symlink_to(office_capture)
    shown = cli("replay", office_capture, other, "--summary", tmp_path / "totals.json").stdout
    totals = json.loads((tmp_path / "totals.json").read_text())
    assert shown.count("192.168.1.66") == 2 and "red\\x1b[31m.pcap" in shown and "\x1b" not in shown
    assert (totals["incidents"], totals["incidents_by_class"]) == (4, {"scan": 2, "flood": 2})


def test_only_the_most_severe_are_shown_but_all_are_counted(office_capture, monkeypatch):
    monkeypatch.setattr(replaying, "MOST_SHOWN", 1)
    shown = CliRunner().invoke(root, ["replay", *[str(office_capture)] * 3]).stdout
    assert shown.count(" high ") == 1 and "the 1 most severe" in shown and "6 incidents" in shown


def test_an_output_may_replace_neither_a_capture_nor_another_output(cli, office_capture, tmp_path):
    before = office_capture.read_bytes()
    assert "is one of the captures" in cli("replay", office_capture, "--report", office_capture, status=1).stderr
    assert (
        "same output" in cli("replay", office_capture, "--eve", "x", "--report", "./x", status=2, cwd=tmp_path).stderr
    )
    assert office_capture.read_bytes() == before


def test_a_plain_replay_imports_nothing_of_the_daemon(office_capture):
    command = [sys.executable, "-X", "importtime", "-m", "ids_daemon", "replay", office_capture]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "ids_daemon.engine" in imported
    assert not imported & {"sqlite3", "jinja2", "prometheus_client", "psutil", "scapy", "pyshark", "ids_daemon.daemon"}


def test_a_full_table_is_in_the_summary_and_warned_of(cli, tmp_path):
    scans = [
        attacks.scan(15, 0.001, n / 100, refused=False, src=src, dst=f"10.1.{n // 250}.{n % 250}")
        for n, src in enumerate(attacks.strangers(6_000))
    ]
    (tmp_path / "busy.pcap").write_bytes(pcap(attacks.in_order(*scans)))
    (tmp_path / "small.yaml").write_text("flows: {window_capacity: 4000}")
    done = cli("replay", "busy.pcap", "-c", "small.yaml", "--summary", "-", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert summary["window_evictions"] > 0 and summary["candidate_evictions"] + summary["incident_evictions"] > 0
    assert "raise flows.window_capacity" in done.stderr and "than can be followed" in done.stderr


def test_protocols_have_suricatas_names(cli, tmp_path):
    (tmp_path / "odd.pcap").write_bytes(pcap([Packet(n, protocol=n) for n in (2, 46, 89, 112, 143, 200)]))
    (tmp_path / "flows.yaml").write_text("eve: {flows: true}")
    events = map(
        json.loads, cli("replay", "odd.pcap", "-c", "flows.yaml", "--eve", "-", cwd=tmp_path).stdout.splitlines()
    )
    assert [event["proto"] for event in events] == ["IGMP", "RSVP", "OSPF", "VRRP", "Ethernet", "200"]


def test_events_are_the_same_whether_or_not_incidents_are_stored(cli, office_capture, tmp_path):
    plain, stored = (
        cli("replay", office_capture, "--eve", "-", *more).stdout for more in ([], ["--state-dir", tmp_path])
    )
    assert plain == stored != ""
