"""The counts of one candidate, in fixed memory however many flows and hosts it has."""

import math
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.incidents.flow_summary import FLOW_SUMMARY, same_host
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix
from ids_daemon.memory import sparse_zeros

TOP_PEERS, MAX_PEERS = 8, 1_000
PORT_WORDS = 1 << 10
_REGISTER_BITS = 12
_REGISTERS = 1 << _REGISTER_BITS

# The peers are the hosts that are not in the subject: a scanner's victims, or a flood's sources.
COUNTER_FIELDS = [
    ("serial", "i8"),  # Candidates are numbered from 1.
    ("peer_role", "i8"),  # ATTACKER or VICTIM.
    ("lane", "i8"),  # Its detector's row in `CounterTables.marks`.
    *(
        (name, "i8")
        for name in ("start", "last", "flows", "packets", "payload", "failed", "proven", "replies", "ports")
    ),
    ("protocols", "u8", 4),  # A bitmap.
    ("peers", "i8"),  # How many are listed. It stops at one more than MAX_PEERS.
    ("empty_registers", "i8"),  # These two sum up the HyperLogLog that counts all peers.
    ("register_sum", "f8"),
    ("top_used", "i8"),  # How many places of the top_ arrays, which hold the most active peers, are in use.
    ("top_rank", "i8", TOP_PEERS),
    ("top_flows", "i8", TOP_PEERS),
    ("top_packets", "i8", TOP_PEERS),
    ("top_proven", "u1", TOP_PEERS),
]
SKETCH = np.dtype([("ports", "u8", PORT_WORDS), ("registers", "u1", _REGISTERS)])
_MARK = np.dtype([(name, "i8") for name in ("flow", "candidate", "packets", "payload", "proven")])


class CounterTables(NamedTuple):
    sketches: np.ndarray
    """For each candidate: a bitmap of its ports, and the registers of the HyperLogLog."""
    top: np.ndarray
    """For each candidate: a flow of each of its most active peers."""
    peers: np.ndarray
    """For each candidate: the addresses of its peers, in ascending order."""
    marks: np.ndarray
    """By lane and flow handle: how much of the flow has been counted, and for which candidate.

    Each detector has a lane, so that several can flag one flow without counting it again at each update.
    """


def new_counter_tables(candidates: int, lanes: int, flows: int) -> CounterTables:
    return CounterTables(
        np.empty(candidates, SKETCH),
        np.empty((candidates, TOP_PEERS), FLOW_SUMMARY),
        sparse_zeros((candidates, MAX_PEERS, 2), np.uint64),
        np.zeros((lanes, flows), _MARK),
    )


@inlined
def begin_counters(tables: CounterTables, slot: int, counters: Record, summary: Record) -> None:
    """`counters` is zeroed but for its serial, peer role and lane."""
    tables.sketches[slot]["ports"][:] = 0
    tables.sketches[slot]["registers"][:] = 0
    counters["register_sum"] = counters["empty_registers"] = _REGISTERS
    counters["start"], counters["last"] = summary["start"], summary["last"]


@subroutine
def count_flow(tables: CounterTables, slot: int, counters: Record, summary: Record) -> bool:
    """Add what has not been counted of this flow. Returns whether the flow is new to the candidate."""
    mark = tables.marks[counters["lane"], summary["handle"]]
    new = mark["flow"] != summary["flow_id"] or mark["candidate"] != counters["serial"]
    packets = summary["packets"] - (0 if new else mark["packets"])
    counters["packets"] += packets
    counters["payload"] += summary["payload"] - (0 if new else mark["payload"])
    counters["proven"] += summary["proven"] - (0 if new else mark["proven"])
    counters["start"], counters["last"] = (
        min(counters["start"], summary["start"]),
        max(counters["last"], summary["last"]),
    )
    if mark["flow"] <= summary["flow_id"]:  # Else the flow has ended, and a newer one has its handle.
        mark["flow"], mark["candidate"], mark["proven"] = summary["flow_id"], counters["serial"], summary["proven"]
        mark["packets"], mark["payload"] = summary["packets"], summary["payload"]
    summary["counted"] = True
    _rank_peer(tables.top[slot], counters, summary, new, packets)
    if new:
        counters["flows"] += 1
        counters["failed"] += summary["failed"]
        counters["replies"] += summary["reply"]
        counters["ports"] += _set_bit(tables.sketches[slot]["ports"], int(summary["port"][1]))
        _set_bit(counters["protocols"], int(summary["protocol"]))
        peer = summary["address"][counters["peer_role"]]
        _add_to_hyperloglog(tables.sketches[slot]["registers"], counters, peer)
        if counters["peers"] <= MAX_PEERS:
            _list_peer(tables.peers[slot], counters, peer)
    return new


