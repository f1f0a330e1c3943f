"""k-means with a weight for each record."""

from typing import Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import validate_data

from ids_daemon.training.papers.base import FLOATS, Seed
from ids_daemon.training.papers.clusterers.centroids import CentroidClusterer
from ids_daemon.training.sampling import inclusion_chances


class WeightedKMeans(CentroidClusterer):
    """The best of `restarts` runs on a sample of `max_rows`, where a record weighs (1 / its class's size) ** `balance`.

    So at a `balance` of 1 all classes pull equally on the centroids. At 0, or without labels, it is plain k-means.
    """

    def __init__(
        self,
        n_clusters: int = 20,
        balance: float = 1.0,
        restarts: int = 5,
        max_rows: int = 50_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.balance = balance
        self.restarts = restarts
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        random = check_random_state(self.random_state)
        weights = np.ones(len(X)) if y is None else compute_sample_weight("balanced", np.asarray(y)) ** self.balance
        # Heavy records are all drawn. A light one is drawn by chance, and then also weighs for those passed over.
        chance = inclusion_chances(weights, self.max_rows)
        drawn = random.rand(len(X)) < chance
        kmeans = KMeans(min(self.n_clusters, drawn.sum()), n_init=self.restarts, random_state=random)
        kmeans.fit(X[drawn].astype(float), sample_weight=(weights / chance)[drawn])
        self.cluster_centers_ = kmeans.cluster_centers_
        self.labels_ = self._nearest(X)
        return self
