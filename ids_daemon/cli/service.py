"""The commands around the daemon: `run`, `check` and `install-service`."""

import os
from typing import Any

import click

from ids_daemon.cli.options import NumberRange, config_option, stacked
from ids_daemon.errors import UserError
from ids_daemon.text import counted, printable

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def _check_interfaces(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    from ids_daemon.config import CaptureSettings

    try:
        CaptureSettings(interfaces=list(names))
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    return names


def _check_address(context: click.Context, option: click.Parameter, address: str | None) -> str | None:
    from ids_daemon.config import host_and_port

    try:
        if address is not None:
            host_and_port(address)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    return address


interface_option = click.option(
    "-i",
    "--interface",
    "interfaces",
    metavar="IFACE",
    multiple=True,
    callback=_check_interfaces,
    help="May be repeated, or be `any`.  [default: that of the default route]",
)

netflow_option = click.option(
    "--netflow",
    metavar="HOST:PORT",
    callback=_check_address,
    help="Collect NetFlow and IPFIX on this UDP address, instead of capturing packets.",
)

follow_option = click.option(
    "--follow",
    metavar="PATH",
    multiple=True,
    help="Follow this flow log, folder or quoted glob, instead of capturing packets. May be repeated.",
)


def _require_one_input(given: dict[str, Any]) -> None:
    from ids_daemon.config import ONE_INPUT

    if given["interfaces"] and (given["netflow"] or given["follow"]):
        raise click.UsageError(f"{ONE_INPUT}; give one of -i, --netflow and --follow")
    if given["netflow"] and given["follow"]:
        raise click.UsageError("--netflow and --follow would report the same flows twice; run a daemon for each")
    if {"", "-"} & set(given["follow"]):
        raise click.UsageError("--follow takes a file, a folder or a glob; give standard input to `replay -`")


# The fields of the daemon's `Options`.
daemon_options = stacked(
    config_option("A config file."),
    interface_option,
    netflow_option,
    follow_option,
    click.option("--model", metavar="M", help="A model file or a shipped name."),
    click.option("--eve", metavar="FILE", help="Append the events here; - is standard output."),
    click.option(
        "--metrics",
        metavar="HOST:PORT",
        callback=_check_address,
        help="Where /metrics and /healthz are served.  [default: 127.0.0.1:9477]",
    ),
    click.option("--state-dir", metavar="DIR", help="Where incidents and their evidence are kept."),
)


@click.command(epilog="Example: sudo ids-daemon run -i eth0")
@daemon_options
def run(**given: Any) -> None:
    """Watch interfaces or flow records, and report incidents. SIGHUP reloads the config and model."""
    from ids_daemon.daemon.supervisor import Signals

    signals = Signals()
    _require_one_input(given)
    _require_executable_memory()

    from ids_daemon.daemon.daemon import run_daemon
    from ids_daemon.daemon.prepare import Options

    run_daemon(Options(**given), signals)


def _require_executable_memory() -> None:
    """Importing numba would fail too, but without naming the setting."""
    import mmap

    try:
        mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except PermissionError as error:
        remedy = "remove MemoryDenyWriteExecute from the unit, or allow SELinux's execmem"
        raise UserError(f"the compiler is denied executable memory; {remedy}") from error


@click.command(short_help="Test the daemon's setup, and say how to fix it.", epilog="Example: sudo ids-daemon check")
@daemon_options
@click.option(
    "--seconds",
    type=NumberRange(0, 3_600),
    default=5,
    show_default=True,
    metavar="N",
    help="How long to watch the traffic for the faults of a mirror port or an exporter; 0 skips that.",
)
def check(seconds: float, **given: Any) -> None:
    """Test the config, model, interfaces, privileges and sinks, and say how to fix what is wrong.

    Without -c it tests the installed service's config, if there is one. It sends no alert.
    """
    _require_one_input(given)
    from ids_daemon.config import INSTALLED_CONFIG, installed_config
    from ids_daemon.daemon.checkup import checkup
    from ids_daemon.daemon.prepare import Options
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


@click.command("install-service", epilog="Example: sudo ids-daemon install-service -i eth0")
@interface_option
@netflow_option
@follow_option
@click.option("--console", is_flag=True, help="Also install the web console, as a service of its own.")
@click.option("--uninstall", is_flag=True, help="Remove the service and its console. Incidents and logs are kept.")
def install_service(uninstall: bool, **given: Any) -> None:
    """Install and start the systemd service.

    Run it again after an upgrade; that renews the config, unless you edited it.
    """
    if uninstall and any(given.values()):
        raise click.UsageError("--uninstall takes no other option")
    _require_one_input(given)
    from ids_daemon.daemon import install

    if uninstall:
        install.uninstall()
    else:
        install.install(**given)
