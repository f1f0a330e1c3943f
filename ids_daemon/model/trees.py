"""The expert that is a weighted average of decision trees, and the kernel that walks them."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ids_daemon.jit import inlined, kernel
from ids_daemon.model.checks import require, require_array, require_range

LEAF = -1
MAX_TREES = 2048
MAX_DEPTH = 1024

_NODE = np.dtype([("threshold", "f4"), ("input", "u4"), ("next", "u4"), ("leaf", "i4")], align=True)
_STEPS_AT_ONCE = 8
_JURY, _UNANIMOUS = 4, 0.97  # So many trees, and the share of their weight that one class must have.


class Trees(Struct, frozen=True, forbid_unknown_fields=True, tag="trees"):
    """All nodes level by level, roots first. So the k-th split's children are nodes `trees + 2k` and the next."""

    classes: list[str]
    weights: np.ndarray
    """One for each tree. They sum to 1."""
    inputs: np.ndarray
    """For each node, the input that it tests, or LEAF."""
    thresholds: np.ndarray
    """For each split. A larger input goes to the second child."""
    leaves: np.ndarray
    """For each leaf, the probability of each class."""

    def check(self, inputs: int) -> None:
        require_array("tree weights", self.weights, np.float32, None)
        require(0 < len(self.weights) <= MAX_TREES, f"an expert must have 1 to {MAX_TREES} trees")
        require_range("tree weights", self.weights, 0, 1)
        require(abs(self.weights.sum() - 1) < 1e-3, "the tree weights do not sum to 1")
        require_array("tree thresholds", self.thresholds, np.float32, None)
        splits = len(self.thresholds)
        require_array("tree inputs", self.inputs, np.int16, len(self.weights) + 2 * splits)
        require_range("tree inputs", self.inputs, LEAF, inputs - 1)
        require((self.inputs != LEAF).sum() == splits, "the trees' splits and thresholds differ in number")
        require_array("tree leaves", self.leaves, np.float32, len(self.weights) + splits, len(self.classes))
        require_range("tree leaves", self.leaves, 0, 1)
        require((abs(self.leaves.sum(axis=1) - 1) < 1e-3).all(), "a leaf's probabilities do not sum to 1")
        self.tree_of_nodes()

    def tree_of_nodes(self) -> np.ndarray:
        """Which tree each node is in. A node that no root leads to would be part of a cycle."""
        levels, end = [np.arange(len(self.weights), dtype=np.int16)], 0
        while len(level := levels[-1]):
            require(len(levels) <= MAX_DEPTH + 1, f"a tree is deeper than {MAX_DEPTH}")
            end += len(level)
            levels.append(np.repeat(level[self.inputs[end - len(level) : end] != LEAF], 2))
        require(end == len(self.inputs), "the trees have a cycle")
        return np.concatenate(levels)


class PackedTrees:
    """The trees of all clusters in one table."""

    def __init__(self, experts: Mapping[int, Trees], clusters: int, classes: list[str]) -> None:
        self._nodes = np.zeros(sum(len(trees.inputs) for trees in experts.values()), _NODE)
        self._shares = np.zeros((sum(len(trees.leaves) for trees in experts.values()), len(classes)), np.float32)
        self._roots = np.zeros((clusters, 2), np.int32)
        first_node = first_leaf = 0
        for cluster, trees in experts.items():
            nodes = self._nodes[first_node : first_node + len(trees.inputs)]
            split, leaves = trees.inputs != LEAF, first_leaf + np.arange(len(trees.leaves))
            nodes["input"][split] = trees.inputs[split]
            nodes["threshold"][split] = trees.thresholds
            nodes["next"][split] = first_node + len(trees.weights) + 2 * np.arange(len(trees.thresholds))
            nodes["leaf"][split] = LEAF
            # A leaf is a split that always leads to itself, so a step has no branch.
            nodes["threshold"][~split] = np.inf
            nodes["next"][~split] = first_node + np.flatnonzero(~split)
            nodes["leaf"][~split] = leaves
            weights = trees.weights[trees.tree_of_nodes()[~split]]
            for name, probabilities in zip(trees.classes, trees.leaves.T, strict=True):
                self._shares[leaves, classes.index(name)] = probabilities * weights
            self._roots[cluster] = first_node, len(trees.weights)
            first_node, first_leaf = first_node + len(nodes), first_leaf + len(leaves)
        self._most_trees = int(self._roots[:, 1].max())

    def add_probabilities(
        self, points: np.ndarray, cluster: np.ndarray, lowest: float, totals: np.ndarray, hasty: bool = False
    ) -> None:
        """Add to zeroed `totals`. A row is left unfinished once its attack score cannot reach `lowest`.

        With `hasty`, the first few trees of a forest stand for all of them where they agree beyond doubt. A row is
        also left once a share s of the trees have given it a mean attack score below s times `lowest`.
        """
        work = np.empty((3 + self._most_trees, len(cluster)), np.uint32)
        _walk(points, cluster, self._roots, self._nodes, self._shares, np.float32(lowest), _JURY * hasty, work, totals)


