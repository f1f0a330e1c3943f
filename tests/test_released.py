"""What release 0.1 stored opens whole and means what it meant. `released/make.py` made it all with that release."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from ipaddress import ip_network
from pathlib import Path

import pytest
from click.testing import CliRunner

from ids_daemon import api
from ids_daemon.app.promotion import model_in_use, roll_back
from ids_daemon.cli.main import cli as root
from ids_daemon.config import Config, load_config
from ids_daemon.engine import Engine
from ids_daemon.files import packaged
from ids_daemon.model.file import load_model
from ids_daemon.sources.file import CaptureFile
from ids_daemon.store.database import StoreError
from ids_daemon.store.incidents import IncidentStore, Query
from ids_daemon.store.migrations import MIGRATIONS, format_of
from ids_daemon.store.sample_folder import read_periods
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_verdicts
from tests import attacks
from tests.attacks import crowd, guessing, incidents
from tests.rig import Daemon, Receiver, eventually

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
CONFIG = RELEASED / "edited.yaml"
CLIENTS = [f"10.0.3.{2 * number + 1}" for number in range(40)]


def copy_of_state(folder):
    state = StateDirectory(shutil.copytree(RELEASED / "state", folder))
    for second, (name, _) in enumerate(EXPECTED["verdicts"]):  # Their order is their files' times, which git drops.
        os.utime(state.verdicts / f"{name}.json", (second, second))
    return state


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_of_state(Path("state"))


def run(*arguments):
    result = CliRunner().invoke(root, [*arguments, "-c", str(CONFIG)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def format_on_disk(state):
    with closing(sqlite3.connect(state.path / "incidents.db")) as db:
        return format_of(db)


def said(state):
    return [[verdict.incident_id, verdict.said] for verdict in read_verdicts(state)]


def assert_whole(state):
    names = [event["ids"]["incident_id"] for event in EXPECTED["incidents"]]
    with IncidentStore(state.path) as store:
        store.database.verify()
        assert [notice.incident.incident_id for notice in store.find(Query())] == names[::-1]
        assert sorted(alert.incident_id for alert in store.alerts(Query())) == sorted(names)
        owed = [notice.incident for notice in store.undelivered("syslog")]
        assert [(alert.incident_id, alert.status) for alert in owed] == [(n, "opened") for n in EXPECTED["undelivered"]]
        assert [notice.incident.flow.src_ip for notice in store.unfinished()] == ["10.0.0.69"]
        assert store.count(Query(network=ip_network("10.0.0.20"))) == 1
        assert all(list(CaptureFile(str(store.evidence(name)))) for name in names)
    assert said(state) == EXPECTED["verdicts"]


@pytest.mark.parametrize("migrated", [False, True])
def test_the_state_directory_opens_whole(state, migrated):
    if migrated:
        with IncidentStore(state.path, writable=True) as store:
            store.sweep()
        shutil.rmtree(state.verdicts)
    assert_whole(state)
    listed = [json.loads(line) for line in run("incidents", "list", "--json").splitlines()]
    assert {event["ids"].pop("alert_number") for event in listed} == {1}
    verdicts = [event["ids"].pop("triage")["verdict"] for event in listed]
    assert listed == EXPECTED["incidents"] and sum(map(bool, verdicts)) == len(EXPECTED["verdicts"])
    assert len(read_periods(state.sample)) == len(list(state.sample.iterdir())) > 0
    assert format_on_disk(state) == (len(MIGRATIONS) if migrated else 1)


def test_a_migrated_store_has_the_schema_of_a_new_one(state, tmp_path):
    with IncidentStore(state.path, writable=True) as old, IncidentStore(tmp_path, writable=True) as new:
        schema = "SELECT name, sql FROM sqlite_master ORDER BY name"
        assert old.database.rows(schema) == new.database.rows(schema)


def test_an_unreadable_incident_does_not_stop_the_migration(state, caplog):
    with closing(sqlite3.connect(state.path / "incidents.db")) as db, db:
        db.execute("UPDATE incidents SET report = x'ff' WHERE rowid = 1")
    with IncidentStore(state.path, writable=True) as store:
        assert len(store.find(Query())) + 1 == store.count(Query()) == len(EXPECTED["incidents"])
    assert "cannot read the incident" in caplog.text


KILLER = """
import os, signal, sqlite3, sys
from itertools import count
from pathlib import Path
from ids_daemon.store.incidents import IncidentStore

