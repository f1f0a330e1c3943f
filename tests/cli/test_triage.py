import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from ids_daemon.cli.main import cli as root
from ids_daemon.errors import UserError
from ids_daemon.files import packaged
from ids_daemon.incidents.incident import Extent
from ids_daemon.store.incidents import IncidentStore
from tests.samples import notice, tunnel, validate

ONE, TWO = "000000000001", "000000000002"


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, status=0, state=tmp_path):
        words = [*arguments, "--state-dir", str(state)]
        result = CliRunner().invoke(root, words, catch_exceptions=False, env={"SUDO_USER": "admin", "COLUMNS": "200"})
        assert result.exit_code == status, result.output
        return result.output

    with IncidentStore(tmp_path, writable=True) as store:
        store.write([notice(1), notice(2, "192.0.2.2")])
    return invoke


def listed(run, *filters, **options):
    events = [json.loads(line) for line in run("incidents", "list", "--json", *filters, **options).splitlines()]
    return {event["ids"]["incident_id"]: event["ids"]["triage"] for event in events}


def test_decisions_show_everywhere_and_can_be_filtered_by(run):
    run("incidents", "ack", ONE, TWO, "--note", "asking\x1b[31m\nthe owner")
    run("incidents", "mark", TWO, "false")
    assert list(listed(run, "--triage", "acknowledged")) == [ONE] and not listed(run, "--triage", "new")
    assert list(listed(run, "--verdict", "false")) == [TWO] and list(listed(run, "--verdict", "none")) == [ONE]
    assert "closed, false" in run("incidents", "list")
    shown = run("incidents", "show", TWO)
    assert all(part in shown for part in ("admin marked it false", "asking\\x1b[31m\n", "vulnerability scanner"))
    validate([json.loads(run("incidents", "show", TWO, "--json"))])
    page = run("incidents", "report", "-o", "-", "--limit", "1")
    assert ONE in page and TWO not in page and "the owner" in page
    assert TWO in run("incidents", "report", "-o", "-", "--triage", "closed")


@pytest.mark.parametrize("command", ["list", "report -o -"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--class scan --class flod", "no class flod; did you mean flood? the choices are scan, flood,"),
        ("--verdict flase", "no verdict or class flase; did you mean false? the choices are false, true, none, scan,"),
    ],
)
def test_a_mistyped_filter_is_wrong_usage(run, command, words, message):
    assert message in run("incidents", *command.split(), *words.split(), status=2)


def test_the_classes_of_stored_incidents_of_verdicts_and_of_the_daemons_model_can_be_named(run, tmp_path):
    with IncidentStore(tmp_path, writable=True) as store:
        store.write([notice(3, label="DDoS")])
    run("incidents", "mark", ONE, "ddos")
    run("incidents", "mark", TWO, "audit", "--new-class")
    assert list(listed(run, "--class", "ddos")) == [f"{3:012}"] and list(listed(run, "--verdict", "DDoS")) == [ONE]
    assert list(listed(run, "--verdict", "Audit")) == [TWO] and not listed(run, "--class", "beacon")
    assert "covered 1 stored" in run("silences", "add", "--attacker", "192.0.2.1", "--class", "ddos", "--dry-run")
    assert "anomaly, DDoS, audit\n" in run("incidents", "list", "--class", "r2l", status=2)
    shutil.copy(packaged("models/nsl-kdd.model"), tmp_path / "active.model")
    assert not listed(run, "--class", "r2l")


def test_undo_goes_back_step_by_step(run):
    run("incidents", "close", ONE)
    run("incidents", "reopen", ONE)
    run("incidents", "note", ONE, "a note")
    for expected in ("new", "closed", "new"):
        run("incidents", "undo")
        assert listed(run)[ONE]["state"] == expected
    with pytest.raises(UserError, match="admin has decided nothing"):
        run("incidents", "undo")


def test_one_wrong_id_changes_nothing(run):
    with pytest.raises(UserError, match="no incident has the id"):
        run("incidents", "close", ONE, "fff")
    assert len(listed(run, "--triage", "new")) == 2


