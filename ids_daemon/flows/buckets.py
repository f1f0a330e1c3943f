"""A fixed-size map from a hashed key to a slot, which forgets the least valuable key when a bucket is full.

A bucket is one cache line: eight tags, and for each the rank that its owner gave it.
"""

import numpy as np

from ids_daemon.jit import inlined

WAYS = 8
_TAGS, _RANKS = 0, 1


def new_buckets(capacity: int) -> np.ndarray:
    return np.zeros((-(-capacity // WAYS), 2, WAYS), np.uint32)


def slots_in(buckets: np.ndarray) -> int:
    return len(buckets) * WAYS


@inlined
def claim(buckets: np.ndarray, key: np.uint64) -> tuple[int, bool, bool]:
    """The key's slot, whether the key is new there, and whether it took another's place. Rank it afterwards."""
    bucket = np.int64((key >> np.uint64(32)) * np.uint64(len(buckets)) >> np.uint64(32))
    tag = np.uint32(key) | np.uint32(1)
    matches = 0
    for way in range(WAYS):
        matches += (way + 1) * (buckets[bucket, _TAGS, way] == tag)
    if matches:
        return bucket * WAYS + matches - 1, False, False  # type: ignore[return-value]
    lowest = np.int64(buckets[bucket, _RANKS, 0]) * WAYS
    for way in range(1, WAYS):
        lowest = min(lowest, np.int64(buckets[bucket, _RANKS, way]) * WAYS + way)
    way = lowest % WAYS  # type: ignore[assignment]
    taken = buckets[bucket, _TAGS, way] != 0
    buckets[bucket, _TAGS, way] = tag
    return bucket * WAYS + way, True, taken  # type: ignore[return-value]


@inlined
def set_rank(buckets: np.ndarray, slot: int, rank: int) -> None:
    """Ranks start at 1."""
    buckets[slot // WAYS, _RANKS, slot % WAYS] = rank


@inlined
def release(buckets: np.ndarray, slot: int) -> None:
    buckets[slot // WAYS, _TAGS, slot % WAYS] = buckets[slot // WAYS, _RANKS, slot % WAYS] = 0
