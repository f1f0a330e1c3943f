"""A tree as the arrays of binary tests that a model file holds."""

import numpy as np

from ids_daemon.training.export import Tree
from ids_daemon.training.papers.trees.node import Node


def flatten(root: Node) -> Tree:
    """A branch for each category becomes a binary search among them."""
    nodes, children = [root], []
    for place, node in enumerate(nodes):  # The list grows as it is read.
        node = nodes[place] = node if node.categories is None else _search(node, _ranges(node))
        children.append((len(nodes), len(nodes) + 1) if node.children else (-1, -1))
        nodes.extend(child if child.counts.any() else Node(node.counts) for child in node.children)
    left, right = np.array(children).T
    features, thresholds = np.array([node.feature for node in nodes]), np.array([node.threshold for node in nodes])
    return Tree(left, right, features, thresholds, np.array([node.counts for node in nodes]))


def _ranges(node: Node) -> list[tuple[float, Node]]:
    """The highest value of each range, and where it leads. Between the categories, the node itself answers."""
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
