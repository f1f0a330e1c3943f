"""Socha and Dorigo's ant colony optimisation for continuous domains (ACOR), applied to centroids."""

from typing import Literal

import numpy as np
from scipy.stats import norm

from ids_daemon.training.papers.base import Seed
from ids_daemon.training.papers.clusterers.search import CentroidSearch, Cost

RankWeights = Literal["cdf", "pdf"]


class AntColonyCentroids(CentroidSearch):
    """Each ant samples a Gaussian around one of the `population` best solutions, chosen by its rank.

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
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, random: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        chances = rank_chances(self.population, self.locality, self.rank_weights)
        costs, curve = cost(solutions), []
        for _ in range(self.iterations):
            best = np.argsort(costs, kind="stable")[: self.population]
            archive = solutions[best]
            guides = archive[random.choice(self.population, self.ants, p=chances)]
            widths = self.spread * np.abs(archive - guides[:, None]).sum(axis=1) / max(self.population - 1, 1)
            found = random.normal(guides, widths).clip(*bounds)
            solutions, costs = np.vstack([archive, found]), np.concatenate([costs[best], cost(found)])
            curve.append(float(costs.min()))
        return solutions[costs.argmin()], curve


def rank_chances(size: int, locality: float, shape: RankWeights) -> np.ndarray:
    """The chance that each solution, best first, guides an ant."""
    rank, deviation = np.arange(size), locality * size
    weights = {"cdf": norm.cdf(rank[::-1], rank.mean(), deviation), "pdf": norm.pdf(rank, 0, deviation)}[shape]
    return weights / weights.sum()
