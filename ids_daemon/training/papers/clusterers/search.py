"""Finding centroids with a population search on the k-means objective."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ids_daemon.training.papers.base import FLOATS, Seed
from ids_daemon.training.papers.clusterers.centroids import CentroidClusterer, random_rows

Cost = Callable[[np.ndarray], np.ndarray]


class CentroidSearch(CentroidClusterer):
    """A solution is all centroids end to end, and starts as random rows. `curve_` is the best cost per iteration."""

    n_clusters: int
    population: int
    max_rows: int
    random_state: Seed

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        random = check_random_state(self.random_state)
        sample = random_rows(X, self.max_rows, random)
        solutions = sample[random.randint(len(sample), size=(self.population, self.n_clusters))]
        bounds = np.tile([sample.min(axis=0), sample.max(axis=0)], self.n_clusters)
        cost = partial(_mean_squared_distance, sample, np.square(sample).sum(axis=1).mean())
        best, self.curve_ = self._search(cost, solutions.reshape(self.population, -1), bounds, random)
        self.cluster_centers_ = best.reshape(self.n_clusters, -1)
        self.labels_ = self._nearest(X)
        return self

    @abstractmethod
    def _search(
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, random: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        """The best solution and the curve. `cost` scores a stack of solutions; `bounds` is lowest, then highest."""


def _mean_squared_distance(X: np.ndarray, mean_squared_length: float, solutions: np.ndarray) -> np.ndarray:
    """The k-means objective per row, for each solution."""
    centres = solutions.reshape(-1, X.shape[1])
    distances = -2 * centres @ X.T
    distances += np.square(centres).sum(axis=1, keepdims=True)
    return distances.reshape(len(solutions), -1, len(X)).min(axis=1).mean(axis=1) + mean_squared_length
