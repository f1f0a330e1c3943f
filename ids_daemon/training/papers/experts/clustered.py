"""One classifier for each cluster."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.metrics import pairwise_distances_argmin

from ids_daemon.training.papers.base import Classifier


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
