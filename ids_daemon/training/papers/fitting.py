"""What training any of the five methods involves."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.papers.exporting import export_model

Rows = Annotated[int, Meta(ge=100, le=10**9)]
Steps = Annotated[int, Meta(ge=1, le=100_000)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]

_WEIGHTED_DRAWS = 200_000


def fit_and_export(fit: Callable[[np.ndarray, np.ndarray], Any], dataset: Dataset, seed: int) -> tuple[Any, Model]:
    """`fit` takes rows and labels, and returns the fitted estimator."""
    training = dataset if dataset.weights is None else dataset.take(_drawn_by_weight(dataset, seed))
    # On one thread sums have one order, so a seed gives one model. k-means warns of clusters that stay empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator = fit(training.rows, training.labels.astype(str))  # Objects sort slowly.
    return estimator, export_model(estimator, dataset)


def _drawn_by_weight(dataset: Dataset, seed: int) -> np.ndarray:
    """The papers know no row weights, so a heavier row is drawn more often. Every class keeps a row."""
    assert dataset.weights is not None
    chances = dataset.weights / dataset.weights.sum(dtype=float)
    drawn = np.random.default_rng(seed).choice(len(dataset), min(len(dataset), _WEIGHTED_DRAWS), p=chances)
    return np.sort(np.concatenate([drawn, np.unique(dataset.labels, return_index=True)[1]]))
