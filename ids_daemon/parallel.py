"""Running a command's independent jobs on several cores, or on a Dask cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ids_daemon.errors import UserError

_CONNECT_SECONDS = 10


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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
