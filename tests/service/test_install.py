"""`tests/tools/under_systemd.py` runs the installed service under a real systemd."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ids_daemon.config import load_config
from ids_daemon.errors import UserError
from ids_daemon.service.install import config_text, is_edited, unit_text


def test_code_in_a_home_folder_is_mounted_into_the_sandbox():
    folders = [Path("/home/al 100%/venv"), Path("/home/al 100%/venv/lib"), Path("/usr")]
    lines = unit_text(folders[0] / "bin/python", folders).splitlines()
    assert [line for line in lines if line.startswith(("ExecStart", "BindReadOnlyPaths"))] == [
        'ExecStart="/home/al 100%%/venv/bin/python" -m ids_daemon run -c /etc/ids-daemon/ids-daemon.yaml',
        'BindReadOnlyPaths="/home/al 100%%/venv"',
    ]


def test_a_path_cannot_add_lines_to_the_unit():
    with pytest.raises(UserError, match="plainer name"):
        unit_text(Path("/opt/x\nUser=root/python"), [])


def test_the_config_names_the_interfaces_and_shows_whether_it_was_edited(tmp_path):
    names = ["eth0", 'a"]#\\', "0123", "null"]
    (path := tmp_path / "config.yaml").write_text(config_text(names))
    assert load_config(path).capture.interfaces == names and not is_edited(path)
    for edit in ("# A note.\n", "not: valid: yaml"):
        path.write_text(config_text(names) + edit)
        assert is_edited(path)


def test_systemd_accepts_the_unit_and_rates_its_exposure_at_two_or_lower(tmp_path, need):
    need(shutil.which("systemd-analyze"), "systemd")
    (unit := tmp_path / "ids-daemon.service").write_text(unit_text(Path(sys.executable), [Path(sys.prefix)]))
    for arguments in (["verify", "--man=no"], ["security", "--offline=yes", "--threshold=20"]):
        done = subprocess.run(["systemd-analyze", *arguments, unit], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
