"""A decision tree whose nodes test a threshold or have one branch per category."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Node:
    """A leaf has no children. With `categories` there is a child for each; without, `<= threshold` goes first."""

    counts: np.ndarray
    """The training weight of each class."""
    feature: int = -1
    threshold: float = 0.0
    categories: np.ndarray | None = None
    children: list["Node"] = field(default_factory=list)

    def make_leaf(self) -> None:
        self.feature, self.categories, self.children = -1, None, []

    def divide(self, X: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """The rows that go down each branch. A category that training never saw goes down none."""
        values = X[rows, self.feature]
        if self.categories is None:
            low = values <= self.threshold
            return [rows[low], rows[~low]]
        order = np.argsort(values, kind="stable")
        starts, ends = (np.searchsorted(values[order], self.categories, side) for side in ("left", "right"))
        return [rows[order[start:end]] for start, end in zip(starts, ends, strict=True)]

    def walk(self, depth: int = 0) -> Iterator[tuple["Node", int]]:
        """Every node of the subtree, with its depth."""
        pending = [(self, depth)]
        while pending:
            node, depth = pending.pop()
            yield node, depth
            pending.extend((child, depth + 1) for child in node.children)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """The class shares of the last node on each row's path that training reached."""
        shares = np.empty((len(X), len(self.counts)))
        pending = [(self, np.arange(len(X)))]
        while pending:
            node, rows = pending.pop()
            if not len(rows) or not node.counts.any():
                continue
            shares[rows] = node.counts / node.counts.sum()
            if node.children:
                pending.extend(zip(node.children, node.divide(X, rows), strict=True))
        return shares
