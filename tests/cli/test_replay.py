import json
import subprocess
import sys

from ids_daemon.cli import replaying
from ids_daemon.config import Config


def test_each_capture_gets_its_own_table_and_the_summary_adds_them_up(cli, office_capture, tmp_path):
    (other := tmp_path / "red\x1b[31m.pcap").symlink_to(office_capture)
    shown = cli("replay", office_capture, other, "--summary", tmp_path / "totals.json").stdout
    totals = json.loads((tmp_path / "totals.json").read_text())
    assert shown.count("192.168.1.66") == 2 and "red\\x1b[31m.pcap" in shown and "\x1b" not in shown
    assert (totals["incidents"], totals["incidents_by_class"]) == (4, {"scan": 2, "flood": 2})


def test_only_the_most_severe_are_shown_but_all_are_counted(office_capture, monkeypatch, capsys):
    monkeypatch.setattr(replaying, "MOST_SHOWN", 1)
    targets, work = replaying.Targets(None, None, None, None), replaying.Work(False, None, None)
    replaying.replay([str(office_capture)] * 3, Config(), "default", targets, work)
    shown = capsys.readouterr().out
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
    assert not imported & {"sqlite3", "jinja2", "prometheus_client", "psutil", "scapy", "pyshark", "ids_daemon.service"}
