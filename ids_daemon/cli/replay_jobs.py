"""Replaying captures that have nothing to do with each other, several at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from ids_daemon.cli.captures import Captures
from ids_daemon.config import Config
from ids_daemon.detect.incident import Incident
from ids_daemon.engine import Engine
from ids_daemon.model.file import Model

_SHARES_PER_JOB = 4
_MOST_BYTES_PER_SHARE = 4 << 30
_BYTES_PER_FILE = 1 << 20  # What opening a capture and starting afresh costs.


class Share(NamedTuple):
    incidents: list[tuple[str, list[Incident]]]
    """By capture."""
    counters: Counter[str]
    skipped: Counter[str]
    warnings: list[str]
    damage: list[str]


def replay_shares(captures: Captures, model: Model, config: Config) -> Iterator[Share]:
    """In the order of the captures. The kernels release the GIL, so on one machine the jobs are threads."""
    sizes = np.array([captures.size_of(name) + _BYTES_PER_FILE for name in captures.names])
    each = min(sizes.sum() / (_SHARES_PER_JOB * effective_n_jobs(None)), _MOST_BYTES_PER_SHARE)
    numbers = (np.cumsum(sizes) - sizes / 2) // each
    shares = [
        [name for _, name in run] for _, run in groupby(zip(numbers, captures.names, strict=True), lambda one: one[0])
    ]
    jobs = (delayed(_replay_share)(names, Path.cwd(), model, config) for names in shares)
    done = Parallel(effective_n_jobs(None), prefer="threads", return_as="generator", batch_size=1)(jobs)
    for names, share in zip(shares, done, strict=True):
        captures.count_as_read(names, share.warnings, share.damage)
        yield share


def _replay_share(names: Sequence[str], folder: Path, model: Model, config: Config) -> Share:
    """A worker of a cluster has its own working directory."""
    paths = names if Path.cwd() == folder else [str(folder / name) for name in names]
    warnings: list[str] = []
    captures, engine = Captures(paths, warnings.append, read_ahead=False), Engine(model, config.flows, config.detection)
    incidents = [(name, list(engine.run(captures.read(path)))) for name, path in zip(names, paths, strict=True)]
    return Share(incidents, engine.meter.counters(), engine.meter.skipped(), warnings, captures.damage)
