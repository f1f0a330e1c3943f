"""Running one job: train once, then measure on each of its splits."""

import time
from typing import Any

import numpy as np

from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.reducers import capped_sample
from ids_daemon.methods.sampling import distinct_rows
from ids_daemon.model.classes import NORMAL
from ids_daemon.training.benchmark.measures import measure
from ids_daemon.training.benchmark.plan import Job
from ids_daemon.training.benchmark.protocols import Split, name_of
from ids_daemon.training.benchmark.traces import convergence_curves, training_figures
from ids_daemon.training.fitting import fit_method

_warmed_up: set[tuple[str, str]] = set()


def run_job(job: Job, data: Dataset, drawings: bool) -> list[dict[str, Any]]:
    """One run for each split."""
    training = _rows(data, job.splits[0].training_rows)
    training = training.with_columns(job.variant.columns or job.splits[0].columns or data.names)
    _warm_up(job, training)
    start = time.process_time()
    estimator, model = fit_method(training, job.method, job.settings, job.seed)
    trained: dict[str, Any] = {"training_seconds": time.process_time() - start, "training_rows": len(training)}
    trained |= {"settings": model.manifest.settings, **training_figures(estimator)}
    if drawings:
        trained["curves"] = convergence_curves(estimator)
    runs = []
    for split in job.splits:
        run = measure(model, _rows(split.test or data, split.test_rows), drawings) | trained
        run |= {"method": job.method, "variant": job.variant.name, "protocol": split.name, "seed": job.seed}
        if split.test:
            run |= {"test_file": name_of(split.test), **_detection_by_novelty(run, training)}
        else:
            run["test_rows_in_training"] = _copied_share(data, split)
        runs.append(run)
    return runs


def _rows(dataset: Dataset, mask: np.ndarray | None) -> Dataset:
    return dataset if mask is None else dataset.take(mask)


def _warm_up(job: Job, training: Dataset) -> None:
    """Keep imports and compilation out of the training time."""
    if (job.method, job.variant.name) not in _warmed_up:
        _warmed_up.add((job.method, job.variant.name))
        few = capped_sample(training.labels.astype(str), 100, np.random.RandomState(0))
        fit_method(training.take(few), job.method, job.settings)


def _detection_by_novelty(run: dict[str, Any], training: Dataset) -> dict[str, float]:
    """Detection rates for the kinds of attack that training had, and for those that it lacked."""
    known = set() if training.kinds is None else set(training.kinds.tolist())
    figures = {}
    for name, was_known in (("known_attacks", True), ("new_attacks", False)):
        kinds = [one for kind, one in run.get("kinds", {}).items() if kind != NORMAL and (kind in known) == was_known]
        if rows := sum(one["rows"] for one in kinds):
            figures[f"{name}_detected"] = sum(one["rows"] * one["flagged"] for one in kinds) / rows
            figures[f"{name}_share"] = rows / run["rows"]
    return figures


def _copied_share(data: Dataset, split: Split) -> float:
    """The share of the test rows that equal a training row."""
    _, places, _ = distinct_rows(data.rows, np.zeros(len(data)), np.ones(len(data)))
    return float(np.isin(places[split.test_rows], places[split.training_rows]).mean())
