"""The integer hash behind every table."""

import numpy as np

from ids_daemon.jit import inlined


@inlined
def mix(state: np.uint64, value: int | np.uint64) -> np.uint64:
    """Fold a value into a hash, with SplitMix64's finaliser."""
    bits = (np.uint64(state) + np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
