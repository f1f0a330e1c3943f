import json
from dataclasses import replace

import pytest

from tests import attacks
from tests.attacks import at
from tests.traffic import pcap, udp


def save(folder, name, packets):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pcap(packets))
    return name


def slow_scan(folder, pattern, pause=0, **ends):
    """40 probes, one every 5 s, in ten files that each hold too few to raise an alert."""
    packets = attacks.scan(40, gap=5, **ends)
    parts = [[replace(p, time=p.time + at(n * pause)) for p in packets[8 * n : 8 * n + 8]] for n in range(10)]
    return [save(folder, pattern.format(number or ""), part) for number, part in enumerate(parts)]


@pytest.fixture
def events(cli, tmp_path):
    def run(*arguments):
        done = cli("replay", *arguments, "--eve", "-", cwd=tmp_path)
        return [
            (e["ids"]["status"], e["pcap_filename"], e["ids"]["ports"])
            for e in map(json.loads, done.stdout.splitlines())
        ]

    return run


@pytest.mark.parametrize("options", [[], ["--jobs", 2], ["--state-dir", "case"]])
def test_rotated_files_are_one_capture_and_each_event_names_its_file(events, tmp_path, options):
    names = slow_scan(tmp_path, "eth.pcap{}")
    found = events(save(tmp_path, "other.pcap", [udp(0)]), *reversed(names), *options)
    assert found[-1] == ("closed", "eth.pcap9", 40)
    assert all(name == names[(ports - 1) // 4] for _, name, ports in found)


def test_files_stay_apart_if_told_or_if_they_do_not_continue_each_other(events, tmp_path):
    assert not events(*slow_scan(tmp_path, "a{}.pcap"), "--separate")
    assert not events(*slow_scan(tmp_path, "b{}.pcap", pause=6))
    assert not events(
        *((tmp_path / name).rename(tmp_path / chr(99 + n)) for n, name in enumerate(slow_scan(tmp_path, "c{}")))
    )


def test_copies_of_one_capture_stay_apart(events, tmp_path):
    names = [save(tmp_path, f"{number}.pcap", attacks.scan(100, gap=0.0001)) for number in (2, 1)]
    assert [event for event in events(*names) if event[0] == "closed"] == [("closed", name, 100) for name in names]


def test_two_interfaces_that_rotate_together_stay_apart(events, tmp_path):
    names = slow_scan(tmp_path, "eth0-{}.pcap") + slow_scan(tmp_path, "eth1-{}.pcap", start=-1)
    closed = [event[1:] for event in events(*names) if event[0] == "closed"]
    assert sorted(closed) == [("eth0-9.pcap", 40), ("eth1-9.pcap", 40)]


def test_subfolders_are_read_once_and_without_a_case_folders_evidence(events, tmp_path):
    slow_scan(tmp_path, "logs/day{}/hour/part.pcap")
    (tmp_path / "logs/day1/up").symlink_to(tmp_path / "logs")
    for _ in range(2):
        assert events("logs", "--state-dir", "logs/case")[-1] == ("closed", "logs", 40)
    assert events("logs/day*")[-1] == ("closed", "logs/day*", 40)


def test_captures_of_one_folder_that_overlap_are_read_apart(cli, tmp_path):
    for sensor in ("north", "south"):
        slow_scan(tmp_path, f"logs/{sensor}/{{}}0.pcap")
    summary = json.loads(cli("replay", tmp_path / "logs", "--summary", "-").stdout)
    assert (summary["incidents"], summary["clock_steps"], summary["out_of_order"]) == (2, 0, 0)
