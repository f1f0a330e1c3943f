"""Running a benchmark: train each job once, measure it on its splits, and average over folds and seeds."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

import msgspec
import numpy as np
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.metrics import auc, roc_curve
from threadpoolctl import threadpool_limits

from ids_daemon.methods.clusterers import CentroidSearch, FuzzyCMeans
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.experts import BipolarNetwork
from ids_daemon.methods.reducers import PearsonReducer, capped_rows
from ids_daemon.methods.sampling import distinct_rows
from ids_daemon.methods.selectors import BatCfsSelector
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import NORMAL
from ids_daemon.model.transform import Transform
from ids_daemon.training.benchmark.figures import FIGURES
from ids_daemon.training.benchmark.plan import CLAIMS, Job, Request, Split, name_of, plan_jobs
from ids_daemon.training.evaluation import evaluate_dataset, score_dataset
from ids_daemon.training.fitting import fit_method

Run = dict[str, Any]


def run_benchmark(request: Request, data: Dataset, tests: Sequence[Dataset]) -> dict[str, Any]:
    """The JSON of `benchmark`."""
    runs = _run_all(plan_jobs(request, data, tests), data)
    grouped = defaultdict(list)
    for run in runs:
        grouped[run["method"], run["protocol"], run["variant"]].append(run)
    return {
        "training_data": msgspec.to_builtins(data.files),
        "test_data": msgspec.to_builtins([file for test in tests for file in test.files]),
        "columns": data.names,
        "seeds": list(request.seeds),
        "claims": {method: CLAIMS[method] for method in request.methods if method in CLAIMS},
        "test_scorings": dict(Counter(run["test_file"] for run in runs if "test_file" in run)),
        "results": [summarise(*key, members) for key, members in grouped.items()],
    }


def summarise(method: str, protocol: str, variant: str, runs: list[Run]) -> dict[str, Any]:
    """Folds are averaged first, so `spread` is the standard deviation between seeds."""
    seeds = dict.fromkeys(run.get("seed") for run in runs)
    by_seed = {
        name: [fmean(figure.of(run) for run in runs if run.get("seed") == seed) for seed in seeds]
        for name, figure in FIGURES.items()
        if all(name in run for run in runs)
    }
    return {
        "method": method,
        "variant": variant,
        "protocol": protocol,
        "mean": {name: fmean(values) for name, values in by_seed.items()},
        "spread": {name: stdev(values) for name, values in by_seed.items() if len(values) > 1},
        "runs": runs,
    }


def _run_all(jobs: list[Job], data: Dataset) -> list[Run]:
    # Charts are drawn for the first seed and fold of each result only.
    firsts = {(job.method, job.variant.name, job.splits[0].name): job for job in reversed(jobs)}
    drawn = {id(job) for job in firsts.values()}
    tasks = (delayed(run_job)(job, data, id(job) in drawn) for job in jobs)
    runs = []
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as progress:
        counts = Counter(job.method for job in jobs)
        bars = {method: progress.add_task(method, total=count) for method, count in counts.items()}
        for job, found in zip(jobs, Parallel(return_as="generator")(tasks), strict=True):
            runs += found
            progress.advance(bars[job.method])
    return runs


_warmed_up: set[tuple[str, str]] = set()


def run_job(job: Job, data: Dataset, with_charts: bool) -> list[dict[str, Any]]:
    """One run for each split."""
    training = _rows(data, job.splits[0].training_rows)
    training = training.with_columns(job.variant.columns or job.splits[0].columns or data.names)
    _warm_up(job, training)
    start = time.process_time()
    estimator, model = fit_method(training, job.method, job.settings, job.seed)
    trained: dict[str, Any] = {"training_seconds": time.process_time() - start, "training_rows": len(training)}
    trained |= {"settings": model.manifest.settings, **training_figures(estimator)}
    if with_charts:
        trained["curves"] = convergence_curves(estimator)
    runs = []
    for split in job.splits:
        run = measure(model, _rows(split.test or data, split.test_rows), with_charts) | trained
        run |= {"method": job.method, "variant": job.variant.name, "protocol": split.name, "seed": job.seed}
        if split.test:
            run |= {"test_file": name_of(split.test), **_known_and_new_detection(run, training)}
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
        few = capped_rows(training.labels.astype(str), 100, np.random.RandomState(0))
        fit_method(training.take(few), job.method, job.settings)


def _known_and_new_detection(run: dict[str, Any], training: Dataset) -> dict[str, float]:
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


_MAP_ROWS = 600
_ROC_POINTS = 200


def measure(model: Model, dataset: Dataset, with_charts: bool = True) -> dict[str, Any]:
    """The result of `evaluate`, plus speed and the attack score's errors. `with_charts` adds the ROC and the map."""
    with threadpool_limits(1):
        score_dataset(model, dataset.take(np.arange(1)))  # Loads the kernels.
        start = time.process_time()
        predictions = score_dataset(model, dataset)
        seconds = time.process_time() - start
    attack = dataset.labels != NORMAL
    result = evaluate_dataset(model, dataset, predictions) | score_errors(attack, predictions.attack_score)
    result["rows_per_second"] = len(dataset) / max(seconds, 1e-9)
    result["features"], result["clusters"] = model.manifest.columns, len(model.parts.experts)
    if attack.any() and not attack.all():
        false_alarms, detections, _ = roc_curve(attack, predictions.attack_score)
        result["roc_area"] = float(auc(false_alarms, detections))
        if with_charts:
            result["roc"] = _thinned(false_alarms, detections)
    if with_charts and (drawn := cluster_map(model, dataset)):
        result["map"] = drawn
    return result


