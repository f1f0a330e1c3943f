"""How commands behave on a terminal and in a pipe."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import click
import pytest

from tests.rig import PATIENCE, eventually

PROGRAM = [sys.executable, "-m", "ids_daemon"]
COLOUR = re.compile(r"\x1b\[(\d+;)*(3\d|9\d)(;\d+)*m")


def on_terminal(*arguments, **variables):
    """All that a command writes to a terminal of 80 columns."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": ""} | variables
    shown = b""
    with subprocess.Popen([*PROGRAM, *arguments], stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):  # noqa: PTH123
            while piece := screen.read(4096):
                shown += piece
    assert process.returncode == 0, shown
    return shown.decode()


def test_colour_is_for_terminals_unless_refused(cli):
    assert COLOUR.search(on_terminal("replay", "--sample").partition("START")[2])
    assert not COLOUR.search(on_terminal("replay", "--sample", NO_COLOR="1"))
    assert "\x1b" not in cli("replay", "--sample").stdout


def test_stored_incidents_fit_80_columns_and_lose_nothing(cli, tmp_path):
    cli("replay", "--sample", "--state-dir", tmp_path)
    listing = ("incidents", "list", "--state-dir", tmp_path)
    narrow, wide = click.unstyle(on_terminal(*listing)), cli(*listing, env=os.environ | {"COLUMNS": "200"}).stdout
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, wide.splitlines()))
    assert all(word in narrow for word in wide.partition("\n")[2].split())


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("replay {capture}", "Reading"),
        ("flows {capture} -o {out}", "Reading"),
        ("learn -o {out}" + " {capture}" * 8, "Learning"),  # One copy has too few flows.
        ("train {table} -o {out}", "Training"),
        ("evaluate nsl-kdd {table}", "Scoring"),
    ],
)
def test_long_work_shows_progress_on_a_terminal_only(cli, office_capture, kdd_table, tmp_path, line, label):
    arguments = [word.format(capture=office_capture, table=kdd_table, out=tmp_path / "out") for word in line.split()]
    assert label in on_terminal(*arguments)
    assert all(logged.startswith("ids-daemon: ") for logged in cli(*arguments).stderr.splitlines())


@pytest.mark.parametrize("line", ["replay {capture}", "replay {capture} --eve -", "flows {capture} -o -", "model list"])
def test_a_closed_pipe_ends_the_command_quietly(office_capture, line):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [word.format(capture=office_capture) for word in line.split()]
    done = subprocess.run([*PROGRAM, *arguments], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1 and not re.search("error|Traceback|pipe", done.stderr, re.IGNORECASE)


def has_a_file_open_in(folder, pid):
    with suppress(FileNotFoundError):
        return any(link.readlink().parent == folder for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, -15), (signal.SIGKILL, -9)])
def test_a_signal_leaves_the_old_output_alone_and_no_traceback(tmp_path, number, status):
    (output := tmp_path / "flows.csv").write_text("old")
    with subprocess.Popen(
        [*PROGRAM, "flows", "-", "-o", output],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
    ) as process:
        eventually(lambda: has_a_file_open_in(tmp_path, process.pid))
        process.send_signal(number)
        assert process.wait(PATIENCE) == status and b"Traceback" not in process.stderr.read()
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"
