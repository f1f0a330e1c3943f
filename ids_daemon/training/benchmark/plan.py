"""From a user's request to a list of independent jobs: each paper's claims, baselines and split of the data."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset
from ids_daemon.model.manifest import NORMAL
from ids_daemon.training.fitting import METHODS, method_settings, parse_assignments


@dataclass(frozen=True)
class Variant:
    """A method with some settings changed, or with only some columns. The unchanged method's `name` is empty."""

    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ()
    needs_mealpy: bool = False


CLAIMS = {
    "mcrfs-svm": "97.67% with 0.70% false alarms. Its own confusion matrices give 93.7% on KDD'99, "
    "94.3% on NSL-KDD and 93.7% on Kyoto.",
    "biocfs-ec": "99.4% on 10 features of NSL-KDD, and training 2.4 times as fast as on all of them.",
    "feature-removal": "On KDD'99, 12 features gain 0 to 0.28 points with the SVM, which is near 99%, "
    "and 0.15 to 5.25 with naive Bayes.",
    "wkmc-ann": "88-92% on KDD'99 with 10 to 30 clusters, against 78-84% with plain k-means.",
    "acor-fcm": "Ahead of k-means, FCM++, DBSCAN, PSO-k-means and ICA-k-means, on NSL-KDD and on DDoS flows.",
}

_ALL_FEATURES = Variant("all features", {"select": False})
_BIOCFS_FEATURES = (
    *("service", "flag", "src_bytes", "dst_bytes", "root_shell", "is_host_login"),
    *("serror_rate", "same_srv_rate", "diff_srv_rate", "dst_host_srv_diff_host_rate"),
)

BASELINES = {
    "mcrfs-svm": [
        _ALL_FEATURES,
        Variant("no records removed", {"reduce_rows": False}),
        Variant("half the records removed", {"duplicate_share": 0.5}),
    ],
    "biocfs-ec": [
        _ALL_FEATURES,
        Variant("the paper's 10 features", {"select": False}, _BIOCFS_FEATURES),
        *(Variant(f"{member} alone", {"members": [member]}) for member in ("c45", "random-forest", "forest-pa")),
    ],
    "feature-removal": [
        _ALL_FEATURES,
        Variant("naive Bayes", {"classifier": "naive-bayes"}),
        Variant("naive Bayes, all features", {"classifier": "naive-bayes", "select": False}),
    ],
    "wkmc-ann": [
        Variant(f"{clusters} clusters, {name}", {"clusters": clusters, "balance": balance})
        for clusters in (10, 15, 20, 25, 30)
        for name, balance in (("weighted", 1), ("plain", 0))
    ],
    "acor-fcm": [
        Variant("original rank weights", {"rank_weights": "pdf"}),
        *(Variant(name, {"clusterer": name}) for name in ("k-means", "fcm++", "dbscan")),
        *(Variant(name, {"clusterer": name}, needs_mealpy=True) for name in ("pso-k-means", "ica-k-means")),
    ],
}


_FOLDS = 10
_BIOCFS_DRAW = 72_900 / 125_973  # The size of each of the paper's two tables, as a share of KDDTrain+.
# The paper takes 24 CICFlowMeter columns without naming them. These are what a flood changes: volume, size and pace.
_DDOS_COLUMNS = (
    *("Flow Duration", "Total Fwd Packet", "Total Bwd packets", "Flow Bytes/s", "Flow Packets/s"),
    *("Total Length of Fwd Packet", "Total Length of Bwd Packet", "Fwd Packets/s", "Bwd Packets/s"),
    *(f"{side} Packet Length {figure}" for side in ("Fwd", "Bwd") for figure in ("Max", "Min", "Mean", "Std")),
    *("Flow IAT Mean", "Flow IAT Std", "Flow IAT Max", "Flow IAT Min", "Fwd IAT Mean", "Bwd IAT Mean", "Idle Mean"),
)


@dataclass(frozen=True, eq=False)
class Split:
    """Splits with the same name are folds of one result. The rows are masks, and None means all rows."""

    name: str
    training_rows: np.ndarray | None = None
    test_rows: np.ndarray | None = None
    test: Dataset | None = None
    """Without it, the test rows come from the training table."""
    columns: Sequence[str] | None = None


