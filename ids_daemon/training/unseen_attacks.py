"""Judging a method's settings on attacks that it never saw, with the training file alone.

Run `python -m ids_daemon.training.unseen_attacks DATA... [--method NAME] [--set NAME=VALUE]...`.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset
from ids_daemon.model.manifest import NORMAL
from ids_daemon.training.evaluation import score_dataset
from ids_daemon.training.fitting import DEFAULT_METHOD, parse_assignments, train_model
from ids_daemon.training.tables.reader import read_dataset

FOLDS = 4
_LARGEST_SEED = 2**31 - 1
_ROWS_FOR_FULL_WEIGHT = 20  # Attack types weigh the same, except those with fewer rows, whose rates are noisy.


def leave_kinds_out(dataset: Dataset, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, masks of the rows of a quarter of the attack types, and of a quarter of the other rows."""
    kinds = dataset.labels if dataset.kinds is None else dataset.kinds
    sizes = Counter(pair for pair in zip(dataset.labels, kinds, strict=True) if pair[0] != NORMAL)
    # Assigned in order of class and then size, so that every fold loses some of each class and keeps the rest.
    ordered = sorted(sizes, key=lambda pair: (pair[0], -sizes[pair], pair[1]))
    fold_of = {kind: place % FOLDS for place, (_, kind) in enumerate(ordered)}
    kind_folds = np.array([fold_of.get(kind, -1) for kind in kinds])
    row_folds = np.random.default_rng(seed).integers(FOLDS, size=len(dataset))
    for fold in range(FOLDS):
        yield kind_folds == fold, (row_folds == fold) & (kind_folds != fold)


def validate(dataset: Dataset, method: str, settings: Mapping[str, Any], seed: int = 0) -> dict[str, float]:
    """The accuracies are for traffic that is half normal, a quarter known attacks and a quarter unseen ones."""
    kinds = dataset.labels if dataset.kinds is None else dataset.kinds
    as_unseen, as_known = np.full((2, len(dataset)), "", object)
    for unseen, known in leave_kinds_out(dataset, seed):
        model = train_model(dataset.take(~(unseen | known)), method, settings, seed)
        for rows, predicted in ((unseen, as_unseen), (known, as_known)):
            predicted[rows] = np.array(model.manifest.class_names)[score_dataset(model, dataset.take(rows)).label]

    def over_kinds(predicted: np.ndarray) -> np.ndarray:
        members = [
            rows for kind in sorted(set(kinds) - {NORMAL}) if (rows := (kinds == kind) & (predicted != "")).any()
        ]
        rates = [
            ((predicted[rows] != NORMAL).mean(), (predicted[rows] == dataset.labels[rows]).mean()) for rows in members
        ]
        return np.average(rates, axis=0, weights=[min(rows.sum(), _ROWS_FOR_FULL_WEIGHT) for rows in members])

    passed = (as_known[dataset.labels == NORMAL] == NORMAL).mean()
    unseen_rates = over_kinds(as_unseen)
    binary_accuracy, accuracy = passed / 2 + (unseen_rates + over_kinds(as_known)) / 4
    return {
        "false_alarm_rate": 1 - passed,
        "unseen_flagged": unseen_rates[0],
        "unseen_named": unseen_rates[1],
        "binary_accuracy": binary_accuracy,
        "accuracy": accuracy,
    }


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m ids_daemon.training.unseen_attacks",
        description="Score a method's settings by leaving out whole attack types of DATA, with all its columns.",
    )
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--method", default=DEFAULT_METHOD, metavar="NAME")
    parser.add_argument("--set", dest="assignments", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    options = parser.parse_intermixed_args()
    if not 0 <= options.seed <= _LARGEST_SEED:
        parser.error(f"--seed must be from 0 to {_LARGEST_SEED}")
    try:
        figures = validate(
            read_dataset(options.data), options.method, parse_assignments(options.assignments), options.seed
        )
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    sys.stdout.write("  ".join(f"{name} {value:.4f}" for name, value in figures.items()) + "\n")


if __name__ == "__main__":
    _main()
