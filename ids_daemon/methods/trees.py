"""The decision trees that scikit-learn lacks: C4.5 and Forest PA.

Both are grown from the top down by `grow`, and differ in how they choose each split.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist
from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from ids_daemon.methods.base import Classifier, Seed, column_mask
from ids_daemon.methods.export import Tree
from ids_daemon.methods.tree_splits import find_splits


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


class C45Classifier(Classifier):
    """Quinlan's C4.5, release 8: grown by gain ratio and pruned by pessimistic error, with Weka's J48 defaults.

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
        # Release 8's penalty: subtract the bits needed to identify the threshold among the candidates.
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


_GAP_BETWEEN_LEVELS = 1e-4


class ForestPAClassifier(Classifier):
    """Adnan and Islam's Forest by Penalizing Attributes: bagged CART trees with a weight on each feature's gain.

    The nearer to the root the last tree tested a feature, the lower its weight in the next; it recovers while
    the feature goes unused. `feature_weights_` holds the weights that each tree was grown with.
    """

    def __init__(self, n_estimators: int = 10, min_leaf: int = 2, random_state: Seed = None) -> None:
        self.n_estimators = n_estimators
        self.min_leaf = min_leaf
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        rng = check_random_state(self.random_state)
        data = TrainingRows(X, labels, np.zeros(X.shape[1], bool))
        weights, recovery = np.ones(X.shape[1]), np.zeros(X.shape[1])
        self.trees_: list[Node] = []
        self.feature_weights_ = np.empty((self.n_estimators, X.shape[1]))
        for index in range(self.n_estimators):
            self.feature_weights_[index] = weights
            data.weights = np.bincount(rng.randint(len(X), size=len(X)), minlength=len(X)).astype(float)
            self.trees_.append(grow(data, partial(self._choose, weights)))
            weights = np.minimum(weights + recovery, 1)
            levels, height = _first_levels(self.trees_[-1])
            for feature, level in levels.items():
                weights[feature] = rng.uniform(*_weight_range(level))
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


def flatten(root: Node) -> Tree:
    """The tree as a model file's binary tests. A branch for each category becomes a binary search among them."""
    nodes, children = [root], []
    for place, node in enumerate(nodes):  # The list grows as it is read.
        node = nodes[place] = node if node.categories is None else _search(node, _ranges(node))
        children.append((len(nodes), len(nodes) + 1) if node.children else (-1, -1))
        nodes.extend(child if child.counts.any() else Node(node.counts) for child in node.children)
    left, right = np.array(children).T
    features, thresholds = np.array([node.feature for node in nodes]), np.array([node.threshold for node in nodes])
    return Tree(left, right, features, thresholds, np.array([node.counts for node in nodes]))


def _ranges(node: Node) -> list[tuple[float, Node]]:
    """The highest value of each range, and where it leads. Unknown categories get the node's own counts."""
    assert node.categories is not None
    ranges = []
    for category, child in zip(node.categories.astype(np.float32), node.children, strict=True):
        if child.counts.any():
            ranges += [
                (float(np.nextafter(category, np.float32(-np.inf))), Node(node.counts)),
                (float(category), child),
            ]
    return [*ranges, (np.inf, Node(node.counts))]


def _search(node: Node, ranges: list[tuple[float, Node]]) -> Node:
    if len(ranges) == 1:
        return ranges[0][1]
    low, high = ranges[: len(ranges) // 2], ranges[len(ranges) // 2 :]
    return Node(node.counts, node.feature, low[-1][0], children=[_search(node, low), _search(node, high)])
