"""Deciding whether a tunnel packet counts as the packet inside it, as the outer packet, or as both.

Mirrors must work with no config, yet anyone can send a tunnel packet, and a flood of them would vanish if only their
made-up contents were counted. So a tunnel is believed according to where it comes from and what it carries:

- A local tunnel, between two home addresses or within one subnet, is believed unless it holds only random addresses.
- Any other is believed once it has carried a conversation. Until then it has a small allowance of packets.
- A sender outside the home networks can forge conversations too. So above a ceiling on their rate, its tunnel packets
  count as outer traffic as well, unless a home host answers them.
"""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import ACK, RST, SECOND, SYN, Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import in_ranges, mix

INNER, OUTER, BOTH = range(3)

# Each limit applies to one outer destination: a burst of packets, and the packets a second after that.
_ALLOWANCE_BURST, _ALLOWANCE_RATE = 200, 5
_CEILING_BURST, _CEILING_RATE = 4_000, 2_000
_BELIEVED_FOR = 300 * SECOND
_RECHECK_AFTER = 60 * SECOND
_PAIR_MEMORY = 60 * SECOND

# What has been seen between two inner hosts. The bit after _SENT, and after _SENT_FROM_HOME, is for the second host.
_SENT, _SENT_FROM_HOME, _SAW_SYN, _SAW_ACK = 1, 4, 16, 32

_ENTRY = np.dtype([("key", "u8"), ("time", "i8"), ("seen", "i8")])
_BUDGET = np.dtype([("allowance", "i8"), ("ceiling", "i8")])
_SLOTS = 1 << 15


class TunnelGuard(NamedTuple):
    """The tables are indexed by hash, and a new entry overwrites the old one."""

    home: np.ndarray
    """The ranges of the home networks."""
    tunnels: np.ndarray
    """By outer source and destination: when the tunnel last carried a conversation."""
    pairs: np.ndarray
    """By pair of inner hosts: which of them has sent what."""
    hosts: np.ndarray
    """The hashes of inner hosts that were seen lately."""
    budgets: np.ndarray
    """By outer destination: the time up to which each limit is spent."""
    watch_answers_until: np.ndarray
    """Until this time, packets outside any tunnel are passed to `note_unwrapped`."""


def new_tunnel_guard(home: np.ndarray) -> TunnelGuard:
    tunnels, pairs, budgets = (np.zeros(_SLOTS, kind) for kind in (_ENTRY, _ENTRY, _BUDGET))
    return TunnelGuard(home, tunnels, pairs, np.zeros(_SLOTS, np.uint64), budgets, np.zeros(1, np.int64))


@subroutine
def judge_tunnel(guard: TunnelGuard, outer: Record, inner: Record, from_home: bool) -> int:
    """INNER, OUTER or BOTH. `from_home` says whether the outer source is a home address."""
    now, key, to_home = outer["time"], _tunnel_key(outer), in_ranges(guard.home, outer["address"][1])
    tunnel, budget = guard.tunnels[_slot(key)], guard.budgets[_slot(_host_key(outer, 1))]
    local = (from_home and to_home) or _in_one_subnet(outer["address"])
    if local and _is_recent(tunnel, key, now, _RECHECK_AFTER):
        return INNER
    conversing, answered_from_home = _note_wrapped(guard, inner, now, from_home)
    if conversing:
        tunnel["key"], tunnel["time"] = key, now
    if not _is_recent(tunnel, key, now, _BELIEVED_FOR):
        if local and _has_recurring_host(guard.hosts, inner):
            return INNER
        allowed, budget["allowance"] = _spend(budget["allowance"], now, _ALLOWANCE_BURST, _ALLOWANCE_RATE)
        return INNER if allowed else OUTER
    if local or from_home or answered_from_home or (conversing and not to_home):
        return INNER
    guard.watch_answers_until[0] = now + _PAIR_MEMORY
    allowed, budget["ceiling"] = _spend(budget["ceiling"], now, _CEILING_BURST, _CEILING_RATE)
    return INNER if allowed else BOTH


