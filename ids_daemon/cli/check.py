"""`ids-daemon check`."""

import os
from typing import Any

import click

from ids_daemon.cli.run import daemon_options
from ids_daemon.errors import UserError
from ids_daemon.text import counted, printable

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command(short_help="Test the daemon's setup, and say how to fix it.", epilog="Example: sudo ids-daemon check")
@daemon_options
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3_600),
    default=5,
    show_default=True,
    metavar="N",
    help="How long to watch the traffic for a mirror port's faults; 0 skips that.",
)
def command(seconds: float, **given: Any) -> None:
    """Test the config, model, interfaces, privileges and sinks, and say how to fix what is wrong.

    Without -c it tests the installed service's config, if there is one. It sends no alert.
    """
    from ids_daemon.config import INSTALLED_CONFIG, installed_config
    from ids_daemon.daemon.checkup import checkup
    from ids_daemon.daemon.options import Options
    from ids_daemon.store.state import SERVICE_LOGS

    given["config_path"], errors = given["config_path"] or installed_config(), 0
    if given["config_path"] == INSTALLED_CONFIG and SERVICE_LOGS.is_dir():
        os.environ.setdefault("LOGS_DIRECTORY", str(SERVICE_LOGS))  # As systemd tells the service.
    for result in checkup(Options(**given), seconds):
        level = click.style(f"{result.level:8}", _COLOURS[result.level])
        click.echo(f"{level}{result.subject:11} {printable(result.text)}")
        errors += result.level == "error"
    if errors:
        raise UserError(f"{counted(errors, 'check')} failed; the lines marked `error` say what to do")
