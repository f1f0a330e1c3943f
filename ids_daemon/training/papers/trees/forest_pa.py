"""Adnan and Islam's Forest by Penalizing Attributes."""

from functools import partial
from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from ids_daemon.training.papers.base import Classifier, Seed
from ids_daemon.training.papers.trees.growing import TrainingRows, grow
from ids_daemon.training.papers.trees.node import Node

_GAP_BETWEEN_LEVELS = 1e-4


class ForestPAClassifier(Classifier):
    """Bagged CART trees in which a feature's Gini gain is multiplied by a weight.

    The nearer to the root the last tree tested a feature, the lower its weight in the next; it recovers while
    the feature goes unused. `feature_weights_` holds the weights that each tree was grown with.
    """

    def __init__(self, n_estimators: int = 10, min_leaf: int = 2, random_state: Seed = None) -> None:
        self.n_estimators = n_estimators
        self.min_leaf = min_leaf
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        random = check_random_state(self.random_state)
        data = TrainingRows(X, labels, np.zeros(X.shape[1], bool))
        weights, recovery = np.ones(X.shape[1]), np.zeros(X.shape[1])
        self.trees_: list[Node] = []
        self.feature_weights_ = np.empty((self.n_estimators, X.shape[1]))
        for index in range(self.n_estimators):
            self.feature_weights_[index] = weights
            data.weights = np.bincount(random.randint(len(X), size=len(X)), minlength=len(X)).astype(float)
            self.trees_.append(grow(data, partial(self._choose, weights)))
            weights = np.minimum(weights + recovery, 1)
            levels, height = _first_levels(self.trees_[-1])
            for feature, level in levels.items():
                weights[feature] = random.uniform(*_weight_range(level))
                recovery[feature] = (1 - weights[feature]) / (height + 1 - level)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = np.asfortranarray(self._scored_data(X))
        return np.mean([tree.probabilities(X) for tree in self.trees_], axis=0)

    def _choose(self, weights: np.ndarray, data: TrainingRows, rows: np.ndarray, node: Node) -> bool:
        splits = data.splits(rows, node.counts, np.full(len(weights), float(self.min_leaf)), gini=True)
        merit = splits["gain"] * weights
        if merit.max() <= 0:
            return False
        node.feature = int(merit.argmax())
        node.threshold = data.midpoint(node.feature, splits[node.feature])
        return True


def _first_levels(tree: Node) -> tuple[dict[int, int], int]:
    """The level nearest the root (1) at which each feature is tested, and the lowest level of any test."""
    tests = sorted(((depth + 1, node.feature) for node, depth in tree.walk() if node.children), reverse=True)
    return {feature: level for level, feature in tests}, tests[0][0] if tests else 0


def _weight_range(level: int) -> tuple[float, float]:
    return np.exp(-1 / (level - 1)) + _GAP_BETWEEN_LEVELS if level > 1 else 0.0, np.exp(-1 / level)
