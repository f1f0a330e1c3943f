"""Options that several commands share, so that they agree."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ids_daemon.config import Config
    from ids_daemon.store.state import StateDirectory

Command = Callable[..., None]

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def state_options(command: Command) -> Command:
    """The arguments of `state_of`."""
    config = click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="The daemon's config.")
    return config(click.option("--state-dir", metavar="DIR", help="[default: the daemon's]")(command))


def state_of(config_path: Path | None, state_dir: str | None) -> tuple["Config", "StateDirectory"]:
    """With neither option, those of the installed service."""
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


separate_option = click.option(
    "--separate", is_flag=True, help="Start afresh with each file, even if it continues the one before."
)
continuous_option = click.option(
    "--continuous", is_flag=True, help="Treat all the files as one capture, even if they do not continue each other."
)


def require_one_grouping(continuous: bool, separate: bool) -> None:
    if continuous and separate:
        raise click.UsageError("--continuous and --separate contradict each other; give one")


def job_options(command: Command) -> Command:
    """The arguments of `spread`."""
    jobs = click.option("--jobs", type=click.IntRange(1, 256), metavar="N", help="How many jobs to run at once.")
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
    return jobs(scheduler(command))
