"""Running the jobs, and gathering their runs into results with a mean and a spread."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import msgspec
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.benchmark.comparisons import CLAIMS
from ids_daemon.training.benchmark.figures import FIGURES
from ids_daemon.training.benchmark.jobs import run_job
from ids_daemon.training.benchmark.plan import Job, Request, plan_jobs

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
