"""Running a command's independent jobs on several cores, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from ids_daemon.cli.options import Command
from ids_daemon.errors import UserError

_CONNECT_SECONDS = 10


def job_options(command: Command) -> Command:
    """The arguments of `spread`."""
    jobs = click.option("--jobs", type=click.IntRange(1, 256), metavar="N", help="How many jobs to run at once.")
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
    return jobs(scheduler(command))


@contextmanager
def spread(jobs: int, scheduler: str | None) -> Iterator[None]:
    """Where joblib runs jobs meanwhile. -1 stands for every core; a cluster always uses every worker."""
    from joblib import parallel_config

    if not scheduler:
        with parallel_config(n_jobs=jobs):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError("--scheduler needs Dask; install ids-daemon with its `cluster` extra") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot reach a Dask scheduler at {scheduler}; give one such as tcp://HOST:8786") from error
    # Arguments travel with their task: a worker that dies then takes nothing with it that cannot be sent again.
    with client, parallel_config(backend="dask", n_jobs=-1):
        yield
