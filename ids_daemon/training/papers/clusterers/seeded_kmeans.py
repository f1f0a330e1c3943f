"""k-means that starts from another clusterer's centres."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ids_daemon.training.papers.base import FLOATS, Seed
from ids_daemon.training.papers.clusterers.centroids import CentroidClusterer, random_rows


class SeededKMeans(CentroidClusterer):
    """One run of k-means on a sample of `max_rows`, from the centres of `start`, or else from random rows."""

    def __init__(
        self, n_clusters: int = 5, start: BaseEstimator | None = None, max_rows: int = 20_000, random_state: Seed = None
    ) -> None:
        self.n_clusters = n_clusters
        self.start = start
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        random = check_random_state(self.random_state)
        sample, centres = random_rows(X, self.max_rows, random), "random"
        if self.start is not None:
            self.start_ = clone(self.start).set_params(n_clusters=self.n_clusters).fit(sample)
            centres = self.start_.cluster_centers_
        kmeans = KMeans(self.n_clusters, init=centres, n_init=1, random_state=random)
        self.cluster_centers_ = kmeans.fit(sample).cluster_centers_
        self.labels_ = self._nearest(X)
        return self
