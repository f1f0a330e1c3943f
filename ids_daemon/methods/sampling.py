"""Shrinking a weighted table without biasing it: merging equal rows, and sampling rows by weight."""

import numpy as np

_ROWS_AT_ONCE = 1 << 14


def distinct_rows(rows: np.ndarray, tags: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge float32 rows that are equal and have the same tag, and leave out those without weight.

    Returns one index for each distinct row, each row's place among those (or -1), and their summed weights. The order
    depends on the values alone, not on the order of the table.
    """
    factors = np.random.default_rng(0).integers(2**64, size=rows.shape[1] + 1, dtype=np.uint64) | np.uint64(1)
    hashes = tags.astype(np.uint64) * factors[-1]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        mixed = np.ascontiguousarray(rows[start : start + _ROWS_AT_ONCE]).view(np.uint32) * factors[:-1]
        hashes[start : start + _ROWS_AT_ONCE] += (mixed ^ (mixed >> np.uint64(29))) @ factors[:-1]
    weighted = np.flatnonzero(weights)
    _, first, inverse = np.unique(hashes[weighted], return_index=True, return_inverse=True)
    places = np.full(len(rows), -1)
    places[weighted] = inverse
    return weighted[first], places, np.bincount(inverse, weights[weighted])


def inclusion_chances(weights: np.ndarray, wanted: float, ceiling: np.ndarray | float = 1.0) -> np.ndarray:
    """Each row's chance to be drawn, in proportion to its weight up to `ceiling`, so that about `wanted` rows are.

    A drawn row then stands for `weight / chance`.
    """
    ceilings = np.broadcast_to(ceiling, weights.shape)
    if ceilings.sum() <= wanted:
        return ceilings.astype(np.float64)
    factor = wanted / weights.sum()
    for _ in range(8):  # Rows at their ceiling leave a shortfall, so raise the others' chances to make it up.
        factor *= wanted / np.minimum(factor * weights, ceilings).sum()
    return np.minimum(factor * weights, ceilings)
