"""IP fragments. They are not put together: each is a packet of the flow that its datagram's first fragment names."""

import numpy as np

from ids_daemon.capture.records import CARRIER, FRAGMENT, LATER_FRAGMENT, ORPHAN, PACKET, SECOND, UNVERIFIED, Record
from ids_daemon.hashing import mix
from ids_daemon.jit import subroutine

ORPHAN_WAIT = 64
"""How many records a first fragment may come after a later one. A datagram of 64 KiB has 45 on Ethernet."""
_LIFETIME = 30 * SECOND
_DATAGRAM = np.dtype([("key", "i8"), ("awaited", "i8"), ("room", "i8"), ("first", PACKET)], align=True)
_REMEMBERED = 4_096
# Enough for a jumbo frame. Without a limit, one believed tunnel packet would cover a flood of later fragments.
_MOST_DOUBTFUL_FRAGMENTS = 8


def new_datagrams() -> np.ndarray:
    return np.zeros(_REMEMBERED, _DATAGRAM)


def settled(packets: np.ndarray) -> int:
    """How many of these records no coming fragment can change."""
    start = max(len(packets) - ORPHAN_WAIT, 0)
    orphans = np.flatnonzero(packets["traits"][start:] & ORPHAN)
    return start + int(orphans[0]) if len(orphans) else len(packets)


@subroutine
def join_first(datagrams: np.ndarray, identifier: int, packet: Record) -> int:
    """Give a later fragment the flow of its first one. For a first one, returns its datagram's key, which is positive.

    An orphan has no ports, and carries its key in `seq`.
    """
    address = packet["address"]
    hashed = mix(mix(mix(address[0, 0], address[0, 1]), address[1, 0]), address[1, 1])
    key = np.int64(mix(hashed, identifier << 32 | packet["zone"]) >> np.uint64(2)) + 1
    if not packet["traits"] & LATER_FRAGMENT:
        return key  # type: ignore[return-value]
    datagram = datagrams[key % _REMEMBERED]
    if datagram["key"] == key and datagram["room"] and abs(packet["time"] - datagram["first"]["time"]) <= _LIFETIME:
        datagram["room"] -= 1
        _adopt(datagram["first"], packet)
    else:
        datagram["awaited"], packet["seq"] = key, key >> 30
        packet["traits"] |= ORPHAN
    return 0


@subroutine
def remember_first(datagrams: np.ndarray, key: int, packets: np.ndarray, place: int) -> None:
    datagram = datagrams[key % _REMEMBERED]
    datagram["key"], datagram["first"] = key, packets[place]
    datagram["room"] = _MOST_DOUBTFUL_FRAGMENTS if packets[place]["traits"] & (CARRIER | UNVERIFIED) else 1 << 62
    if datagram["awaited"] == key:
        for earlier in range(max(place - ORPHAN_WAIT, 0), place):
            if packets[earlier]["traits"] & ORPHAN and packets[earlier]["seq"] == np.uint32(key >> 30):
                _adopt(packets[place], packets[earlier])


@subroutine
def _adopt(first: Record, later: Record) -> None:
    later["protocol"], later["zone"], later["icmp_code"] = first["protocol"], first["zone"], first["icmp_code"]
    later["traits"], later["seq"] = later["traits"] & ~ORPHAN | first["traits"] & CARRIER, 0
    for side in range(2):
        later["port"][side] = first["port"][side]
        later["address"][side, 0], later["address"][side, 1] = first["address"][side, 0], first["address"][side, 1]
    if not first["traits"] & FRAGMENT:  # A tunnel was split, and the header inside it gave the whole length.
        later["payload"] = 0
