"""What the package declares, and what each command loads."""

import os
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from ids_daemon.store.incidents import IncidentStore
from tests.rig import CLIENT, Daemon
from tests.samples import notice

PROJECT = Path(__file__).parents[1]
TRACED = {"PYTHONPROFILEIMPORTTIME": "1"}
HEAVY = {"distributed", "joblib", "matplotlib", "pandas", "polars", "pyshark", "skfuzzy", "sklearn"}
LINUX_ONLY = {f"ids_daemon.{name}" for name in ("sources.live", "sources.ring", "daemon.daemon")}


def imported(log):
    return set(re.findall(r"^import time:.*\| +(\S+)$", log, re.MULTILINE))


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = {line.partition(">=")[0] for line in project["dependencies"] + extras["cluster"] + extras["inspect"]}
    source = "\n".join(path.read_text() for path in PROJECT.glob("ids_daemon/**/*.py"))
    modules = set(re.findall(r"^ *(?:import|from(?= \S+ import)) (\w+)", source, re.MULTILINE))
    owners = packages_distributions() | {"backports": ["backports.zstd"]}
    foreign = modules - sys.stdlib_module_names - {"ids_daemon", "compression", "mealpy"}
    assert {owners[module][0].lower().replace("_", "-") for module in foreign} == declared


def test_help_loads_no_numerical_library(cli):
    modules = imported(cli("--help", env=os.environ | TRACED).stderr)
    assert "ids_daemon.cli.options" in modules and not modules & {"numpy", "numba", "rich", *HEAVY}


def test_stored_incidents_are_shown_without_the_compiler(cli, tmp_path):
    with IncidentStore(tmp_path, writable=True) as store:
        store.write([notice()])
    for line in ("list", "list --json", "show 0", "report -o -"):
        done = cli("incidents", *line.split(), "--state-dir", tmp_path, env=os.environ | TRACED)
        assert "192.0.2.1" in done.stdout and "sqlite3" in imported(done.stderr)
        assert not imported(done.stderr) & {"numba", *HEAVY}


def test_the_daemon_loads_no_heavy_library(pair, tmp_path):
    daemon = Daemon(pair.server, tmp_path)
    daemon.program = ("-X", "importtime", *daemon.program)
    with daemon:
        pair.scan()
        daemon.alert_for(CLIENT)
        assert daemon.reload()
        daemon.stop()
    assert imported(daemon.log) >= LINUX_ONLY and not imported(daemon.log) & HEAVY


@pytest.mark.parametrize("line", ["replay --sample --report page --state-dir state", "train table -o model"])
def test_replay_and_training_load_nothing_that_is_linux_only(cli, kdd_table, tmp_path, line):
    (tmp_path / "table").symlink_to(kdd_table)
    modules = imported(cli(*line.split(), cwd=tmp_path, env=os.environ | TRACED).stderr)
    assert "ids_daemon.model.file" in modules and not modules & LINUX_ONLY