Protocol = Callable[[Dataset, Sequence[Dataset], np.random.Generator], Iterator[Split]]


def official_splits(tests: Sequence[Dataset]) -> list[Split]:
    return [Split(f"official: {name_of(test)}", test=test) for test in tests]


def paper_splits(method: str, data: Dataset, tests: Sequence[Dataset], seed: int) -> list[Split]:
    """A method whose paper names no split, or that has no paper, gets a random 70/30 one."""
    return list(_PROTOCOLS.get(method, _random_split)(data, tests, np.random.default_rng(seed)))


def name_of(dataset: Dataset) -> str:
    return ", ".join(file.name for file in dataset.files)


def _stratified_ranks(dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
    """A random rank in [0, 1) for each row, evenly spread within each class, so that any range is stratified."""
    ranks = np.empty(len(dataset))
    for label, count in dataset.rows_by_class.items():
        ranks[dataset.labels == label] = rng.permutation(count) / count
    return ranks


def _random_split(data: Dataset, tests: Sequence[Dataset], rng: np.random.Generator) -> Iterator[Split]:
    training = _stratified_ranks(data, rng) < 0.7
    yield Split("paper: random 70/30", training, ~training)


def _most_of_the_test_file(data: Dataset, tests: Sequence[Dataset], rng: np.random.Generator) -> Iterator[Split]:
    for test in tests:
        yield Split(f"paper: 75% of {name_of(test)}", test_rows=_stratified_ranks(test, rng) < 0.75, test=test)
    if not tests:
        yield from _random_split(data, tests, rng)


def _two_draws(data: Dataset, tests: Sequence[Dataset], rng: np.random.Generator) -> Iterator[Split]:
    first, second = _stratified_ranks(data, rng), _stratified_ranks(data, rng)
    yield Split("paper: two overlapping draws", first < _BIOCFS_DRAW, second < _BIOCFS_DRAW)
    yield Split("paper: disjoint halves", first < 0.5, first >= 0.5)


def _folds_per_attack(data: Dataset, tests: Sequence[Dataset], rng: np.random.Generator) -> Iterator[Split]:
    folds, normal = (_stratified_ranks(data, rng) * _FOLDS).astype(int), data.labels == NORMAL
    attacks = [label for label, count in data.rows_by_class.items() if label != NORMAL and count >= _FOLDS]
    if not attacks:
        raise UserError(f"no attack class has the {_FOLDS} rows that cross-validation needs; give more data")
    for attack in attacks:
        rows = normal | (data.labels == attack)
        for fold in range(_FOLDS):
            yield Split(f"paper: 10-fold, {attack} or normal", rows & (folds != fold), rows & (folds == fold))


def _ddos_or_all_classes(data: Dataset, tests: Sequence[Dataset], rng: np.random.Generator) -> Iterator[Split]:
    if data.feature_set != "cic" or "ddos" not in data.rows_by_class:
        yield from _random_split(data, tests, rng)
        return
    rows, training = np.isin(data.labels, [NORMAL, "ddos"]), _stratified_ranks(data, rng) < 0.7
    name = "paper: ddos or normal, random 70/30"
    yield Split(name, rows & training, rows & ~training, columns=_DDOS_COLUMNS)


_PROTOCOLS: dict[str, Protocol] = {
    "mcrfs-svm": _most_of_the_test_file,
    "biocfs-ec": _two_draws,
    "feature-removal": _folds_per_attack,
    "acor-fcm": _ddos_or_all_classes,
}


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
    """The method, then those of its baselines that differ from it and whose columns the data has."""
    yield Variant()
    changes = request.methods[method]
    for baseline in BASELINES.get(method, []) if request.compare else []:
        differs = method_settings(method, {**changes, **baseline.settings}) != method_settings(method, changes)
        if baseline.needs_mealpy and not find_spec("mealpy"):
            log.warning('left out %s, which needs mealpy; run pip install ".[baselines]"', baseline.name)
        elif (differs or baseline.columns) and set(baseline.columns) <= set(data.names):
            yield baseline