def connect(*arguments, connect=sqlite3.connect, **options):
    db, statements = connect(*arguments, **options), count()
    db.execute("PRAGMA cache_size = 1")  # Uncommitted pages then reach the disk, as they do in a large store.
    db.set_trace_callback(lambda _: next(statements) == fatal and os.kill(os.getpid(), signal.SIGKILL))
    return db

sqlite3.connect = connect
for line in sys.stdin:
    fatal, folder = int(line.split()[0]), Path(line.split()[1])
    if not os.fork():
        IncidentStore(folder, writable=True).close()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_kill_before_any_statement_of_the_migration_loses_nothing(tmp_path):
    formats, pipes = set(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER], cwd=tmp_path, **pipes) as killer:
        for fatal in range(1_000):
            state = copy_of_state(tmp_path / "state")
            print(fatal, "state", file=killer.stdin, flush=True)
            if not (status := int(killer.stdout.readline())):
                break
            assert status == -signal.SIGKILL
            assert_whole(state)
            formats.add(format_on_disk(state))
            IncidentStore(state.path, writable=True).close()
            shutil.rmtree(state.verdicts)
            assert_whole(state)
            shutil.rmtree(state.path)
    assert not status and fatal > 50 and formats == {1, len(MIGRATIONS)}


READER = """
import os
from pathlib import Path
from ids_daemon.store.incidents import IncidentStore, Query
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_verdicts

os.chroot("jail")  # SQLite needs the whole path to be open to this user, which a test's folder is not.
os.chdir("/")
os.setuid(12_345)
print(len(IncidentStore(Path("state")).find(Query())), len(read_verdicts(StateDirectory(Path("state")))))
"""


def test_a_user_who_may_not_write_reads_it(tmp_path, need):
    need(os.geteuid() == 0, "root")
    state = copy_of_state(tmp_path / "jail/state")
    for path in (state.path.parent, state.path, *state.path.rglob("*")):
        path.chmod(0o755)
    (tmp_path / "jail/tmp").mkdir()
    (tmp_path / "jail/tmp").chmod(0o1777)
    printed = subprocess.check_output([sys.executable, "-c", READER], cwd=tmp_path, text=True)
    assert list(map(int, printed.split())) == [len(EXPECTED["incidents"]), len(EXPECTED["verdicts"])]


def test_the_store_of_a_running_released_daemon_is_left_in_its_format(state):
    name = EXPECTED["verdicts"][0][0]
    with state.owned(), closing(sqlite3.connect(state.path / "incidents.db")) as released_daemon:
        released_daemon.execute("SELECT addresses FROM incidents").fetchall()
        assert name in run("incidents", "list")
        run("incidents", "mark", name, "true")
        with pytest.raises(StoreError, match="restart the daemon"):
            IncidentStore(state.path, writable=True)
        assert format_of(released_daemon) == 1
        with released_daemon:
            released_daemon.execute("UPDATE incidents SET addresses = addresses, class = 'late' WHERE id = ?", [name])
    with IncidentStore(state.path, writable=True) as store:
        assert store.count(Query(classes=["late"])) == 1
    shutil.rmtree(state.verdicts)
    assert said(state) == [*EXPECTED["verdicts"][1:], [name, "true"]]


