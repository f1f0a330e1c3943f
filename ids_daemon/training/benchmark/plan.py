"""From what a user asks for to a list of independent jobs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.benchmark.comparisons import RIVALS, Variant
from ids_daemon.training.benchmark.protocols import Split, name_of, official_splits, paper_splits
from ids_daemon.training.fitting import METHODS, method_settings, parse_assignments

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    methods: Mapping[str, Mapping[str, Any]]
    """The settings to change, by method."""
    seeds: Sequence[int] = (0,)
    paper: bool = True
    official: bool = True
    compare: bool = False


@dataclass(frozen=True)
class Job:
    """One training, and the splits that share it."""

    method: str
    variant: Variant
    seed: int
    splits: list[Split]
    settings: Mapping[str, Any]


def settings_by_method(methods: Sequence[str], assignments: Sequence[str]) -> dict[str, dict[str, str]]:
    """The checked values of `--set [METHOD.]NAME=VALUE` for each of the methods, or for all if none is named."""
    chosen: dict[str, dict[str, str]] = {method: {} for method in methods or METHODS}
    for qualified, value in parse_assignments(assignments).items():
        method, _, name = qualified.rpartition(".")
        method = method.replace("_", "-") or (next(iter(chosen)) if len(chosen) == 1 else "")
        if method not in chosen:
            raise UserError(f"--set {qualified} names none of the methods to run; write it as METHOD.NAME=VALUE")
        chosen[method][name] = value
    for method, changes in chosen.items():
        method_settings(method, changes)
    return chosen


def plan_jobs(request: Request, data: Dataset, tests: Sequence[Dataset]) -> list[Job]:
    for test in tests:
        if test.feature_set != data.feature_set:
            raise UserError(
                f"{name_of(test)} has {test.feature_set} features and the training data has {data.feature_set} "
                "features; give tables of one kind"
            )
    jobs = []
    for method, changes in request.methods.items():
        variants = list(_variants(request, method, data))
        for seed in request.seeds:
            splits = paper_splits(method, data, tests, seed) if request.paper else []
            splits += official_splits(tests) if request.official else []
            if any(split.test_rows is not None and not split.test_rows.any() for split in splits):
                raise UserError(f"there are too few rows to split for {method}; give more data")
            on_all_rows = [split for split in splits if split.training_rows is None]
            trainings = [*([split] for split in splits if split not in on_all_rows), on_all_rows]
            jobs += [
                Job(method, variant, seed, shared, {**changes, **variant.settings})
                for shared in trainings
                for variant in variants
                if shared
            ]
    return jobs


def _variants(request: Request, method: str, data: Dataset) -> Iterator[Variant]:
    """The method, then those of its rivals that differ from it and whose columns the data has."""
    yield Variant()
    changes = request.methods[method]
    for rival in RIVALS.get(method, []) if request.compare else []:
        differs = method_settings(method, {**changes, **rival.settings}) != method_settings(method, changes)
        if rival.needs_mealpy and not find_spec("mealpy"):
            log.warning('left out %s, which needs mealpy; run pip install ".[baselines]"', rival.name)
        elif (differs or rival.columns) and set(rival.columns) <= set(data.names):
            yield rival
