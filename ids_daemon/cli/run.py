"""`ids-daemon run`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ids_daemon.errors import UserError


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


def daemon_options(command: Callable[..., None]) -> Callable[..., None]:
    """The fields of `service.options.Options`."""
    for option in reversed(
        [
            click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="A config file."),
            interface_option,
            click.option("--model", metavar="M", help="A model file or a shipped name."),
            click.option("--eve", metavar="FILE", help="Append the events here; - is standard output."),
            click.option(
                "--metrics",
                metavar="HOST:PORT",
                callback=_check_address,
                help="Where /metrics and /healthz are served.  [default: 127.0.0.1:9477]",
            ),
            click.option("--state-dir", metavar="DIR", help="Where incidents and their evidence are kept."),
        ]
    ):
        command = option(command)
    return command


@click.command(epilog="Example: sudo ids-daemon run -i eth0")
@daemon_options
def command(**given: Any) -> None:
    """Watch interfaces and report incidents until stopped. SIGHUP reloads the config and model."""
    from ids_daemon.daemon.signals import Signals

    signals = Signals()
    _require_executable_memory()

    from ids_daemon.daemon.daemon import run_daemon
    from ids_daemon.daemon.options import Options

    run_daemon(Options(**given), signals)


def _require_executable_memory() -> None:
    """Importing numba would fail too, but without naming the setting."""
    import mmap

    try:
        mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except PermissionError as error:
        remedy = "remove MemoryDenyWriteExecute from the unit, or allow SELinux's execmem"
        raise UserError(f"the compiler is denied executable memory; {remedy}") from error