def test_the_daemon_delivers_what_the_released_one_owed_despite_a_damaged_verdict(state, pair, tmp_path):
    (damaged := state.verdicts / "0123456789ab.json").write_text("{")
    with closing(sqlite3.connect(state.path / "incidents.db")) as db, db:
        db.execute("UPDATE undelivered SET sink = 'webhook' WHERE sink = 'syslog'")
    with pair.server.entered():
        receiver = Receiver()
    settings = {"webhook": {"url": receiver.url}, "store": {"max_incidents": 1}}
    with receiver, Daemon(pair.server, tmp_path, **settings) as daemon:
        eventually(lambda: len(receiver.accepted) == len(EXPECTED["undelivered"]) and daemon.events("incident"))
        daemon.stop()
    assert [event["ids"]["incident_id"] for event in receiver.accepted] == EXPECTED["undelivered"]
    assert [(event["src_ip"], event["ids"]["status"]) for event in daemon.events()] == [("10.0.0.69", "closed")]
    assert damaged.exists() and f"{damaged.name} is damaged" in daemon.log
    # Retention has deleted the incidents that bound the promoted model's verdicts.
    shutil.rmtree(state.sample)
    assert silences_only_what_was_seen(model_in_use(state, Config()))


def alerts_of(model):
    config, results = load_config(CONFIG), {}
    for path in RELEASED.glob("traffic/*"):
        reports = Engine(model, config).run(CaptureFile(str(path)))
        results[path.name.partition(".")[0]] = [
            f"{each.label} {each.severity} {each.flow.src_ip} > {each.flow.dest_ip}"
            for each in reports
            if each.status == "opened"
        ]
    return results


@pytest.mark.parametrize("migrated", [False, True])
def test_the_promoted_sites_detect_and_silence_what_they_did(state, migrated):
    if migrated:
        IncidentStore(state.path, writable=True).close()
    active = model_in_use(state, Config())
    assert {"identity": active.identity, "alerts": alerts_of(active)} == EXPECTED["models"]["active"]
    roll_back(state)
    assert alerts_of(previous := model_in_use(state, Config())) == EXPECTED["models"]["previous"]["alerts"]
    assert previous.identity.startswith("default+site@")


def test_the_papers_model_detects_what_it_did():
    model = load_model(RELEASED / "paper.model")
    found, expected = alerts_of(model), EXPECTED["models"]["paper"]
    # The crowd's sources send equally much, so any of them may be the one that is named.
    (crowd,) = found.pop("crowd")
    assert re.fullmatch(r"flood 1 10\.0\.3\.\d+ > 10\.0\.0\.10", crowd)
    assert (model.identity, found | {"crowd": expected["alerts"]["crowd"]}) == (
        expected["identity"],
        expected["alerts"],
    )


def test_the_config_keeps_its_values():
    config = load_config(CONFIG)
    assert (config.host, config.syslog.facility, config.flows.separate_vlans) == ("gate", "local3", True)
    assert (config.detection.sensitivity, config.evidence.packets) == ({"scan": "high"}, 20)


def test_the_released_python_example_runs_unchanged(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("traffic.pcap").symlink_to(packaged("sample.pcap.xz"))
    exec((RELEASED / "example.txt").read_text(), {})
    assert capsys.readouterr().out.startswith("scan 192.168.1.66 ")
    assert api.load_model("mine.model").manifest.class_names == ["normal", "scan"]


def silences_what_was_seen(model):
    two_victims = guessing(), guessing(dst="10.0.0.20")
    return not incidents(*two_victims, model=model) and not incidents(crowd(CLIENTS), model=model)


def silences_only_what_was_seen(model):
    others = guessing(dst="10.0.0.15"), crowd(attacks.strangers(40))
    return silences_what_was_seen(model) and all(incidents(packets, model=model) for packets in others)


@pytest.mark.parametrize("gone", ["", "active.model", "verdicts/*", "incidents.db", "sample/*"])
def test_verdicts_are_narrowed_by_learn(state, gone):
    for path in state.path.glob(gone) if gone else ():
        path.unlink()
    run("learn", "-o", "site.model")
    assert silences_only_what_was_seen(load_model(Path("site.model")))


def test_verdicts_whose_incidents_are_gone_still_hold_and_are_named(state, caplog):
    shutil.rmtree(state.sample)
    (state.sample / "1-2.npz").mkdir(parents=True)  # Nor does a sample that cannot be read stop anything.
    (state.path / "incidents.db").unlink()
    assert silences_what_was_seen(model_in_use(state, Config()))
    assert all(name in caplog.text for name, word in EXPECTED["verdicts"] if word == "false")
