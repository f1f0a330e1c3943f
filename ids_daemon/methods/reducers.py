"""Row reducers, which choose the training rows that a classifier sees."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from ids_daemon.jit import kernel
from ids_daemon.methods.base import Classifier, Seed, Supervised
from ids_daemon.methods.sampling import distinct_rows


class ReducedClassifier(Classifier):
    """Fits `estimator` on the rows that `reducer` puts in its `kept_`. A scikit-learn pipeline cannot drop rows."""

    def __init__(self, reducer: BaseEstimator, estimator: BaseEstimator) -> None:
        self.reducer = reducer
        self.estimator = estimator

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        y = self.classes_[labels]
        self.reducer_ = clone(self.reducer).fit(X, y)
        self.estimator_ = clone(self.estimator).fit(X[self.reducer_.kept_], y[self.reducer_.kept_])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict_proba(X)


def capped_rows(labels: np.ndarray, max_rows: int, rng: np.random.RandomState) -> np.ndarray:
    """The indices of at most `max_rows` rows: small classes whole, and the others cut to one size."""
    classes = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len)
    kept, room = [], max(max_rows, len(classes))
    for index, rows in enumerate(classes):
        kept.append(rng.permutation(rows)[: room // (len(classes) - index)])
        room -= len(kept[-1])
    return np.sort(np.concatenate(kept))


class CappedSampler(Supervised):
    """Sets `kept_` to the indices of at most `max_rows` rows: small classes whole, and the others cut to one size."""

    def __init__(self, max_rows: int = 30_000, random_state: Seed = None) -> None:
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        _, labels = self._training_data(X, y)
        self.kept_ = capped_rows(labels, self.max_rows, check_random_state(self.random_state))
        return self


def originals(X: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index of each distinct labelled row, in ascending order, and how often it occurs."""
    first, _, copies = distinct_rows(X.astype(np.float32, copy=False), labels, np.ones(len(X)))
    order = first.argsort()
    return first[order], copies[order]


class CopyRemover(Supervised):
    """Sets `kept_` to the indices of the rows that do not repeat an earlier row of the same class."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.kept_, _ = originals(*self._training_data(X, y))
        return self


_TILE = 512  # A tile of correlations stays in the processor's cache.


class PearsonReducer(Supervised):
    """Sets `kept_` to the indices of the rows that are not duplicates within their cluster.

    Each row lists the others whose Pearson correlation with it exceeds the cluster's mean. Exact copies are removed,
    and so are the rows that appear on the most lists, except for one of each class. With `share`, that share of the
    cluster's distinct rows counts as most listed. In a cluster with more than `max_pairs` pairs of distinct rows,
    only evenly spaced rows make lists.
    """

    def __init__(self, clusterer: BaseEstimator, share: float = 0.0, max_pairs: int = 10**10) -> None:
        self.clusterer = clusterer
        self.share = share
        self.max_pairs = max_pairs

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        self.clusterer_ = clone(self.clusterer)
        first, copies = originals(X, labels)
        clusters = self.clusterer_.fit_predict(X)[first]
        kept = []
        for cluster in np.unique(clusters):
            rows = first[clusters == cluster]
            listed = times_listed(X[rows], copies[clusters == cluster], self.max_pairs)
            removed = (listed >= np.quantile(listed, 1 - self.share, method="higher")) & (listed > 0)
            _, stand_ins = np.unique(labels[rows[removed]], return_index=True)
            kept += [rows[~removed], rows[removed][stand_ins]]
        self.kept_ = np.sort(np.concatenate(kept))
        return self


def times_listed(X: np.ndarray, copies: np.ndarray, max_pairs: int) -> np.ndarray:
    """For each row, how many others correlate with it more than the mean, where a row stands for its `copies`."""
    unit = X - X.mean(axis=1, keepdims=True, dtype=np.float64)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-300)
    # Correlations are dot products of these rows, so their mean is the squared length of the mean row.
    mean = np.square(np.average(unit, axis=0, weights=copies)).sum()
    step = -(-(len(X) ** 2) // max_pairs)
    listing, weights = unit[::step], copies[::step].astype(float)
    listed = np.zeros(len(X))
    listed[::step] -= np.square(listing).sum(axis=1) > mean  # No row lists itself.
    for start in range(0, len(X), _TILE):
        for other in range(0, len(listing), _TILE):
            tile = listing[other : other + _TILE] @ unit[start : start + _TILE].T
            _count_above(tile, mean, weights[other : other + _TILE], listed[start : start + _TILE])
    return listed


@kernel
def _count_above(tile: np.ndarray, threshold: float, weights: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(tile)):
        weight = weights[row]
        for column in range(len(counts)):
            counts[column] += weight * (tile[row, column] > threshold)
