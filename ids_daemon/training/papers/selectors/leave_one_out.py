"""The feature removal method: a feature matters as much as accuracy falls without it."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state

from ids_daemon.training.papers.base import Seed, Selector
from ids_daemon.training.papers.reducers.sample import capped_sample
from ids_daemon.training.papers.selectors.information import mutual_information


class FeatureRemovalSelector(Selector):
    """Refits `estimator` without each feature in turn, and keeps the `n_features` that are missed most.

    Each refit learns from half of a sample of `max_rows` and is scored on the other half; `accuracy_without_`
    holds the scores. Redundant features are not missed at all, so ties go to the one that says more about the class.
    """

    def __init__(
        self, estimator: BaseEstimator, n_features: int = 12, max_rows: int = 8000, random_state: Seed = None
    ) -> None:
        self.estimator = estimator
        self.n_features = n_features
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        random = check_random_state(self.random_state)
        rows = random.permutation(capped_sample(labels, self.max_rows, random))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        # The sample favours rare classes. Weighing its rows makes the accuracy that of the whole table.
        weights = (np.bincount(labels) / np.bincount(labels[rows]))[labels[rows]]
        X, labels = X[rows], labels[rows]
        features = np.arange(X.shape[1])
        self.accuracy_without_ = np.zeros(len(features))
        if len(features) > self.n_features:
            self.accuracy_without_[:] = [self._accuracy(X[:, features != gone], labels, weights) for gone in features]
        relevance = mutual_information(X, labels, np.zeros(len(features), bool)).with_class
        self.ranking_ = np.lexsort((-relevance, self.accuracy_without_))
        self.support_ = np.isin(features, self.ranking_[: self.n_features])
        return self

    def _accuracy(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        # The rows are in order of class, so taking every other one stratifies.
        if len(np.unique(labels[::2])) < 2:
            return 0.0
        predicted = clone(self.estimator).fit(X[::2], labels[::2]).predict(X[1::2])
        return np.average(predicted == labels[1::2], weights=weights[1::2])