def test_verdicts_of_release_0_1_show_before_and_after_the_upgrade(run, tmp_path):
    state = shutil.copytree(Path(__file__).parents[1] / "released/state", tmp_path / "old")
    said = {path.stem: json.loads(path.read_text())["said"] for path in state.glob("verdicts/*.json")}
    before = listed(run, state=state)
    assert {name: triage["verdict"] for name, triage in before.items() if triage["verdict"]} == said
    assert all((triage["state"] == "closed") == (triage["verdict"] == "false") for triage in before.values())
    IncidentStore(state, writable=True).close()
    assert listed(run, state=state) == before


def test_a_silence_is_previewed_made_listed_and_removed(run):
    assert "covered 2 stored incidents" in run("silences", "add", "--attacker", "192.0.2.9/24", "--dry-run")
    assert run("silences", "list") == "there are no silences\n"
    assert "covered 1 stored incident." in run("silences", "add", ONE, "--reason", "our scanner", "--close")
    made = json.loads(run("silences", "list", "--json"))
    assert made.items() >= {"attacker": "192.0.2.1", "class": "scan", "who": "admin", "expired": False}.items()
    assert made["expires"] > made["created"] and list(listed(run, "--triage", "closed")) == [ONE]
    assert "scan from 192.0.2.1 to 198.51.100.2: our scanner" in run("silences", "list")
    run("silences", "remove", made["id"])
    with pytest.raises(UserError, match="no silence has the id"):
        run("silences", "remove", made["id"])
    assert not run("silences", "list", "--json")


def test_a_replay_into_the_folder_obeys_its_silences_and_says_so(run, cli, office_capture, tmp_path):
    run("silences", "add", "--attacker", "192.168.1.66", "--class", "scan", "--reason", "our scanner")
    done = cli("replay", office_capture, "--state-dir", tmp_path)
    assert "flood" in done.stdout and "scan" not in done.stdout and "silences in the state directory hid" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ONE, "give a reason"),
        ("--class scan --reason x", "needs an attacker, a victim or a domain"),
        (f"{ONE} --port 22 --reason x", "not both"),
        (f"{ONE} --scope domain --reason x", "does not suit"),
        (f"{ONE} --expires 2001-01-01 --reason x", "a later time"),
        ("--victim ::1 --class scna --reason x", "did you mean scan?"),
    ],
)
def test_a_wrong_silence_is_wrong_usage(run, line, message):
    assert message in " ".join(run("silences", "add", *line.split(), status=2).split())
    assert not run("silences", "list", "--json")


def test_a_false_verdict_prints_the_scope_that_it_will_have(run, tmp_path):
    by_arp = Extent(["192.0.2.1"], ["198.51.100.2"], [255], [(0, 0)])
    with IncidentStore(tmp_path, writable=True) as store:
        store.write([tunnel(3), notice(4, extent=by_arp), notice(5, peak_row={"sent_bytes": 9})])
    by_domain, by_arp, by_flows = (run("incidents", "mark", f"{number:012}", "false") for number in (3, 4, 5))
    assert "example.net and its subdomains" in by_domain and "any host" not in by_domain
    assert "at any size" in by_domain and "8 times" in by_flows and "protocols  ARP" in by_arp


def test_undo_takes_back_a_silence_before_the_decision_that_preceded_it(run):
    run("incidents", "close", TWO)
    run("silences", "add", ONE, "--reason", "our scanner")
    assert run("incidents", "undo") == "The silence is removed.\n"
    assert not run("silences", "list", "--json") and listed(run)[TWO]["state"] == "closed"
    assert run("incidents", "undo") == "Undone for 1 incident.\n"


def test_a_resolver_is_no_victim_and_does_not_get_the_name_of_a_tunnel(run, tmp_path):
    with IncidentStore(tmp_path, writable=True) as store:
        store.write([tunnel(3)])
    assert "t.example.net via 198.51.100.2" in run("incidents", "list")
    shown = run("incidents", "show", f"{3:012}")
    assert "198.51.100.2 (300 packets)" in shown and "asked for  t.example.net" in shown and "handshake" not in shown
    assert "1 tunnel" not in run("incidents", "report", "-o", "-").partition("Victims")[2]