def score_errors(attack: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """How far the attack score is from 1 on attacks and 0 on the rest. A percentage error exists only for attacks."""
    errors = np.abs(scores.astype(float) - attack)
    mse = float(np.mean(errors**2))
    figures = {"mse": mse, "rmse": mse**0.5, "mad": float(errors.mean())}
    return figures | ({"mape": float(errors[attack].mean())} if attack.any() else {})


def cluster_map(model: Model, dataset: Dataset) -> dict[str, Any] | None:
    """Some rows of each class, and any centroids, on the first two principal components of the model's inputs."""
    subset = dataset.take(capped_rows(dataset.labels.astype(str), _MAP_ROWS, np.random.RandomState(0)))
    points = Transform(model.parts.inputs, dataset.features)(subset.rows).T.astype(float)
    centroids = model.parts.clusters.centroids
    if min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return None
    if len(centroids) == 1:  # Tree models take unscaled values, whose outliers would squeeze the rest together.
        points = np.arcsinh(points)
    plane = PCA(2, svd_solver="full").fit(points)
    return {
        "labels": subset.labels.tolist(),
        "points": plane.transform(points).round(3).tolist(),
        "centroids": plane.transform(centroids).round(3).tolist() if len(centroids) > 1 else [],
    }


def _thinned(false_alarms: np.ndarray, detections: np.ndarray) -> list[list[float]]:
    """Points evenly spaced along the curve."""
    travelled = false_alarms + detections
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _ROC_POINTS)))
    return np.column_stack([false_alarms, detections])[kept].round(5).tolist()


_CURVES = {
    BatCfsSelector: "bat search: CFS merit",
    CentroidSearch: "centroid search: k-means cost",
    FuzzyCMeans: "fuzzy c-means: objective",
    BipolarNetwork: "networks: mean absolute error",
}


def convergence_curves(estimator: BaseEstimator) -> dict[str, list[float]]:
    """The training curves, by title. Those of one kind, such as each cluster's network, are averaged."""
    found = {
        title: [part.curve_ for part in _parts(estimator) if isinstance(part, kind) and hasattr(part, "curve_")]
        for kind, title in _CURVES.items()
    }
    return {title: np.mean(curves, axis=0).tolist() for title, curves in found.items() if curves}


def training_figures(estimator: BaseEstimator) -> dict[str, float]:
    figures = {}
    for part in _parts(estimator):
        if isinstance(part, CentroidSearch) and hasattr(part, "curve_"):
            figures["search_cost"] = float(part.curve_[-1])
        if isinstance(part, PearsonReducer) and hasattr(part, "kept_"):
            figures["records_kept"] = len(part.kept_)
    return figures


def _parts(holder: Any) -> Iterator[Any]:
    """Every estimator nested in `holder`, itself included."""
    if isinstance(holder, BaseEstimator):
        yield holder
        holder = list(vars(holder).values())
    if isinstance(holder, list | tuple):
        for member in holder:
            yield from _parts(member)
