import csv
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.tools import compare_cic, compare_scapy, compare_tshark
from tests.traffic import measure

# The list counts the two directions of these tunnels apart, and tshark sees one conversation in each.
OTHER_FLOW_COUNTS = {"geneve.pcap": 1, "vxlan.pcap": 1}


@pytest.fixture(scope="module")
def formats(shared):
    with (shared / "data/formats/SOURCES.tsv").open() as stream:
        return {shared / "data/formats" / row["file"]: row for row in csv.DictReader(stream, delimiter="\t")}


def test_every_format_gives_its_packets_and_flows(formats):
    assert len(formats) == 40
    for path, row in formats.items():
        table, meter = measure(path.read_bytes())
        ends = table.select("Src IP", "Src Port", "Dst IP", "Dst Port", "Protocol").rows()
        conversations = {frozenset([flow[:2], flow[2:4], flow[4:]]) for flow in ends}
        expected = int(row["packets"]), OTHER_FLOW_COUNTS.get(path.name, int(row["flows"]))
        assert (meter.counters()["packets"], len(conversations)) == expected, path.name


def test_every_format_agrees_with_tshark(formats, need):
    need(shutil.which("tshark"), "tshark")
    differing = {path.name: found for path in formats if (found := compare_tshark.differences(str(path)))}
    # Six packets claim six bytes more in their IP header than in their PPPoE header, which tshark believes.
    assert list(differing.pop("pppoe-over-qinq.pcap").values()) == [(11_141, 11_105)]
    # tshark gives later fragments no transport, so only the sums are equal.
    assert differing.keys() == {"ipv4-fragments.pcapng", "ipv6-fragments.pcap"}
    assert all(sum(here - there for here, there in found.values()) == 0 for found in differing.values())


def test_a_sample_of_packets_agrees_with_scapy(shared):
    for path in sorted((shared / "data/captures").glob("*/*"))[::8]:
        assert compare_scapy.compare(str(path), limit=100).keys() == {"agree"}, path.name


@pytest.mark.parametrize("name", ["cic-sample-one-flow", "cic-upstream-2018", "cic-v4-pauguz"])
def test_cic_differs_from_the_java_tool_only_in_its_faulty_columns(shared, name):
    rows, matched, differing = compare_cic.compare(shared / "data/reference" / f"{name}.pcap")
    faulty = "Flag|Bulk|Subflow|Act Data|Bwd Init Win|Down/Up|Average Packet Size|^Packet Length (Mean|Std|Variance)"
    assert matched >= rows / 2
    assert [column for column in differing if not re.search(faulty, column)] == []


@pytest.mark.parametrize("profile", ["mixed", "churn"])
def test_totals_equal_those_of_the_load_generator(shared, cli, tmp_path, profile):
    command = [
        sys.executable,
        shared / "tools/make-load",
        "--profile",
        profile,
        "--packets",
        "50000",
        tmp_path / "load",
    ]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    summary = json.loads(cli("replay", tmp_path / "load", "--summary", "-").stdout)
    assert {name: summary[name] for name in expected} == expected
