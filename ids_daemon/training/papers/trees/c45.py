"""Quinlan's C4.5, release 8."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ids_daemon.training.papers.base import Classifier, column_mask
from ids_daemon.training.papers.trees.growing import TrainingRows, grow
from ids_daemon.training.papers.trees.node import Node
from ids_daemon.training.papers.trees.pruning import Pruner, collapse


class C45Classifier(Classifier):
    """A tree grown by gain ratio and pruned by pessimistic error. The defaults are those of Weka's J48.

    `nominal` lists the columns that hold categories, which get one branch each. A lower `confidence` prunes
    more, and None not at all. At least two branches of a split hold `min_leaf` rows.
    """

    def __init__(self, nominal: Sequence[int] = (), confidence: float | None = 0.25, min_leaf: int = 2) -> None:
        self.nominal = nominal
        self.confidence = confidence
        self.min_leaf = min_leaf

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        data = TrainingRows(X, labels, column_mask(self.nominal, X))
        self.tree_ = grow(data, self._choose)
        collapse(self.tree_)
        if self.confidence is not None:
            Pruner(data, self.confidence).prune(self.tree_, np.arange(len(X)))
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.tree_.probabilities(X)

    def _choose(self, data: TrainingRows, rows: np.ndarray, node: Node) -> bool:
        total = node.counts.sum()
        least_beside_threshold = max(self.min_leaf, min(25, 0.1 * total / len(node.counts)))
        least = np.where(data.nominal, self.min_leaf, least_beside_threshold)
        splits = data.splits(rows, node.counts, least, gini=False)
        # A threshold pays for the bits that name it among the candidates.
        gain = splits["gain"] - np.log2(np.maximum(splits["candidates"], 1)) / total
        allowed = (splits["candidates"] > 0) & (data.nominal | (gain > 1e-6))
        if not allowed.any():
            return False
        # Gain ratio favours lopsided splits, so only those of at least average gain compete.
        competing = allowed & (gain >= gain[allowed].mean() - 1e-3)
        ratio = np.divide(gain, splits["split_entropy"], out=np.zeros_like(gain), where=competing)
        if ratio.max() <= 1e-6:
            return False
        node.feature = int(np.argmax(ratio >= ratio.max() - 1e-6))
        values = data.values[node.feature]
        if data.nominal[node.feature]:
            node.categories = values
        else:  # C4.5's thresholds are values that occur in the training data.
            node.threshold = float(values[values <= data.midpoint(node.feature, splits[node.feature])][-1])
        return True
