import json
import shutil

import pytest
from click.testing import CliRunner

from ids_daemon.cli.incidents import incidents as command
from ids_daemon.errors import UserError
from tests.samples import validate


@pytest.fixture(scope="module")
def state(cli, office_capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("incidents") / "odd ?#% name"
    for _ in range(2):  # The same capture again adds nothing.
        cli("replay", office_capture, "--state-dir", folder, "--report", folder.with_name("replay.html"))
    return folder


@pytest.fixture
def incidents(state):
    def run(*arguments, status=0):
        result = CliRunner().invoke(command, [*map(str, arguments), "--state-dir", str(state)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def scan_id(incidents):
    return json.loads(incidents("list", "--json", "--class", "scan"))["ids"]["incident_id"]


@pytest.mark.parametrize(
    ("filters", "classes"),
    [
        ([], ["scan", "flood"]),
        (["--host", "192.168.1.66"], ["scan"]),
        (["--since", "2023-11-14T23:14:30+01:00"], ["flood"]),
        (["--until", "2023-11-14 22:14:30 UTC", "--severity", "high"], ["scan"]),
        (["--limit", "0", "--since", "7d"], []),
        (["--open"], []),
    ],
)
def test_list_filters(incidents, filters, classes):
    assert [json.loads(line)["ids"]["class"] for line in incidents("list", "--json", *filters).splitlines()] == classes


def test_list_says_what_it_leaves_out(incidents):
    table = incidents("list", "--limit", 1)
    assert "START (UTC)" in table and "flood" in table and "the latest 1 of 2" in table


def test_show_takes_the_start_of_an_id(incidents, scan_id, state):
    details = incidents("show", scan_id[:6].upper())
    assert "192.168.1.66" in details and "2023-11-14 22:13:50 UTC" in details
    validate([event := json.loads(incidents("show", scan_id, "--json"))])
    assert event["ids"]["evidence"] == str(state / "evidence" / f"{scan_id}.pcap")
    with pytest.raises(UserError, match="no incident has the id"):
        incidents("show", "../x")


def test_inspect_dissects_packets_from_before_the_alert(incidents, scan_id, need):
    need(shutil.which("tshark"), "tshark")
    (line,) = incidents("inspect", scan_id, "--filter", "frame.number == 1").splitlines()
    assert "22:13:50.000000 UTC  192.168.1.66 port" in line and "(SYN)" in line
    assert "Time to Live" in incidents("inspect", scan_id, "-v", "--filter", "frame.number == 1")
    with pytest.raises(UserError, match="syntax of --filter"):
        incidents("inspect", scan_id, "--filter", "tcp ==")


def test_both_reports_explain_each_incident(incidents, state):
    explanations = [json.loads(line)["ids"]["explanation"] for line in incidents("list", "--json").splitlines()]
    for page in (incidents("report", "-o", "-"), state.with_name("replay.html").read_text()):
        assert all(explanation in page for explanation in explanations)


@pytest.mark.parametrize("option", [["--since", "last week"], ["--since", "9" * 30 + "d"], ["--host", "gateway"]])
def test_a_wrong_filter_is_wrong_usage(incidents, option):
    assert option[0] in incidents("list", *option, status=2)


def test_a_missing_or_damaged_store_is_explained(cli, tmp_path):
    assert "there is no incident store" in cli("incidents", "list", "--state-dir", tmp_path, status=1).stderr
    (tmp_path / "incidents.db").write_text("rubbish" * 1_000)
    assert "is damaged" in cli("incidents", "list", "--state-dir", tmp_path, status=1).stderr