@kernel
def _walk(
    points: np.ndarray,
    cluster: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    shares: np.ndarray,
    lowest: np.float32,
    jury: int,
    work: np.ndarray,
    totals: np.ndarray,
) -> None:
    undecided, walking, places, reached = work[0], work[1], work[2], work[3:]
    count = 0
    for row in range(len(cluster)):
        undecided[count] = row
        count += roots[cluster[row], 1] > 0
    for tree in range(len(reached)):
        for slot in range(count):
            walking[slot], places[slot] = undecided[slot], roots[np.uint16(cluster[undecided[slot]]), 0] + tree
        leaves = reached[tree]
        _descend(points, nodes, walking, places, count, leaves)
        for slot in range(count):
            totals[undecided[slot], 0] += shares[leaves[undecided[slot]], 0]
        remaining = 0
        for slot in range(count):
            at = undecided[slot]
            reachable = max(np.float32(1 - totals[at, 0]), np.float32(0)) >= lowest
            trees = roots[np.uint16(cluster[at]), 1]
            if 0 < jury <= tree + 1 < trees:
                asked = (tree + 1) / trees
                reachable &= asked - totals[at, 0] >= asked * asked * lowest
                if reachable and tree + 1 == jury and _is_unanimous(shares, reached[:jury], at, totals[at]):
                    continue
            if tree + 1 < trees:
                undecided[np.uint64(remaining)] = at
                remaining += int(reachable)
            elif reachable:
                for walked in range(tree + 1):
                    leaf = reached[walked, at]
                    for label in range(1, shares.shape[1]):
                        totals[at, np.uint64(label)] += shares[leaf, np.uint64(label)]
        count = remaining


@inlined
def _is_unanimous(shares: np.ndarray, reached: np.ndarray, row: int, totals: np.ndarray) -> bool:
    """If so, the row's totals become the mean of these trees."""
    weight = most = 0.0
    for label in range(len(totals)):
        share = 0.0
        for tree in range(len(reached)):
            share += shares[reached[tree, row], np.uint64(label)]
        weight, most = weight + share, max(most, share)
    if most < _UNANIMOUS * weight:
        return False
    for label in range(len(totals)):
        share = 0.0
        for tree in range(len(reached)):
            share += shares[reached[tree, row], np.uint64(label)]
        totals[label] = share / weight
    return True


@inlined
def _descend(
    points: np.ndarray, nodes: np.ndarray, rows: np.ndarray, places: np.ndarray, count: int, leaves: np.ndarray
) -> None:
    """Take the first `count` rows from their places to their leaves.

    All rows take a step together: their loads overlap, where one row alone would wait for each in turn.
    Indices are unsigned to spare numba's test for negative ones.
    """
    while count:
        for _ in range(_STEPS_AT_ONCE):
            for slot in range(count):
                node = nodes[places[slot]]
                places[slot] = node["next"] + (points[node["input"], rows[slot]] > node["threshold"])
        for slot in range(count):
            leaves[rows[slot]] = nodes[places[slot]]["leaf"]
        remaining = 0
        for slot in range(count):
            row, place = rows[slot], places[slot]
            rows[np.uint64(remaining)], places[np.uint64(remaining)] = row, place
            remaining += int(np.int32(leaves[row]) == LEAF)
        count = remaining
