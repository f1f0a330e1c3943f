"""Look-ups inside kernels: the integer hash, a fixed-size map built on it, and a search among address ranges.

The map takes a hashed key to a slot. Each bucket is one cache line with eight tags, and for each the rank that its
owner gave it. When a bucket is full, the key with the lowest rank is forgotten.
"""

import numpy as np

from ids_daemon.addresses import FIRST, LAST
from ids_daemon.jit import inlined
from ids_daemon.memory import aligned_zeros


@inlined
def mix(state: np.uint64, value: int | np.uint64) -> np.uint64:
    """Fold a value into a hash, with SplitMix64's finaliser."""
    bits = (np.uint64(state) + np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


WAYS = 8
_TAGS, _RANKS = 0, 1


def new_buckets(capacity: int) -> np.ndarray:
    return aligned_zeros((-(-capacity // WAYS), 2, WAYS), np.uint32)


def slots_in(buckets: np.ndarray) -> int:
    return len(buckets) * WAYS


def used_slots(buckets: np.ndarray) -> np.ndarray:
    return np.flatnonzero(buckets[:, _TAGS])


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


@inlined
def in_ranges(ranges: np.ndarray, address: np.ndarray) -> bool:
    """Whether the `ranges` of an AddressSet hold the address."""
    wanted, low, high = (address[0], address[1]), 0, len(ranges)
    while low < high:
        middle = (low + high) // 2
        if (ranges[middle, LAST, 0], ranges[middle, LAST, 1]) < wanted:
            low = middle + 1
        else:
            high = middle
    return low < len(ranges) and (ranges[low, FIRST, 0], ranges[low, FIRST, 1]) <= wanted
