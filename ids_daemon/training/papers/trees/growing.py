"""Growing a tree from the top down. C4.5 and Forest PA differ only in how they choose each split."""

from collections.abc import Callable

import numpy as np

from ids_daemon.training.papers.trees.node import Node
from ids_daemon.training.papers.trees.splits import find_splits

# Pruning recurses, so the depth must stay under Python's limit.
MAX_DEPTH = 150


class TrainingRows:
    """Labelled, weighted rows, with each value also held as its rank among the values of its feature."""

    def __init__(self, X: np.ndarray, labels: np.ndarray, nominal: np.ndarray) -> None:
        self.X = np.asfortranarray(X)
        self.labels = labels
        self.nominal = nominal
        self.weights = np.ones(len(X))
        self.values = [np.unique(column) for column in self.X.T]
        self.ranks = np.array([*map(np.searchsorted, self.values, self.X.T)], np.int32)
        self._table = np.zeros((max(map(len, self.values)), labels.max() + 1))

    def count(self, rows: np.ndarray) -> np.ndarray:
        """The weight of each class among the rows."""
        return np.bincount(self.labels[rows], self.weights[rows], self._table.shape[1]).astype(float)

    def splits(self, rows: np.ndarray, counts: np.ndarray, least: np.ndarray, *, gini: bool) -> np.ndarray:
        labels, weights = self.labels[rows], self.weights[rows]
        return find_splits(self.ranks, self.nominal, least, gini, rows, labels, weights, counts, self._table)

    def midpoint(self, feature: int, split: np.void) -> float:
        below, above = self.values[feature][[split["below"], split["above"]]].astype(float)
        middle = below / 2 + above / 2
        return middle if middle < above else below


def grow(data: TrainingRows, choose: Callable[[TrainingRows, np.ndarray, Node], bool]) -> Node:
    """`choose` writes a node's test into it, or returns False to leave it a leaf."""
    rows = np.flatnonzero(data.weights)
    root = Node(data.count(rows))
    pending = [(root, rows, 0)]
    while pending:
        node, rows, depth = pending.pop()
        if depth < MAX_DEPTH and np.count_nonzero(node.counts) > 1 and choose(data, rows, node):
            for branch in node.divide(data.X, rows):
                node.children.append(Node(data.count(branch)))
                pending.append((node.children[-1], branch, depth + 1))
    return root
