"""Centroid search by mealpy's particle swarm and imperialist competition: the ant colony's rivals."""

import importlib
from typing import Literal

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.training.papers.base import Seed
from ids_daemon.training.papers.clusterers.search import CentroidSearch, Cost


class SwarmCentroids(CentroidSearch):
    """`optimiser` is "pso" or "ica". Needs the `baselines` extra.

    An iteration is `population` evaluations of the cost, so that every search gets the same number.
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
        self, cost: Cost, solutions: np.ndarray, bounds: np.ndarray, random: np.random.RandomState
    ) -> tuple[np.ndarray, list[float]]:
        try:
            mealpy = importlib.import_module("mealpy")
        except ImportError as error:
            raise UserError('the PSO and ICA baselines need mealpy; run pip install ".[baselines]"') from error
        optimiser = {
            "pso": mealpy.PSO.OriginalPSO(self.iterations, self.population),
            "ica": mealpy.ICA.OriginalICA(self.iterations, self.population, empire_count=3),
        }[self.optimiser]
        # Its swarm redraws a coordinate that leaves the bounds, and then hardly advances: most centres lie on them.
        optimiser.amend_solution = lambda solution: solution.clip(*bounds)
        # mealpy shares out colonies by the ratios of costs, and fails if an empire gets none. An offset evens them.
        offset = cost(solutions).max() + 1e-9
        best, lowest = solutions[0], [np.inf]  # Its empires can lose the best solution that they saw.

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
            seed=random.randint(2**31),
        )
        return best, lowest[: self.population : -self.population][::-1]
