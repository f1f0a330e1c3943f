"""C4.5's error-based pruning, with subtree raising."""

import math
from statistics import NormalDist

import numpy as np

from ids_daemon.training.papers.trees.growing import TrainingRows
from ids_daemon.training.papers.trees.node import Node

# C4.5 takes the simpler tree unless it is worse by this many errors.
_TOLERANCE = 0.1


def collapse(node: Node) -> float:
    """Turn into leaves the subtrees that correct no training error. Returns the errors that remain."""
    as_leaf = node.counts.sum() - node.counts.max()
    if node.children and (as_tree := sum(map(collapse, node.children))) < as_leaf - 1e-3:
        return as_tree
    node.make_leaf()
    return as_leaf


class Pruner:
    """Replaces a subtree with a leaf, or with its largest branch, where that lowers the pessimistic error."""

    def __init__(self, data: TrainingRows, confidence: float) -> None:
        self._data = data
        self._confidence = confidence
        self._z = NormalDist().inv_cdf(1 - confidence)

    def prune(self, node: Node, rows: np.ndarray) -> float:
        """Prune the subtree that the rows reach, and return its estimated errors."""
        node.counts = self._data.count(rows)
        as_leaf = self._leaf_errors(node.counts)
        while node.children:
            as_tree = sum(map(self.prune, node.children, node.divide(self._data.X, rows)))
            largest = max(node.children, key=lambda child: child.counts.sum())
            as_branch = self._errors_if_given(largest, rows)
            if as_leaf <= min(as_tree, as_branch) + _TOLERANCE:
                node.make_leaf()
            elif as_branch <= as_tree + _TOLERANCE:
                vars(node).update(vars(largest), counts=node.counts)
            else:
                return as_tree
        return as_leaf

    def _errors_if_given(self, node: Node, rows: np.ndarray) -> float:
        if not len(rows):
            return 0.0
        if not node.children:
            return self._leaf_errors(self._data.count(rows))
        return sum(map(self._errors_if_given, node.children, node.divide(self._data.X, rows)))

    def _leaf_errors(self, counts: np.ndarray) -> float:
        total = float(counts.sum())
        return self._upper_limit(total, total - float(counts.max())) if total else 0.0

    def _upper_limit(self, total: float, errors: float) -> float:
        """The upper confidence limit of a binomial count: exact at no errors, else Wilson's with continuity."""
        if errors < 1:
            none = total * (1 - self._confidence ** (1 / total))
            return none + errors * (self._upper_limit(total, 1) - none) if errors else none
        if errors + 0.5 >= total:
            return max(total, errors)
        rate, z2 = (errors + 0.5) / total, self._z**2
        spread = self._z * math.sqrt(rate * (1 - rate) / total + z2 / (4 * total**2))
        return total * (rate + z2 / (2 * total) + spread) / (1 + z2 / total)
