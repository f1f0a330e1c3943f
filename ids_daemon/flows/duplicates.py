"""Recognising the copies of a packet that a mirror port makes."""

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.jit import subroutine
from ids_daemon.lookup import mix

_MIRROR_DELAY = 1_000
_REMEMBERED = 1 << 16
_RECENT_PACKET = np.dtype([("digest", "u8"), ("time", "i8")])


def new_recent_packets() -> np.ndarray:
    return np.zeros(_REMEMBERED, _RECENT_PACKET)


@subroutine
def is_duplicate(recent_packets: np.ndarray, packet: Record, now: int) -> bool:
    """A copy is not remembered, so a flood of identical packets still shows as one packet each millisecond."""
    digest = mix(np.uint64(packet["zone"]), np.int64(packet["fingerprint"]) << 8 | packet["protocol"])
    digest = mix(digest, np.int64(packet["seq"]) << 32 | packet["ack"])
    digest = mix(digest, np.int64(packet["payload"]) << 24 | np.int64(packet["window"]) << 8 | packet["flags"])
    for side in range(2):
        digest = mix(mix(mix(digest, packet["address"][side, 0]), packet["address"][side, 1]), packet["port"][side])
    earlier = recent_packets[digest % np.uint64(_REMEMBERED)]
    if earlier["digest"] == digest and abs(now - earlier["time"]) <= _MIRROR_DELAY:
        return True
    earlier["digest"], earlier["time"] = digest, now
    return False