@subroutine
def is_known_mirror(guard: TunnelGuard, outer: Record) -> bool:
    """Whether this tunnel has carried conversations from a home address, or from its receiver's subnet."""
    key = _tunnel_key(outer)
    believed = _is_recent(guard.tunnels[_slot(key)], key, outer["time"], _BELIEVED_FOR)
    return believed and (in_ranges(guard.home, outer["address"][0]) or _in_one_subnet(outer["address"]))


@subroutine
def note_unwrapped(guard: TunnelGuard, packet: Record) -> None:
    """Notice answers that leave outside the tunnel, as they do behind a DDoS scrubbing service."""
    source, destination = _host_key(packet, 0), _host_key(packet, 1)
    pair = guard.pairs[_slot(source + destination)]
    if pair["key"] == source + destination and in_ranges(guard.home, packet["address"][0]):
        pair["seen"] |= (_SENT | _SENT_FROM_HOME) << (source > destination)


@inlined
def _note_wrapped(guard: TunnelGuard, inner: Record, now: int, from_home: bool) -> tuple[bool, bool]:
    """Whether the two hosts hold a conversation, and whether its other half came from a home address."""
    source, destination = _host_key(inner, 0), _host_key(inner, 1)
    key, side = source + destination, int(source > destination)
    pair = guard.pairs[_slot(key)]
    seen = pair["seen"] if _is_recent(pair, key, now, _PAIR_MEMORY) else 0
    seen |= (_SENT | _SENT_FROM_HOME if from_home else _SENT) << side
    flags = inner["flags"] & (SYN | ACK | RST)
    seen |= _SAW_SYN if flags & SYN else _SAW_ACK if flags == ACK else 0
    pair["key"], pair["time"], pair["seen"] = key, now, seen
    # Where only one direction is in view, a handshake that goes on is all that shows of a conversation.
    conversing = seen & _SENT << 1 - side != 0 or seen & (_SAW_SYN | _SAW_ACK) == _SAW_SYN | _SAW_ACK
    return conversing, seen & _SENT_FROM_HOME << 1 - side != 0


@inlined
def _has_recurring_host(hosts: np.ndarray, inner: Record) -> bool:
    """A real attack keeps its attacker or its victim, so it can be found inside the tunnel."""
    recurring = False
    for side in range(2):
        key = _host_key(inner, side)
        recurring |= hosts[_slot(key)] == key
        hosts[_slot(key)] = key
    return recurring


@inlined
def _spend(spent_until: int, now: int, burst: int, rate: int) -> tuple[bool, int]:
    """A token bucket in one number. Returns whether there was a token, and the number's new value."""
    cost = SECOND // rate
    if spent_until < now or spent_until > now + burst * cost + SECOND:  # It is full, or the clock was set back.
        spent_until = now
    allowed = spent_until + cost <= now + burst * cost
    return allowed, spent_until + cost * allowed


@inlined
def _in_one_subnet(address: np.ndarray) -> bool:
    """The same /64, or for IPv4 the same /24."""
    return address[0, 0] == address[1, 0] and (address[0, 0] != 0 or address[0, 1] ^ address[1, 1] < 256)


@inlined
def _is_recent(entry: Record, key: np.uint64, now: int, lifetime: int) -> bool:
    return entry["key"] == key and abs(now - entry["time"]) < lifetime


@inlined
def _host_key(packet: Record, side: int) -> np.uint64:
    return mix(mix(np.uint64(0), packet["address"][side, 0]), packet["address"][side, 1])


@inlined
def _tunnel_key(outer: Record) -> np.uint64:
    return mix(_host_key(outer, 0), outer["address"][1, 0] ^ outer["address"][1, 1])


@inlined
def _slot(key: np.uint64) -> np.uint64:
    return key % np.uint64(_SLOTS)
