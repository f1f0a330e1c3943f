"""The `ids-daemon` command: its subcommands, and how they fail."""

import atexit
import gc
import importlib
import logging
import os
import sys

import click

from ids_daemon.errors import UserError
from ids_daemon.text import printable

COMMANDS = (
    "replay",
    "run",
    "check",
    "install-service",
    "incidents",
    "flows",
    "simulate",
    "train",
    "evaluate",
    "benchmark",
    "learn",
    "model",
)
_TRAINING = ("train", "evaluate", "benchmark")


class _Commands(click.Group):
    """Finds the command NAME as `command` in `cli/NAME.py`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name not in _TRAINING:  # Idle BLAS threads spin for a while after NumPy is imported.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        return importlib.import_module(f"ids_daemon.cli.{cmd_name.replace('-', '_')}").command


class _OneLine(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # A progress bar replaces it, to keep lines above itself.
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return f"ids-daemon: {level}{printable(record.getMessage())}"


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: ids-daemon replay traffic.pcap",
)
@click.version_option(package_name="ids-daemon")
def cli() -> None:
    """Detect scans, floods, slow denial of service and password guessing in network traffic."""


def main() -> None:
    # Imports make many objects and no garbage: collecting among them is a fifth of the start-up time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("ids_daemon")
    log.handlers = [_OneLine()]
    log.setLevel(logging.INFO)
    try:
        cli(prog_name="ids-daemon", color=False if os.environ.get("NO_COLOR") else None)
    except UserError as error:
        log.error("%s", error)
        sys.exit(1)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        log.error("%s%s", place, error.strerror or error)
        sys.exit(1)
