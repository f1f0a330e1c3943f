"""What all commands have in common: help, options and errors."""

import os
import resource
import shlex
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from ids_daemon.cli.main import COMMANDS
from ids_daemon.cli.main import cli as root


def commands_under(command, words=()):
    yield words, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands_under(command.get_command(context, name), (*words, name))


EVERY_COMMAND = dict(commands_under(root))


@pytest.mark.parametrize("words", EVERY_COMMAND, ids=" ".join)
def test_help_fits_80_columns_and_has_an_example_that_parses(words):
    shown = CliRunner().invoke(root, [*words, "--help"], prog_name="ids-daemon", env={"COLUMNS": "80"}).stdout
    assert max(map(len, shown.splitlines())) <= 80
    example = shlex.split(shown.partition("Example:")[2].partition("ids-daemon")[2])
    named = max((path for path in EVERY_COMMAND if tuple(example[: len(path)]) == path), key=len)
    assert named and named[: len(words)] == words
    EVERY_COMMAND[named].make_context("example", example[len(named) :])


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in CliRunner().invoke(root, ["--help"], env={"COLUMNS": "80"}).stdout.partition("Commands:")[2]


def test_an_option_is_spelled_alike_everywhere():
    spellings = {}
    for command in EVERY_COMMAND.values():
        for option in command.params:
            for name in option.opts:
                assert spellings.setdefault(name, option.opts) == option.opts


@pytest.mark.parametrize(
    "line",
    [
        "replay missing",
        "flows missing -o out",
        "train missing -o out",
        "evaluate missing table",
        "benchmark missing",
        "learn missing -o out",
        "run -c missing",
        "incidents list --state-dir missing",
        "model show missing",
    ],
)
def test_a_missing_input_is_one_line_that_names_it(cli, tmp_path, line):
    done = cli(*line.split(), status=1, cwd=tmp_path)
    (message,) = done.stderr.splitlines()
    assert message.startswith("ids-daemon: error: ") and "missing" in message
    assert not done.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_wrong_usage_exits_2_and_points_to_the_help(name):
    done = CliRunner().invoke(root, [name, "--nonsense"])
    assert (done.exit_code, done.stdout) == (2, "") and "for help" in done.stderr


@pytest.mark.parametrize(
    "line",
    ["check --seconds nan", "learn -o out --budget nan", "incidents report -o - --until 9999-12-31T23:00-12:00"],
)
def test_a_value_that_is_no_number_or_beyond_the_calendar_is_wrong_usage(line):
    done = CliRunner().invoke(root, line.split())
    assert done.exit_code == 2 and "Invalid value" in done.stderr


def test_two_outputs_may_not_be_one_file(cli):
    assert "same output" in cli("evaluate", "default", "table", "--json", "x", "--report", "./x", status=2).stderr


def test_version(cli):
    assert version("ids-daemon") in cli("--version").stdout


@pytest.mark.parametrize(
    ("typed", "offered"), [("re", "replay"), ("model pro", "promote"), ("flows --f", "--features")]
)
def test_bash_completion(cli, typed, offered):
    asked = {"COMP_WORDS": f"ids-daemon {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env=os.environ | asked | {"_IDS_DAEMON_COMPLETE": "bash_complete"}).stdout == f"plain,{offered}\n"


def failing_with(error):
    """`model show`, with this error in its work."""
    program = f"from ids_daemon.cli.main import main\nfrom ids_daemon.files import zstd\ndef fail(*_): raise {error}\n"
    program += "zstd.get_frame_info = fail\nmain()"
    return subprocess.run([sys.executable, "-c", program, "model", "show", "default"], capture_output=True, text=True)


@pytest.mark.parametrize(
    "error",
    [
        "MemoryError",
        'RuntimeError("can\'t start new thread")',
        "ImportError('libm.so: failed to map segment from shared object')",
        "zstd.ZstdError('decompression error: Allocation error : not enough memory')",
    ],
)
def test_running_out_of_memory_is_one_line_that_blames_no_input(error):
    done = failing_with(error)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and message.startswith("ids-daemon: error: out of memory;")


def test_a_table_too_large_for_the_memory_limit(cli, tmp_path):
    (tmp_path / "large.yaml").write_text("flows: {capacity: 50000000}")
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (4 << 30, 4 << 30))
    assert (
        "out of memory" in cli("replay", "--sample", "-c", tmp_path / "large.yaml", status=1, preexec_fn=limit).stderr
    )


def test_an_end_of_file_in_our_own_work_is_not_called_an_abort():
    done = failing_with("EOFError")
    assert done.returncode == 1 and "EOFError" in done.stderr and "Aborted" not in done.stderr
