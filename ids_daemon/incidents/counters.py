"""The counts of one incident, in fixed memory however many flows and hosts it has."""

import math
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.incidents.flow_summary import SIGHTING, same_host
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix
from ids_daemon.memory import sparse_zeros

TOP_PEERS, MAX_PEERS = 8, 1_000
PORT_WORDS = 1 << 10
_REGISTER_BITS = 12
_REGISTERS = 1 << _REGISTER_BITS

# The peers are the side that the incident is not grouped by: a scanner's victims, or a flood's sources.
TALLY_FIELDS = [
    *((name, "i8") for name in ("serial", "start", "last", "flows", "packets", "payload")),
    *((name, "i8") for name in ("failed", "proven", "replies", "ports", "peer_party", "top_used", "empty_registers")),
    ("register_sum", "f8"),
    ("peers", "i8"),  # How many are listed. It stops at one more than MAX_PEERS.
    ("protocols", "u8", 4),  # A bitmap.
    ("top_rank", "i8", TOP_PEERS),
    ("top_flows", "i8", TOP_PEERS),
    ("top_packets", "i8", TOP_PEERS),
    ("top_proven", "u1", TOP_PEERS),
]
SKETCH = np.dtype([("ports", "u8", PORT_WORDS), ("registers", "u1", _REGISTERS)])
_MARK = np.dtype([(name, "i8") for name in ("flow", "incident", "packets", "payload", "proven")])


class Tallies(NamedTuple):
    sketches: np.ndarray
    top: np.ndarray
    """For each incident: a flow of each of its most active peers."""
    peers: np.ndarray
    """For each incident: the addresses of its peers, in ascending order."""
    marks: np.ndarray
    """By flow slot: how much of the flow has been counted, and for which incident."""


def new_tallies(incidents: int, flows: int) -> Tallies:
    return Tallies(
        np.empty(incidents, SKETCH),
        np.empty((incidents, TOP_PEERS), SIGHTING),
        sparse_zeros((incidents, MAX_PEERS, 2), np.uint64),
        np.zeros(flows, _MARK),
    )


@inlined
def begin_tally(tallies: Tallies, slot: int, tally: Record, sighting: Record) -> None:
    """`tally` is zeroed but for its serial and peer party."""
    tallies.sketches[slot]["ports"][:] = 0
    tallies.sketches[slot]["registers"][:] = 0
    tally["register_sum"] = tally["empty_registers"] = _REGISTERS
    tally["start"], tally["last"] = sighting["start"], sighting["last"]


@subroutine
def count_flow(tallies: Tallies, slot: int, tally: Record, sighting: Record) -> None:
    """Add what has not been counted of this flow."""
    mark = tallies.marks[sighting["slot"]]
    new = mark["flow"] != sighting["serial"] or mark["incident"] != tally["serial"]
    packets = sighting["packets"] - (0 if new else mark["packets"])
    tally["packets"] += packets
    tally["payload"] += sighting["payload"] - (0 if new else mark["payload"])
    tally["proven"] += sighting["proven"] - (0 if new else mark["proven"])
    tally["start"], tally["last"] = min(tally["start"], sighting["start"]), max(tally["last"], sighting["last"])
    if mark["flow"] <= sighting["serial"]:
        mark["flow"], mark["incident"], mark["proven"] = sighting["serial"], tally["serial"], sighting["proven"]
        mark["packets"], mark["payload"] = sighting["packets"], sighting["payload"]
    sighting["counted"] = True
    _rank_peer(tallies.top[slot], tally, sighting, new, packets)
    if new:
        tally["flows"] += 1
        tally["failed"] += sighting["failed"]
        tally["replies"] += sighting["reply"]
        tally["ports"] += _set_bit(tallies.sketches[slot]["ports"], int(sighting["port"][1]))
        _set_bit(tally["protocols"], int(sighting["protocol"]))
        peer = sighting["address"][tally["peer_party"]]
        _note_peer(tallies.sketches[slot]["registers"], tally, peer)
        if tally["peers"] <= MAX_PEERS:
            _list_peer(tallies.peers[slot], tally, peer)


