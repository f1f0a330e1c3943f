"""Clusterers that assign a row to its nearest centroid, and the population searches that find their first centroids."""

import importlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy.stats import norm
from skfuzzy.cluster import cmeans, cmeans_predict
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.cluster import DBSCAN, KMeans, kmeans_plusplus
from sklearn.metrics import davies_bouldin_score, pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from ids_daemon.errors import UserError
from ids_daemon.methods.base import FLOATS, Seed
from ids_daemon.methods.sampling import inclusion_chances


class CentroidClusterer(ClusterMixin, BaseEstimator):
    """A clusterer whose `fit` sets `cluster_centers_`."""

    cluster_centers_: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        return self._nearest(validate_data(self, X, reset=False))

    def _nearest(self, X: np.ndarray) -> np.ndarray:
        return pairwise_distances_argmin(X.astype(float, copy=False), self.cluster_centers_)


def random_rows(X: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """At most `count` of the rows, in double precision."""
    return X[rng.permutation(len(X))[:count]].astype(float)


class WeightedKMeans(CentroidClusterer):
    """The best of `restarts` runs on a subset of `max_rows`, where a record weighs (1 / its class's size) ** `balance`.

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
        rng = check_random_state(self.random_state)
        weights = np.ones(len(X)) if y is None else compute_sample_weight("balanced", np.asarray(y)) ** self.balance
        # Heavy records are always drawn. A light one is drawn by chance, and its weight is scaled up to compensate.
        chance = inclusion_chances(weights, self.max_rows)
        drawn = rng.rand(len(X)) < chance
        kmeans = KMeans(min(self.n_clusters, drawn.sum()), n_init=self.restarts, random_state=rng)
        kmeans.fit(X[drawn].astype(float), sample_weight=(weights / chance)[drawn])
        self.cluster_centers_ = kmeans.cluster_centers_
        self.labels_ = self._nearest(X)
        return self


class SeededKMeans(CentroidClusterer):
    """One run of k-means on a subset of `max_rows`, from the centres of `start`, or else from random rows."""

    def __init__(
        self, n_clusters: int = 5, start: BaseEstimator | None = None, max_rows: int = 20_000, random_state: Seed = None
    ) -> None:
        self.n_clusters = n_clusters
        self.start = start
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        rng = check_random_state(self.random_state)
        subset, centres = random_rows(X, self.max_rows, rng), "random"
        if self.start is not None:
            self.start_ = clone(self.start).set_params(n_clusters=self.n_clusters).fit(subset)
            centres = self.start_.cluster_centers_
        kmeans = KMeans(self.n_clusters, init=centres, n_init=1, random_state=rng)
        self.cluster_centers_ = kmeans.fit(subset).cluster_centers_
        self.labels_ = self._nearest(X)
        return self


class FuzzyCMeans(CentroidClusterer):
    """Fuzzy c-means on a subset of `max_rows`, with the one of `fuzziness` that gives the lowest Davies-Bouldin index.

    It starts from the centres of the clusterer `start`, or else from k-means++ seeds, which makes it FCM++.
    `curve_` is the objective per row after each iteration.
    """

    def __init__(
        self,
        n_clusters: int = 5,
        fuzziness: Sequence[float] = (2.0,),
        start: BaseEstimator | None = None,
        max_iter: int = 100,
        max_rows: int = 20_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.fuzziness = fuzziness
        self.start = start
        self.max_iter = max_iter
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        rng = check_random_state(self.random_state)
        subset = random_rows(X, self.max_rows, rng)
        if self.start is None:
            centres, _ = kmeans_plusplus(subset, self.n_clusters, random_state=rng)
        else:
            self.start_ = clone(self.start).set_params(n_clusters=self.n_clusters).fit(subset)
            centres = self.start_.cluster_centers_
        runs = [self._run(subset, centres, exponent) for exponent in self.fuzziness]
        self.davies_bouldin_ = np.array([_davies_bouldin(subset, centres) for centres, _ in runs])
        best = int(self.davies_bouldin_.argmin())
        self.fuzziness_, (self.cluster_centers_, self.curve_) = self.fuzziness[best], runs[best]
        self.n_iter_ = len(self.curve_)
        self.labels_ = self._nearest(X)
        return self

    def _run(self, X: np.ndarray, centres: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
        # Given a first guess, scikit-fuzzy leaves numpy's global generator alone.
        even = np.ones((self.n_clusters, len(X)))
        membership = cmeans_predict(X.T, centres, exponent, error=0, maxiter=1, init=even)[0]
        tolerance = 1e-4 * np.sqrt(membership.size)
        centres, _, _, _, objective, *_ = cmeans(
            X.T, self.n_clusters, exponent, tolerance, self.max_iter, init=membership
        )
        return centres, objective / len(X)


def _davies_bouldin(X: np.ndarray, centres: np.ndarray) -> float:
    clusters = pairwise_distances_argmin(X, centres)
    return davies_bouldin_score(X, clusters) if 1 < len(np.unique(clusters)) < len(X) else np.inf


class DensityCentroids(CentroidClusterer):
    """The means of DBSCAN's clusters in a subset, at the radius that makes `core_share` of it core rows."""

    def __init__(
        self, core_share: float = 0.9, min_samples: int = 10, max_rows: int = 4000, random_state: Seed = None
    ) -> None:
        self.core_share = core_share
        self.min_samples = min_samples
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        subset = random_rows(X, self.max_rows, check_random_state(self.random_state))
        neighbours = min(self.min_samples, len(subset))
        reach = NearestNeighbors(n_neighbors=neighbours).fit(subset).kneighbors(subset)[0][:, -1]
        found = DBSCAN(np.quantile(reach, self.core_share) + 1e-6, min_samples=neighbours).fit_predict(subset)
        self.cluster_centers_ = np.array([subset[found == cluster].mean(axis=0) for cluster in range(found.max() + 1)])
        self.labels_ = self._nearest(X)
        return self


Cost = Callable[[np.ndarray], np.ndarray]


class CentroidSearch(CentroidClusterer):
    """A population search on the k-means objective. `curve_` is the best cost after each iteration.

    A solution is all centroids concatenated into one vector, and starts as random rows.
    """

    n_clusters: int
    population: int
    max_rows: int
    random_state: Seed

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        rng = check_random_state(self.random_state)
        subset = random_rows(X, self.max_rows, rng)
        solutions = subset[rng.randint(len(subset), size=(self.population, self.n_clusters))]
        bounds = np.tile([subset.min(axis=0), subset.max(axis=0)], self.n_clusters)
        cost = partial(_mean_squared_distance, subset, np.square(subset).sum(axis=1).mean())
        best, self.curve_ = self._search(cost, solutions.reshape(self.population, -1), bounds, rng)
        self.cluster_centers_ = best.reshape(self.n_clusters, -1)
        self.labels_ = self._nearest(X)
        return self

    @abstractmethod
    def _search(
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, rng: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        """The best solution and the curve. `cost` scores a stack of solutions; `bounds` is lowest, then highest."""


def _mean_squared_distance(X: np.ndarray, mean_squared_length: float, solutions: np.ndarray) -> np.ndarray:
    """The k-means objective per row, for each solution."""
    centres = solutions.reshape(-1, X.shape[1])
    distances = -2 * centres @ X.T
    distances += np.square(centres).sum(axis=1, keepdims=True)
    return distances.reshape(len(solutions), -1, len(X)).min(axis=1).mean(axis=1) + mean_squared_length


RankWeights = Literal["cdf", "pdf"]


class AntColonyCentroids(CentroidSearch):
    """Socha and Dorigo's ant colony optimisation for continuous domains (ACOR), applied to centroids.

    Each ant samples a Gaussian around one of the `population` best solutions, chosen by its rank.
    `locality` is ACOR's q, and `spread` its xi. The "pdf" rank weights are the original bell; the "cdf" ones are an
    S-curve that treats the better half almost alike.
    """

    def __init__(
        self,
        n_clusters: int = 5,
        population: int = 20,
        ants: int = 20,
        iterations: int = 300,
        locality: float = 0.1,
        spread: float = 0.7,
        rank_weights: RankWeights = "cdf",
        max_rows: int = 2000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.population = population
        self.ants = ants
        self.iterations = iterations
        self.locality = locality
        self.spread = spread
        self.rank_weights = rank_weights
        self.max_rows = max_rows
        self.random_state = random_state

    def _search(
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, rng: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        chances = rank_chances(self.population, self.locality, self.rank_weights)
        costs, curve = cost(solutions), []
        for _ in range(self.iterations):
            best = np.argsort(costs, kind="stable")[: self.population]
            archive = solutions[best]
            guides = archive[rng.choice(self.population, self.ants, p=chances)]
            widths = self.spread * np.abs(archive - guides[:, None]).sum(axis=1) / max(self.population - 1, 1)
            found = rng.normal(guides, widths).clip(*bounds)
            solutions, costs = np.vstack([archive, found]), np.concatenate([costs[best], cost(found)])
            curve.append(float(costs.min()))
        return solutions[costs.argmin()], curve


def rank_chances(size: int, locality: float, shape: RankWeights) -> np.ndarray:
    """The chance that each solution, best first, guides an ant."""
    rank, deviation = np.arange(size), locality * size
    weights = {"cdf": norm.cdf(rank[::-1], rank.mean(), deviation), "pdf": norm.pdf(rank, 0, deviation)}[shape]
    return weights / weights.sum()


class SwarmCentroids(CentroidSearch):
    """Centroid search by mealpy's particle swarm ("pso") or imperialist competition ("ica").

    Needs the `baselines` extra. An iteration is `population` evaluations of the cost, so that every search gets the
    same number.
    """

    def __init__(
        self,
        n_clusters: int = 5,
        optimiser: Literal["pso", "ica"] = "pso",
        population: int = 20,
        iterations: int = 300,
        max_rows: int = 2000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.optimiser = optimiser
        self.population = population
        self.iterations = iterations
        self.max_rows = max_rows
        self.random_state = random_state

    def _search(
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, rng: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        try:
            mealpy = importlib.import_module("mealpy")
        except ModuleNotFoundError as error:
            if error.name != "mealpy":
                raise
            raise UserError('the PSO and ICA baselines need mealpy; run pip install ".[baselines]"') from error
        optimiser = {
            "pso": mealpy.PSO.OriginalPSO(self.iterations, self.population),
            "ica": mealpy.ICA.OriginalICA(self.iterations, self.population, empire_count=3),
        }[self.optimiser]
        # mealpy redraws a coordinate that leaves the bounds. Most centres lie on a bound, so clip instead, or the
        # search hardly advances.
        optimiser.amend_solution = lambda solution: solution.clip(*bounds)
        # ICA assigns colonies by the ratios of costs, and fails if an empire gets none. An offset evens the ratios.
        offset = cost(solutions).max() + 1e-9
        best, lowest = solutions[0], [np.inf]  # Tracked here, because ICA can lose its best solution.

        def objective(solution: np.ndarray) -> float:
            nonlocal best
            found = cost(solution[None])[0]
            if found < lowest[-1]:
                best = solution.copy()
            lowest.append(min(found, lowest[-1]))
            return found + offset

        optimiser.solve(
            {"obj_func": objective, "bounds": mealpy.FloatVar(*bounds), "minmax": "min", "log_to": None},
            starting_solutions=solutions,
            termination={"max_fe": self.population * (self.iterations + 1)},
            seed=rng.randint(2**31),
        )
        return best, lowest[: self.population : -self.population][::-1]