@inlined
def find_peer(top: np.ndarray, counters: Record, summary: Record) -> int:
    for place in range(counters["top_used"]):
        if same_host(top[place], summary, counters["peer_role"]):
            return place
    return -1


@inlined
def busiest_peer(counters: Record) -> int:
    best = 0
    for place in range(1, counters["top_used"]):
        if counters["top_packets"][place] > counters["top_packets"][best]:
            best = place
    return best


@inlined
def _rank_peer(top: np.ndarray, counters: Record, summary: Record, new: bool, packets: int) -> None:
    # The Space-Saving algorithm: a newcomer inherits the rank of the peer that it displaces, but not its counts.
    place = find_peer(top, counters, summary)
    if place < 0:
        place = counters["top_used"]
        if place < TOP_PEERS:
            counters["top_used"] += 1
        else:
            place = 0
            for other in range(1, TOP_PEERS):
                if counters["top_rank"][other] < counters["top_rank"][place]:
                    place = other
        top[place] = summary
        counters["top_flows"][place] = counters["top_packets"][place] = counters["top_proven"][place] = False
    counters["top_rank"][place] += packets
    counters["top_packets"][place] += packets
    counters["top_flows"][place] += new or not counters["top_flows"][place]
    counters["top_proven"][place] |= summary["proven"]


@inlined
def _set_bit(bitmap: np.ndarray, number: int) -> bool:
    """Returns whether it was clear."""
    bit = np.uint64(1) << np.uint64(number & 63)
    was_clear = bitmap[number >> 6] & bit == 0
    bitmap[number >> 6] |= bit
    return was_clear


@inlined
def _list_peer(peers: np.ndarray, counters: Record, address: np.ndarray) -> None:
    wanted, count = (address[0], address[1]), counters["peers"]
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if (peers[middle, 0], peers[middle, 1]) < wanted:
            low = middle + 1
        else:
            high = middle
    if low < count and (peers[low, 0], peers[low, 1]) == wanted:
        return
    counters["peers"] += 1
    if count < MAX_PEERS:
        for place in range(count, low, -1):
            peers[place, 0], peers[place, 1] = peers[place - 1, 0], peers[place - 1, 1]
        peers[low, 0], peers[low, 1] = wanted


@inlined
def _add_to_hyperloglog(registers: np.ndarray, counters: Record, address: np.ndarray) -> None:
    hashed = np.int64(mix(mix(np.uint64(0), address[0]), address[1]) >> np.uint64(1))
    register, rest, run = hashed & (_REGISTERS - 1), hashed >> _REGISTER_BITS, 1
    while rest & 1 == 0 and run < 50:
        rest, run = rest >> 1, run + 1
    if run > registers[register]:
        counters["empty_registers"] -= registers[register] == 0
        counters["register_sum"] += 1 / (1 << run) - 1 / (1 << registers[register])
        registers[register] = run


@inlined
def peers_repeat(counters: Record) -> bool:
    """Whether the peers have several flows each, unlike forged sources. Reliable up to a few thousand peers."""
    filled = _REGISTERS - counters["empty_registers"]
    return 2 * filled < min(counters["flows"], _REGISTERS)


def distinct_peers(counters: Record) -> int:
    """Exact below TOP_PEERS, and HyperLogLog's estimate, within about 2%, from there on."""
    if counters["top_used"] < TOP_PEERS:
        return int(counters["top_used"])
    estimate = 0.7213 / (1 + 1.079 / _REGISTERS) * _REGISTERS**2 / counters["register_sum"]
    if estimate < 2.5 * _REGISTERS and counters["empty_registers"]:
        estimate = _REGISTERS * math.log(_REGISTERS / counters["empty_registers"])
    return min(max(round(estimate), TOP_PEERS), int(counters["flows"]))
