"""DBSCAN with centroids, so that it can place rows that it has not seen."""

from typing import Self

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ids_daemon.training.papers.base import FLOATS, Seed
from ids_daemon.training.papers.clusterers.centroids import CentroidClusterer, random_rows


class DensityCentroids(CentroidClusterer):
    """The means of DBSCAN's clusters in a sample, at the radius that makes `core_share` of it core rows."""

    def __init__(
        self, core_share: float = 0.9, min_samples: int = 10, max_rows: int = 4000, random_state: Seed = None
    ) -> None:
        self.core_share = core_share
        self.min_samples = min_samples
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        sample = random_rows(X, self.max_rows, check_random_state(self.random_state))
        neighbours = min(self.min_samples, len(sample))
        reach = NearestNeighbors(n_neighbors=neighbours).fit(sample).kneighbors(sample)[0][:, -1]
        found = DBSCAN(np.quantile(reach, self.core_share) + 1e-6, min_samples=neighbours).fit_predict(sample)
        self.cluster_centers_ = np.array([sample[found == cluster].mean(axis=0) for cluster in range(found.max() + 1)])
        self.labels_ = self._nearest(X)
        return self
