"""What several commands share, so that they agree: options, and ways to fail."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ids_daemon.app.times import past_time
from ids_daemon.errors import UsageError, UserError
from ids_daemon.text import printable

if TYPE_CHECKING:
    from ids_daemon.config import Config
    from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

Command = Callable[..., None]
Option = Callable[[Command], Command]


class NumberRange(click.FloatRange):
    """click's own lets `nan` through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number", param, ctx)
        return number


def stacked(*options: Option) -> Option:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def config_option(help_text: str) -> Option:
    return click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help=help_text)


def json_option(help_text: str = "Print JSON.") -> Option:
    return click.option("--json", "as_json", is_flag=True, help=help_text)


def limit_option(default: int) -> Option:
    limits = click.IntRange(0, 2**62)
    return click.option(
        "--limit", type=limits, default=default, show_default=True, metavar="N", help="At most N; 0 is all."
    )


since_option = click.option(
    "--since", type=past_time, metavar="TIME", help="Such as 12h, 7d or 2026-03-01T14:00 (UTC)."
)
separate_option = click.option(
    "--separate", is_flag=True, help="Start afresh with each file, even if it continues the one before."
)
continuous_option = click.option(
    "--continuous", is_flag=True, help="Treat all the files as one capture, even if they do not continue each other."
)
state_options = stacked(
    config_option("The daemon's config."), click.option("--state-dir", metavar="DIR", help="[default: the daemon's]")
)
job_options = stacked(
    click.option("--jobs", type=click.IntRange(1, 256), metavar="N", help="How many jobs to run at once."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster."),
)


def state_of(config_path: Path | None, state_dir: str | None) -> tuple["Config", "StateDirectory"]:
    """The config and directory that `state_options` name. With neither option, those of the installed service."""
    from ids_daemon.config import installed_config, load_config
    from ids_daemon.files import expanded
    from ids_daemon.store.state import StateDirectory

    config = load_config(config_path or (None if state_dir else installed_config()))
    return config, StateDirectory(expanded(state_dir)) if state_dir else StateDirectory.of(config)


def require_distinct(outputs: dict[str, str | None]) -> None:
    """Refuse two options that name one output."""
    owners: dict[str | Path, str] = {}
    for option, name in outputs.items():
        if name and name != os.devnull:
            owner = owners.setdefault(name if name == "-" else Path(name).absolute(), option)
            if owner != option:
                raise click.UsageError(f"{owner} and {option} name the same output; give each its own")


def print_json(value: Any) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def require_one_grouping(continuous: bool, separate: bool) -> None:
    if continuous and separate:
        raise click.UsageError("--continuous and --separate contradict each other; give one")


@contextmanager
def usage_errors() -> Iterator[None]:
    """Show a request that `app/` refuses as click shows wrong usage: with status 2 and a pointer to --help."""
    try:
        yield
    except UsageError as error:
        raise click.UsageError(printable(str(error))) from error


def fail_with(errors: Sequence[str]) -> None:
    """If there are any, give each its line and exit with status 1."""
    for message in errors[:-1]:
        log.error("%s", message)
    if errors:
        raise UserError(errors[-1])
