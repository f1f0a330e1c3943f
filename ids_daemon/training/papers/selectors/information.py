"""Mutual information between features and classes, after Fayyad and Irani's supervised discretisation."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy


class Information(NamedTuple):
    """In bits. The diagonal of `between` holds each feature's entropy."""

    between: np.ndarray
    with_class: np.ndarray
    class_entropy: float


def mutual_information(X: np.ndarray, labels: np.ndarray, nominal: np.ndarray) -> Information:
    columns = [*(_bins(X[:, column], labels, nominal[column]) for column in range(X.shape[1])), labels]
    sizes = [column.max() + 1 for column in columns]
    joint = np.empty((len(columns), len(columns)))
    for first, column in enumerate(columns):
        for second in range(first + 1):
            pairs = np.bincount(column * sizes[second] + columns[second])
            joint[first, second] = joint[second, first] = _bits(pairs) / len(X)
    entropy = joint.diagonal()
    shared = entropy[:, None] + entropy - joint
    shared[shared < 1e-12] = 0
    return Information(shared[:-1, :-1], shared[-1, :-1], entropy[-1])


def _bins(column: np.ndarray, labels: np.ndarray, nominal: bool) -> np.ndarray:
    values, ranks = np.unique(column, return_inverse=True)
    if nominal:
        return ranks
    classes = labels.max() + 1
    table = np.bincount(ranks * classes + labels, minlength=len(values) * classes).reshape(-1, classes)
    return np.searchsorted(description_length_cuts(table), np.arange(len(values)), side="right")[ranks]


def description_length_cuts(table: np.ndarray) -> list[int]:
    """The rows of a table of values by classes at which a new bin starts."""
    cuts, pending = [], [(0, len(table))]
    while pending:
        start, end = pending.pop()
        if cut := _worthwhile_cut(table[start:end]):
            cuts.append(start + cut)
            pending += [(start, start + cut), (start + cut, end)]
    return sorted(cuts)


def _worthwhile_cut(table: np.ndarray) -> int:
    """The cut of least class entropy if it saves more bits than describing it costs, else 0."""
    if len(table) < 2:
        return 0
    whole, low = table.sum(axis=0), table.cumsum(axis=0)[:-1]
    best = int(np.argmin(_bits(low) + _bits(whole - low)))
    parts = np.array([whole, low[best], whole - low[best]])
    bits, classes = _bits(parts), np.count_nonzero(parts, axis=1)
    codebooks = classes * bits / parts.sum(axis=1)
    cost = np.log2(len(low)) + np.log2(3.0 ** classes[0] - 2) - (codebooks[0] - codebooks[1:].sum())
    return best + 1 if bits[0] - bits[1:].sum() > max(cost, 1e-9) else 0


def _bits(counts: np.ndarray) -> np.ndarray:
    """The entropy along the last axis, times the number of rows counted."""
    total = counts.sum(axis=-1)
    return (xlogy(total, total) - xlogy(counts, counts).sum(axis=-1)) / np.log(2)
