"""Removal of duplicate records by Pearson correlation within each cluster."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from ids_daemon.jit import kernel
from ids_daemon.training.papers.base import Supervised
from ids_daemon.training.papers.reducers.distinct import originals

_TILE = 512  # A tile of correlations stays in the processor's cache.


class PearsonReducer(Supervised):
    """Sets `kept_` to the indices of the rows that are not duplicates within their cluster.

    A row lists every other whose correlation with it exceeds the cluster's mean correlation. Exact copies go, and so
    do the rows on most lists, except one of each class to stand for them. `share` widens "most" from the maximum to
    that share of the cluster's distinct rows. In a cluster with more than `max_pairs` pairs of distinct rows, an
    even sample of them makes the lists.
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
