"""The kernel that finds the best split of a tree node's rows on each feature."""

import numpy as np

from ids_daemon.jit import allocating_kernel, inlined

SPLIT = np.dtype(
    [
        ("gain", "f8"),  # The fall in impurity per unit of weight; 0 if no split is allowed.
        ("split_entropy", "f8"),  # The entropy of the branch sizes, in bits.
        ("candidates", "i8"),  # How many splits were allowed.
        ("below", "i8"),  # The ranks of the values on the two sides of the best threshold.
        ("above", "i8"),
    ],
    align=True,
)


@inlined
def _plogp(weight: float) -> float:
    return weight * np.log2(weight) if weight > 1e-9 else 0.0


@inlined
def _impurity(counts: np.ndarray, gini: bool) -> float:
    """Gini impurity or entropy, times the total weight."""
    total = terms = 0.0
    for count in counts:
        total += count
        terms += count * count if gini else _plogp(count)
    return total - terms / total if gini else _plogp(total) - terms


@inlined
def _best_threshold(
    table: np.ndarray,
    ranks: np.ndarray,
    counts: np.ndarray,
    least: float,
    gini: bool,
    sides: np.ndarray,
    split: np.void,
) -> None:
    total, before, low_weight = counts.sum(), _impurity(counts, gini), 0.0
    for label in range(len(counts)):
        sides[0, label], sides[1, label] = 0.0, counts[label]
    for place in range(len(ranks) - 1):
        for label in range(len(counts)):
            moved = table[ranks[place], label]
            sides[0, label] += moved
            sides[1, label] -= moved
            low_weight += moved
        if min(low_weight, total - low_weight) < least:
            continue
        split["candidates"] += 1
        gain = (before - _impurity(sides[0], gini) - _impurity(sides[1], gini)) / total
        if gain > split["gain"] + 1e-9:
            split["gain"], split["below"], split["above"] = gain, ranks[place], ranks[place + 1]
            split["split_entropy"] = (_plogp(total) - _plogp(low_weight) - _plogp(total - low_weight)) / total


@inlined
def _branch_per_category(
    table: np.ndarray, ranks: np.ndarray, counts: np.ndarray, least: float, gini: bool, split: np.void
) -> None:
    total = counts.sum()
    gain, split_entropy, large_branches = _impurity(counts, gini), _plogp(total), 0
    for rank in ranks:
        weight = table[rank].sum()
        gain -= _impurity(table[rank], gini)
        split_entropy -= _plogp(weight)
        large_branches += weight >= least
    if large_branches >= 2:
        split["gain"], split["split_entropy"], split["candidates"] = gain / total, split_entropy / total, 1


@allocating_kernel
def find_splits(
    ranks: np.ndarray,
    nominal: np.ndarray,
    least: np.ndarray,
    gini: bool,
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """One SPLIT per feature, with at least `least[feature]` of weight on each side.

    `labels` and `weights` are those of `rows`. `table` is zeroed scratch space of ranks by classes. Counting by
    rank sorts only the distinct values of a node, and traffic has few.
    """
    splits = np.zeros(len(ranks), SPLIT)
    seen = np.zeros(len(table), np.bool_)
    present = np.empty(len(rows), np.int32)
    sides = np.empty((2, len(counts)))
    for feature in range(len(ranks)):
        column, distinct = ranks[feature], 0
        for place in range(len(rows)):
            rank = column[rows[place]]
            table[rank, labels[place]] += weights[place]
            if not seen[rank]:
                seen[rank], present[distinct] = True, rank
                distinct += 1
        found = present[:distinct]
        found.sort()
        if nominal[feature]:
            _branch_per_category(table, found, counts, least[feature], gini, splits[feature])
        else:
            _best_threshold(table, found, counts, least[feature], gini, sides, splits[feature])
        for rank in found:
            table[rank], seen[rank] = 0.0, False
    return splits
