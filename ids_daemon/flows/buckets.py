"""A fixed-size map from a hashed key to a slot, which forgets the least valuable key when a bucket is full.

A bucket is one cache line: eight tags, and for each the rank that its owner gave it.
"""

import numpy as np

from ids_daemon.jit import inlined
from ids_daemon.memory import aligned_zeros

WAYS = 8
_TAGS, _RANKS = 0, 1


def new_buckets(capacity: int) -> np.ndarray:
    return aligned_zeros((-(-capacity // WAYS), 2, WAYS), np.uint32)


def slots_in(buckets: np.ndarray) -> int:
    return len(buckets) * WAYS


@inlined
def bucket_of(buckets: np.ndarray, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(32)) * np.uint64(len(buckets)) >> np.uint64(32)


@inlined
def locate(buckets: np.ndarray, key: np.uint64) -> tuple[int, bool]:
    """The slot that the key has or would get, and whether it has it."""
    bucket, tag, lowest = bucket_of(buckets, key), _tag(key), 1 << 62
    for way in range(WAYS):
        rank = -1 if buckets[bucket, _TAGS, way] == tag else np.int64(buckets[bucket, _RANKS, way])
        lowest = min(lowest, rank * WAYS + way)  # type: ignore[assignment]
    return np.int64(bucket) * WAYS + (lowest & WAYS - 1), lowest < 0  # type: ignore[return-value]


@inlined
def claim(buckets: np.ndarray, key: np.uint64) -> tuple[int, bool, bool]:
    """The key's slot, whether the key is new there, and whether it took another's place. Rank it afterwards."""
    slot, found = locate(buckets, key)
    bucket, way = _place(slot)
    taken = (buckets[bucket, _TAGS, way] != 0) & (not found)
    buckets[bucket, _TAGS, way] = _tag(key)
    return slot, not found, taken


@inlined
def set_rank(buckets: np.ndarray, slot: int, rank: int) -> None:
    """Ranks start at 1."""
    bucket, way = _place(slot)
    buckets[bucket, _RANKS, way] = rank


@inlined
def release(buckets: np.ndarray, slot: int) -> None:
    bucket, way = _place(slot)
    buckets[bucket, _TAGS, way] = buckets[bucket, _RANKS, way] = 0


@inlined
def _tag(key: np.uint64) -> np.uint32:
    return np.uint32(key | np.uint64(1))


@inlined
def _place(slot: int) -> tuple[np.uint64, np.uint64]:
    return np.uint64(slot) // np.uint64(WAYS), np.uint64(slot) % np.uint64(WAYS)
