"""Recognising the copies of a packet that a mirror port makes."""

import numpy as np

from ids_daemon.capture.records import Record
from ids_daemon.hashing import mix
from ids_daemon.jit import subroutine

_MIRROR_DELAY = 1_000
_REMEMBERED = 1 << 16
_SIGHTING = np.dtype([("digest", "u8"), ("time", "i8")])


def new_sightings() -> np.ndarray:
    return np.zeros(_REMEMBERED, _SIGHTING)


@subroutine
def is_duplicate(sightings: np.ndarray, packet: Record, now: int) -> bool:
    """A copy is not remembered, so a flood of identical packets still shows as one packet each millisecond."""
    digest = mix(np.uint64(packet["zone"]), np.int64(packet["fingerprint"]) << 8 | packet["protocol"])
    digest = mix(digest, np.int64(packet["seq"]) << 32 | packet["ack"])
    digest = mix(digest, np.int64(packet["payload"]) << 24 | np.int64(packet["window"]) << 8 | packet["flags"])
    for side in range(2):
        digest = mix(mix(mix(digest, packet["address"][side, 0]), packet["address"][side, 1]), packet["port"][side])
    sighting = sightings[digest % np.uint64(_REMEMBERED)]
    if sighting["digest"] == digest and abs(now - sighting["time"]) <= _MIRROR_DELAY:
        return True
    sighting["digest"], sighting["time"] = digest, now
    return False
