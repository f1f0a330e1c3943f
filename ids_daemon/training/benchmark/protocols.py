"""How each paper divides its data into training and test rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset
from ids_daemon.model.classes import NORMAL

_FOLDS = 10
_BIOCFS_DRAW = 72_900 / 125_973  # Its two tables' share of KDDTrain+.
# The paper takes 24 CICFlowMeter columns without naming them. These are what a flood changes: volume, size and pace.
_DDOS_COLUMNS = (
    *("Flow Duration", "Total Fwd Packet", "Total Bwd packets", "Flow Bytes/s", "Flow Packets/s"),
    *("Total Length of Fwd Packet", "Total Length of Bwd Packet", "Fwd Packets/s", "Bwd Packets/s"),
    *(f"{side} Packet Length {figure}" for side in ("Fwd", "Bwd") for figure in ("Max", "Min", "Mean", "Std")),
    *("Flow IAT Mean", "Flow IAT Std", "Flow IAT Max", "Flow IAT Min", "Fwd IAT Mean", "Bwd IAT Mean", "Idle Mean"),
)


@dataclass(frozen=True, eq=False)
class Split:
    """Splits of one name are folds of one result. Rows are masks, and None is all of them."""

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


def _places(dataset: Dataset, random: np.random.Generator) -> np.ndarray:
    """A random place from 0 up to 1 for each row, evenly spread within each class, so that any range is stratified."""
    places = np.empty(len(dataset))
    for label, count in dataset.rows_by_class.items():
        places[dataset.labels == label] = random.permutation(count) / count
    return places


def _random_split(data: Dataset, tests: Sequence[Dataset], random: np.random.Generator) -> Iterator[Split]:
    training = _places(data, random) < 0.7
    yield Split("paper: random 70/30", training, ~training)


def _most_of_the_test_file(data: Dataset, tests: Sequence[Dataset], random: np.random.Generator) -> Iterator[Split]:
    for test in tests:
        yield Split(f"paper: 75% of {name_of(test)}", test_rows=_places(test, random) < 0.75, test=test)
    if not tests:
        yield from _random_split(data, tests, random)


def _two_draws(data: Dataset, tests: Sequence[Dataset], random: np.random.Generator) -> Iterator[Split]:
    first, second = _places(data, random), _places(data, random)
    yield Split("paper: two overlapping draws", first < _BIOCFS_DRAW, second < _BIOCFS_DRAW)
    yield Split("paper: disjoint halves", first < 0.5, first >= 0.5)


def _folds_per_attack(data: Dataset, tests: Sequence[Dataset], random: np.random.Generator) -> Iterator[Split]:
    folds, normal = (_places(data, random) * _FOLDS).astype(int), data.labels == NORMAL
    attacks = [label for label, count in data.rows_by_class.items() if label != NORMAL and count >= _FOLDS]
    if not attacks:
        raise UserError(f"no attack class has the {_FOLDS} rows that cross-validation needs; give more data")
    for attack in attacks:
        rows = normal | (data.labels == attack)
        for fold in range(_FOLDS):
            yield Split(f"paper: 10-fold, {attack} or normal", rows & (folds != fold), rows & (folds == fold))


def _ddos_or_all_classes(data: Dataset, tests: Sequence[Dataset], random: np.random.Generator) -> Iterator[Split]:
    if data.feature_set != "cic" or "ddos" not in data.rows_by_class:
        yield from _random_split(data, tests, random)
        return
    rows, training = np.isin(data.labels, [NORMAL, "ddos"]), _places(data, random) < 0.7
    name = "paper: ddos or normal, random 70/30"
    yield Split(name, rows & training, rows & ~training, columns=_DDOS_COLUMNS)


_PROTOCOLS: dict[str, Protocol] = {
    "mcrfs-svm": _most_of_the_test_file,
    "biocfs-ec": _two_draws,
    "feature-removal": _folds_per_attack,
    "acor-fcm": _ddos_or_all_classes,
}
