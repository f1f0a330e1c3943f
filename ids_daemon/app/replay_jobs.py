"""Replaying captures that have nothing to do with each other, several at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from ids_daemon.config import Config
from ids_daemon.engine import Engine
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model
from ids_daemon.sources.captures import Captures, size_of
from ids_daemon.sources.rotation import Series

_SHARES_PER_JOB = 4
_MOST_BYTES_PER_SHARE = 4 << 30
_BYTES_PER_FILE = 1 << 20  # What opening a capture and starting afresh costs.


class Share(NamedTuple):
    incidents: list[tuple[str, Incident]]
    """Each with the name of its capture."""
    counters: Counter[str]
    skipped: Counter[str]
    warnings: list[str]
    damage: list[str]


def replay_shares(captures: Captures, model: Model, config: Config) -> Iterator[Share]:
    """In the order of the captures. The kernels release the GIL, so on one machine the jobs are threads."""
    sizes = np.array([size_of([series]) + _BYTES_PER_FILE for series in captures.series])
    each = min(sizes.sum() / (_SHARES_PER_JOB * effective_n_jobs(None)), _MOST_BYTES_PER_SHARE)
    numbered = zip((np.cumsum(sizes) - sizes / 2) // each, captures.series, strict=True)
    shares = [[series for _, series in run] for _, run in groupby(numbered, lambda one: one[0])]
    jobs = (delayed(_replay_share)(share, Path.cwd(), model, config) for share in shares)
    done = Parallel(effective_n_jobs(None), prefer="threads", return_as="generator", batch_size=1)(jobs)
    for series, share in zip(shares, done, strict=True):
        captures.count_as_read(series, share.warnings, share.damage)
        yield share


def _replay_share(share: Sequence[Series], folder: Path, model: Model, config: Config) -> Share:
    if Path.cwd() != folder:  # A worker of a cluster has its own working directory.
        share = [s._replace(parts=[part._replace(path=str(folder / part.path)) for part in s.parts]) for s in share]
    warnings: list[str] = []
    engine, captures = Engine(model, config), Captures(share, False, warnings.append, False)
    captures.new_decoder = engine.new_decoder
    incidents = [(capture.name_at(found.last), found) for capture in captures for found in engine.run(capture)]
    return Share(incidents, engine.counters(), engine.meter.skipped(), warnings, captures.damage)
