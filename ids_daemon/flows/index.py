"""The hash index from a packet to its flow's slot: open addressing, at most half full.

A cell holds a hash above a slot number plus one; zero is an empty cell.
"""

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.jit import inlined
from ids_daemon.lookup import mix

_LOW = 0xFFFFFFFF


def new_index(capacity: int) -> np.ndarray:
    return np.zeros(1 << (2 * capacity - 1).bit_length(), np.int64)


@inlined
def flow_hash(seed: np.uint64, packet: Record) -> int:
    """The same in both directions. The secret seed keeps an attacker from choosing addresses that collide."""
    address, shared = packet["address"], np.int64(packet["zone"]) << 24 | np.int64(packet["protocol"]) << 16
    one = mix(mix(mix(seed, shared | packet["port"][0]), address[0, 0]), address[0, 1])
    other = mix(mix(mix(seed, shared | packet["port"][1]), address[1, 0]), address[1, 1])
    return np.int64((one + other) >> np.uint64(33))  # type: ignore[return-value]


@inlined
def find(index: np.ndarray, flows: np.ndarray, hashed: int, packet: Record) -> tuple[int, int]:
    """The slot of the packet's flow, or -1, and the side that sent the packet."""
    mask = len(index) - 1
    place = hashed & mask
    while index[place]:
        if index[place] >> 32 == hashed:
            slot = slot_in(index[place])
            flow = flows[slot]
            if flow["protocol"] == packet["protocol"] and flow["zone"] == packet["zone"]:
                if _sent_by(flow, packet, 0):
                    return slot, 0
                if _sent_by(flow, packet, 1):
                    return slot, 1
        place = (place + 1) & mask
    return -1, 0


@inlined
def slot_in(cell: int) -> int:
    return (cell & _LOW) - 1


@inlined
def likely_slot(index: np.ndarray, hashed: int) -> int:
    return max(slot_in(index[np.uint64(hashed & len(index) - 1)]), 0)


@inlined
def _sent_by(flow: Record, packet: Record, side: int) -> bool:
    known, given = flow["address"], packet["address"]
    return (
        (flow["port"][side] == packet["port"][0])
        & (flow["port"][1 - side] == packet["port"][1])
        & (known[side, 1] == given[0, 1])
        & (known[1 - side, 1] == given[1, 1])
        & (known[side, 0] == given[0, 0])
        & (known[1 - side, 0] == given[1, 0])
    )


@inlined
def insert(index: np.ndarray, hashed: int, slot: int) -> None:
    mask = len(index) - 1
    place = hashed & mask
    while index[place]:
        place = (place + 1) & mask
    index[place] = hashed << 32 | slot + 1


@inlined
def remove(index: np.ndarray, hashed: int, slot: int) -> None:
    mask = len(index) - 1
    hole = hashed & mask
    while index[hole] & _LOW != slot + 1:
        hole = (hole + 1) & mask
    place = (hole + 1) & mask
    while index[place]:  # Move up whatever had to step over the removed cell.
        if (place - (index[place] >> 32)) & mask >= (place - hole) & mask:
            index[hole] = index[place]
            hole = place
        place = (place + 1) & mask
    index[hole] = 0
