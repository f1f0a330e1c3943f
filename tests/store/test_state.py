"""Who may change what in a state directory."""

import json
import os
import pwd
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from ids_daemon.config import Config
from ids_daemon.decode.flow_records import Records
from ids_daemon.errors import UserError
from ids_daemon.files import whole_output
from ids_daemon.sources.logs.positions import Positions
from ids_daemon.store.log_positions import save_positions
from ids_daemon.store.state import StateDirectory
from tests import attacks
from tests.rig import CLIENT, Daemon
from tests.traffic import pcap

OWNER = 12_345


@pytest.fixture
def replay(cli, tmp_path):
    def run(state, source=attacks.ATTACKER, *options):
        (tmp_path / "scan.pcap").write_bytes(pcap(attacks.scan(src=source)))
        cli("replay", tmp_path / "scan.pcap", "--state-dir", state, *options)
        return [
            json.loads(line) for line in cli("incidents", "list", "--json", "--state-dir", state).stdout.splitlines()
        ]

    return run


@pytest.fixture
def state(need, tmp_path):
    need(os.geteuid() == 0, "root")
    (folder := tmp_path / "state").mkdir(0o750)
    os.chown(folder, OWNER, OWNER)
    return folder


def not_the_owners(folder):
    return [
        path.name for path in (folder, *folder.rglob("*")) if (path.lstat().st_uid, path.lstat().st_gid) != (OWNER,) * 2
    ]


@pytest.mark.parametrize("limits", ["", "store: {max_incidents: 1}", "evidence: {budget_mb: 0.001}"])
def test_a_replay_deletes_nothing(replay, tmp_path, limits):
    replay(tmp_path / "case")
    with closing(sqlite3.connect(tmp_path / "case/incidents.db")) as store, store:
        store.execute("UPDATE incidents SET written = written - ?", [0 if limits else 91 * 86_400])
    (tmp_path / "limits.yaml").write_text(limits)
    stored = replay(tmp_path / "case", "10.0.0.67", "-c", tmp_path / "limits.yaml")
    assert ["evidence" in event["ids"] for event in stored] == [True, True]


def test_roots_commands_leave_only_the_owners_files(state, replay, cli, tmp_path):
    (event,) = replay(state)
    assert not not_the_owners(state)
    for words in (
        ["incidents", "mark", event["ids"]["incident_id"], "false"],
        ["learn", "-o", tmp_path / "site.model"],
        ["model", "promote", "--force", tmp_path / "site.model"],
    ):
        cli(*words, "--state-dir", state)
    assert not not_the_owners(state)


def test_the_positions_in_followed_logs_are_the_owners_and_private(state):
    save_positions(StateDirectory(state), Positions(), Records())
    assert not not_the_owners(state) and stat.S_IMODE((state / "log-positions.npz").stat().st_mode) == 0o640


def test_a_new_directory_belongs_to_the_owner_of_its_parent(state, replay):
    assert replay(state / "cases/monday") and not not_the_owners(state)


def test_a_daemon_that_root_runs_leaves_only_the_owners_files(state, pair, tmp_path):
    (leftover := state / ".0123456789abcdef.part").touch()
    with Daemon(pair.server, tmp_path) as daemon:
        pair.scan()
        daemon.alert_for(CLIENT)
        assert not not_the_owners(state)
        daemon.stop()
    assert list(state.glob("sample/*")) and list(state.glob("evidence/*"))
    assert not not_the_owners(state) and not leftover.exists()


def test_what_root_left_earlier_is_handed_over_but_nothing_that_a_link_names(state, replay, tmp_path):
    os.chown(state, 0, 0)
    replay(state)
    os.chown(state, OWNER, OWNER)
    (precious := tmp_path / "precious").touch()
    (state / "eve.json").symlink_to(precious)
    (state / "evidence/hard.pcap").hardlink_to(precious)
    assert len(replay(state, "10.0.0.67")) == 2
    assert (sorted(not_the_owners(state)), precious.stat().st_uid) == (["eve.json", "hard.pcap"], 0)


def test_other_threads_stay_root_meanwhile(state, tmp_path):
    began = threading.Event()
    other = threading.Thread(target=lambda: began.wait() and (tmp_path / "roots").touch())
    other.start()
    with StateDirectory(state).as_owner():
        began.set()
        other.join()
        with pytest.raises(PermissionError):
            (tmp_path / "denied").touch()
    (tmp_path / "afterwards").touch()
    assert [(tmp_path / name).stat().st_uid for name in ("roots", "afterwards")] == [0, 0]


@pytest.mark.parametrize("nameless_files", [True, False])
def test_a_replaced_output_keeps_its_owner_and_mode(state, monkeypatch, nameless_files):
    if not nameless_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # What a kernel without it makes of the flag.
    (output := state / "eve.json").touch(0o600)
    os.chown(output, OWNER, OWNER)
    with whole_output(output) as stream:
        stream.write(b"new")
    assert (output.read_text(), stat.S_IMODE(output.stat().st_mode)) == ("new", 0o600)
    assert list(state.iterdir()) == [output] and not not_the_owners(state)


def test_a_user_with_no_home_gets_a_directory_or_a_clear_error(monkeypatch):
    for name in ("HOME", "XDG_STATE_HOME", "STATE_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", Mock(side_effect=KeyError))
    monkeypatch.setattr(os, "geteuid", lambda: OWNER)
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert StateDirectory.of(Config()).path == Path("/var/lib/ids-daemon")
    with pytest.raises(UserError, match="home folder"):
        StateDirectory.of(Config(state_dir="~/state"))
