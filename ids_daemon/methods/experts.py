"""Classifiers: one expert for each cluster, a threshold on the attack score, and a small neural network."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state

from ids_daemon.jit import allocating_kernel, inlined
from ids_daemon.methods.base import Classifier, Seed, apply_threshold
from ids_daemon.model.manifest import NORMAL


class ClusterExperts(Classifier):
    """The expert of the nearest centroid decides. Without an `expert`, a cluster takes the labels of its rows.

    `clusterer` is any that has `cluster_centers_`. A cluster of one class needs no expert, and an empty one is dropped.
    """

    def __init__(self, clusterer: BaseEstimator, expert: BaseEstimator | None = None) -> None:
        self.clusterer = clusterer
        self.expert = expert

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        self.clusterer_ = clone(self.clusterer).fit(X, labels)
        self.cluster_centers_ = self.clusterer_.cluster_centers_
        used, clusters = np.unique(self._nearest(X), return_inverse=True)
        self.cluster_centers_ = self.cluster_centers_[used]
        self.experts_ = [self._expert(X[clusters == index], labels[clusters == index]) for index in range(len(used))]
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        clusters, shares = self._nearest(X), np.zeros((len(X), len(self.classes_)))
        for index in np.unique(clusters):
            expert, rows = self.experts_[index], np.flatnonzero(clusters == index)
            shares[np.ix_(rows, expert.classes_)] = expert.predict_proba(X[rows])
        return shares

    def _expert(self, X: np.ndarray, labels: np.ndarray) -> BaseEstimator:
        plain = self.expert is None or labels.min() == labels.max()
        return (DummyClassifier() if plain else clone(self.expert)).fit(X, labels)

    def _nearest(self, X: np.ndarray) -> np.ndarray:
        return pairwise_distances_argmin(X.astype(float, copy=False), self.cluster_centers_)


class AttackThreshold(Classifier):
    """Predicts the likeliest attack when the attacks together reach `threshold`, and otherwise `normal_label`."""

    def __init__(self, estimator: BaseEstimator, threshold: float = 0.5, normal_label: Any = NORMAL) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.normal_label = normal_label

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        self.estimator_ = clone(self.estimator).fit(X, self.classes_[labels])
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict_proba(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        shares = self.predict_proba(X)
        if self.normal_label in (classes := self.classes_.tolist()):
            apply_threshold(shares, classes.index(self.normal_label), self.threshold)
        return self.classes_[shares.argmax(axis=1)]


_BATCH = 16


class BipolarNetwork(Classifier):
    """Hidden units are 2 / (1 + exp(-x)) - 1, which is tanh(x / 2); the output is a softmax.

    The learning rate falls linearly to nothing over `epochs` passes, each over at least `min_epoch_rows` and at
    most `max_epoch_rows` rows, so that small clusters converge and large ones stay fast. `curve_` is each pass's mean
    absolute error.
    """

    def __init__(
        self,
        hidden: int = 16,
        learning_rate: float = 0.1,
        momentum: float = 0.9,
        epochs: int = 30,
        min_epoch_rows: int = 1000,
        max_epoch_rows: int = 20_000,
        random_state: Seed = None,
    ) -> None:
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.epochs = epochs
        self.min_epoch_rows = min_epoch_rows
        self.max_epoch_rows = max_epoch_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        rng = check_random_state(self.random_state)
        # A cluster's rows lie far from the origin. Centring them makes gradient descent much faster.
        middle = X.mean(axis=0, dtype=float)
        inputs = np.ascontiguousarray(np.column_stack([X - middle, np.ones(len(X))]))
        first = rng.normal(0, inputs.shape[1] ** -0.5, (self.hidden, inputs.shape[1]))
        second = rng.normal(0, self.hidden**-0.5, (len(self.classes_), self.hidden + 1))
        steps = np.zeros_like(first), np.zeros_like(second)
        epoch_rows = np.clip(len(X), self.min_epoch_rows, self.max_epoch_rows)
        self.curve_ = []
        for rate in np.linspace(self.learning_rate, 0, self.epochs, endpoint=False):
            order = np.resize(rng.permutation(len(X)), epoch_rows)
            self.curve_.append(_train_epoch(inputs, labels, order, first, second, *steps, rate, float(self.momentum)))
        self.coefs_ = [first[:, :-1].T, second[:, :-1].T]
        self.intercepts_ = [first[:, -1] - middle @ self.coefs_[0], second[:, -1]]
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        hidden = np.tanh((self._scored_data(X) @ self.coefs_[0] + self.intercepts_[0]) / 2)
        return softmax(hidden @ self.coefs_[1] + self.intercepts_[1], axis=1)


@allocating_kernel
def _train_epoch(
    inputs: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    first_step: np.ndarray,
    second_step: np.ndarray,
    rate: float,
    momentum: float,
) -> float:
    """Gradient descent on cross-entropy. The last column of the inputs and of the hidden layer is 1, for the bias."""
    absolute_error = 0.0
    for start in range(0, len(order), _BATCH):
        rows = order[start : start + _BATCH]
        batch, hidden = inputs[rows], np.ones((len(rows), len(first) + 1))
        hidden[:, :-1] = 2 / (1 + np.exp(-(batch @ first.T))) - 1
        error = hidden @ second.T
        for place in range(len(rows)):
            output = np.exp(error[place] - error[place].max())
            error[place] = output / output.sum()
            error[place, labels[rows[place]]] -= 1
        absolute_error += np.abs(error).sum()
        hidden_error = ((error @ second) * (1 - hidden * hidden) / 2)[:, :-1].copy()
        _descend(second, second_step, error.T @ hidden, rate / _BATCH, momentum)
        _descend(first, first_step, hidden_error.T @ batch, rate / _BATCH, momentum)
    return absolute_error / (len(order) * len(second))


@inlined
def _descend(weights: np.ndarray, step: np.ndarray, gradient: np.ndarray, rate: float, momentum: float) -> None:
    for unit in range(weights.shape[0]):
        for source in range(weights.shape[1]):
            step[unit, source] = momentum * step[unit, source] - rate * gradient[unit, source]
            weights[unit, source] += step[unit, source]
