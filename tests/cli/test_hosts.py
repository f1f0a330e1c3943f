import json

import polars as pl
import pytest
from click.testing import CliRunner

from ids_daemon import api
from ids_daemon.cli.main import cli as root
from ids_daemon.config import Config
from ids_daemon.daemon.inventory_keeper import InventoryKeeper
from ids_daemon.store.state import StateDirectory
from tests import attacks
from tests.inventory.network import (
    DESK,
    DESK_MAC,
    NAS,
    OTHER_MAC,
    OUTSIDE,
    lease,
    mdns,
    routed,
    timed,
    visit,
    watched,
)
from tests.samples import validate
from tests.traffic import pcap

NETWORK = timed([*lease("Kali"), *mdns("NAS.local", NAS, OTHER_MAC), *visit(server=NAS)])
ATTACKED = NETWORK + routed(attacks.scan(), 1)


def run(*arguments):
    done = CliRunner().invoke(root, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def replay(tmp_path):
    def replayed(*captures, options=()):
        names = [f"{'abc'[number]}.pcap" for number in range(len(captures))]
        for name, frames in zip(names, captures, strict=True):
            (tmp_path / name).write_bytes(pcap(frames))
        return run("replay", *names, "--state-dir", "state", *options)

    return replayed


def hosts(*arguments):
    return [json.loads(line) for line in run("hosts", *arguments, "--json", "--state-dir", "state").splitlines()]


def test_names_stand_beside_addresses(replay, tmp_path):
    shown = [replay(ATTACKED, options=["--report", "page.html", "--eve", "eve.json"])]
    validate(events := [json.loads(line) for line in (tmp_path / "eve.json").read_text().splitlines()])
    shown += [
        run("incidents", *words, "--state-dir", "state")
        for words in (["list"], ["show", events[0]["ids"]["incident_id"]])
    ]
    shown += [(tmp_path / "page.html").read_text(), run("hosts", "show", "nas", "--state-dir", "state")]
    for text in shown:
        assert f"{DESK} (Kali)" in text and f"{NAS} (NAS)" in text
    assert DESK_MAC in shown[2] and DESK_MAC in shown[3]


def test_the_list_has_the_hosts_of_every_capture_and_every_replay(replay):
    replay(ATTACKED, timed(lease("second", "10.0.0.2", "02:00:00:00:00:22")))
    replay(ATTACKED, timed(lease("third", "10.0.0.3", "02:00:00:00:00:33")))
    listed = hosts("list")
    assert [host["name"] for host in listed if host["name"]] == ["second", "third", "NAS", "Kali"]
    assert [host.name for host in api.read_hosts("state")] == [host["name"] for host in listed]
    assert listed[-1]["mac"] == DESK_MAC and listed[-1]["first_seen"].startswith("2017-07-05T17:30:00")
    table = run("hosts", "list", "--state-dir", "state")
    assert "VMware" in table and "443/tcp" in table
    assert len(hosts("list", "--limit", 2)) == 2 and not hosts("list", "--since", "2018-01-01")
    assert [host.name for host in api.find_hosts("a.pcap") if host.name] == ["NAS", "Kali"]


@pytest.mark.parametrize("wanted", [DESK, "kali", DESK_MAC.upper().replace(":", "-")])
def test_a_host_is_shown_with_its_incidents_in_order(replay, wanted):
    replay(ATTACKED + routed(attacks.scan(src=OUTSIDE, dst=DESK), 2_000) + routed(attacks.scan(src=OUTSIDE), 9_000))
    (host,) = hosts("show", wanted)
    assert [(event["src_ip"], event["dest_ip"]) for event in host["incidents"]] == [(DESK, NAS), (OUTSIDE, DESK)]
    assert hosts("show", wanted, "--limit", 1)[0]["incidents"] == host["incidents"][1:]
    assert len(hosts("show", OUTSIDE)[0]["incidents"]) == 2


def test_the_incidents_of_an_earlier_holder_are_not_a_hosts_own(replay):
    replay(ATTACKED + timed(lease("visitor", mac="02:00:00:00:00:44"), 5_000))
    assert [(host["name"], host["incidents"]) for host in hosts("show", DESK)] == [("visitor", [])]


def test_a_replay_leaves_a_daemons_inventory_alone(replay, tmp_path, caplog):
    (state := StateDirectory(tmp_path / "state")).create()
    InventoryKeeper(state).close(watched(lease("resident"), hosts={DESK: "front desk"}), Config(), 0)
    before = state.inventory.read_bytes()
    replay(ATTACKED)
    assert state.inventory.read_bytes() == before and "not saved" in caplog.text
    assert [name["name"] for name in hosts("show", DESK)[0]["names"]] == ["front desk", "resident"]


def test_what_is_missing_or_damaged_is_one_line(replay, cli, tmp_path, caplog):
    assert "has no inventory" in cli("hosts", "list", "--state-dir", ".", status=1).stderr
    replay(ATTACKED)
    assert "no host has" in cli("hosts", "show", "nobody", "--state-dir", "state", status=1).stderr
    (tmp_path / "state/replayed-hosts.json").write_text("[")
    assert "cannot read" in cli("hosts", "list", "--state-dir", "state", status=1).stderr
    replay(ATTACKED)
    assert hosts("show", "kali") and "set aside" in caplog.text


def test_with_names_off_none_is_read(replay, tmp_path):
    (tmp_path / "off.yaml").write_text("inventory: {names: false}")
    assert "Kali" not in replay(ATTACKED, options=["-c", "off.yaml"])
    assert {(host["name"], host["mac"]) for host in hosts("list")} == {(None, None)}


@pytest.mark.parametrize(
    "name", ["\x1b[2J\x9b\r\nforged", "<script>x</script>", '"><img src=x>', "\u202eevil\u2066", "=1+1"]
)
def test_a_hostile_name_stays_text(replay, tmp_path, name):
    frames = timed([*lease(name), *visit(name)]) + routed(attacks.scan(), 1)
    shown = [replay(frames, options=["--report", "page.html", "--eve", "eve.json"])]
    incident = hosts("show", DESK)[0]["incidents"][0]["ids"]["incident_id"]
    for words in (["incidents", "list"], ["incidents", "show", incident], ["hosts", "list"], ["hosts", "show", DESK]):
        shown.append(run(*words, "--state-dir", "state"))
    page, table = (tmp_path / "page.html").read_text(), run("flows", "a.pcap", "--names", "-o", "-")
    for text in (*shown, page, table, (tmp_path / "eve.json").read_text()):
        assert text.replace("\n", "").isprintable() and "\nforged" not in text
    assert "<script" not in page and "<img" not in page
    cells = pl.read_csv(table.encode()).select("server_name", "src_name", "dest_name").drop_nulls().row(0)
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_home_is_named_on_the_command_line_and_its_lack_is_reported(cli, tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(attacks.scan(src="198.51.100.1", dst=OUTSIDE)))
    done = cli("replay", "a.pcap", "--summary", "-")
    assert "200 of 200 flows have neither end" in done.stderr and json.loads(done.stdout)["homeless_flows"] == 200
    done = cli("replay", "a.pcap", "--home", "198.51.100.0/24", "--home", OUTSIDE, "--eve", "-")
    assert not done.stderr and json.loads(done.stdout.splitlines()[0])["ids"]["direction"] == "internal"
    assert "--home" in cli("replay", "a.pcap", "--home", "office", status=2).stderr


def test_the_summary_counts_entries_and_problems_but_holds_no_name(replay):
    broken = NETWORK[0][1][:282] + b"\x0c\xff" + NETWORK[0][1][284:]
    text = replay([*NETWORK, (10**6, broken)], options=["--summary", "-"])
    assert json.loads(text)["name_problems"] == {"dhcp_option": 1} and "Kali" not in text
    assert json.loads(text)["inventory"]["services"] >= 1