@inlined
def find_peer(top: np.ndarray, tally: Record, sighting: Record) -> int:
    for place in range(tally["top_used"]):
        if same_host(top[place], sighting, tally["peer_party"]):
            return place
    return -1


@inlined
def busiest_peer(tally: Record) -> int:
    best = 0
    for place in range(1, tally["top_used"]):
        if tally["top_packets"][place] > tally["top_packets"][best]:
            best = place
    return best


@inlined
def _rank_peer(top: np.ndarray, tally: Record, sighting: Record, new: bool, packets: int) -> None:
    # Space-saving: a newcomer inherits the rank of the peer that it displaces, but not its counts.
    place = find_peer(top, tally, sighting)
    if place < 0:
        place = tally["top_used"]
        if place < TOP_PEERS:
            tally["top_used"] += 1
        else:
            place = 0
            for other in range(1, TOP_PEERS):
                if tally["top_rank"][other] < tally["top_rank"][place]:
                    place = other
        top[place] = sighting
        tally["top_flows"][place] = tally["top_packets"][place] = tally["top_proven"][place] = False
    tally["top_rank"][place] += packets
    tally["top_packets"][place] += packets
    tally["top_flows"][place] += new or not tally["top_flows"][place]
    tally["top_proven"][place] |= sighting["proven"]


@inlined
def _set_bit(bitmap: np.ndarray, number: int) -> bool:
    """Returns whether it was clear."""
    bit = np.uint64(1) << np.uint64(number & 63)
    was_clear = bitmap[number >> 6] & bit == 0
    bitmap[number >> 6] |= bit
    return was_clear


@inlined
def _list_peer(peers: np.ndarray, tally: Record, address: np.ndarray) -> None:
    wanted, count = (address[0], address[1]), tally["peers"]
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if (peers[middle, 0], peers[middle, 1]) < wanted:
            low = middle + 1
        else:
            high = middle
    if low < count and (peers[low, 0], peers[low, 1]) == wanted:
        return
    tally["peers"] += 1
    if count < MAX_PEERS:
        for place in range(count, low, -1):
            peers[place, 0], peers[place, 1] = peers[place - 1, 0], peers[place - 1, 1]
        peers[low, 0], peers[low, 1] = wanted


@inlined
def _note_peer(registers: np.ndarray, tally: Record, address: np.ndarray) -> None:
    hashed = np.int64(mix(mix(np.uint64(0), address[0]), address[1]) >> np.uint64(1))
    register, rest, run = hashed & (_REGISTERS - 1), hashed >> _REGISTER_BITS, 1
    while rest & 1 == 0 and run < 50:
        rest, run = rest >> 1, run + 1
    if run > registers[register]:
        tally["empty_registers"] -= registers[register] == 0
        tally["register_sum"] += 1 / (1 << run) - 1 / (1 << registers[register])
        registers[register] = run


@inlined
def senders_repeat(tally: Record) -> bool:
    """Whether the peers have several flows each, as forged ones do not. It holds for up to a few thousand peers."""
    filled = _REGISTERS - tally["empty_registers"]
    return 2 * filled < min(tally["flows"], _REGISTERS)


def distinct_peers(tally: Record) -> int:
    """Exact below TOP_PEERS, and HyperLogLog's estimate, within about 2%, from there on."""
    if tally["top_used"] < TOP_PEERS:
        return int(tally["top_used"])
    estimate = 0.7213 / (1 + 1.079 / _REGISTERS) * _REGISTERS**2 / tally["register_sum"]
    if estimate < 2.5 * _REGISTERS and tally["empty_registers"]:
        estimate = _REGISTERS * math.log(_REGISTERS / tally["empty_registers"])
    return min(max(round(estimate), TOP_PEERS), int(tally["flows"]))
