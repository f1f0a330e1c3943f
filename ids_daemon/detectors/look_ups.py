"""A short memory of DNS questions: whose a response is, and which questions only repeat another host's.

Its tables have one slot for each hash, and the newer entry wins. They hold seconds of traffic, and are not saved.
"""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.names.events import ITERATIVE, Via
from ids_daemon.decode.octets import u8
from ids_daemon.decode.records import SECOND, TO_GROUP, UNVERIFIED, Record
from ids_daemon.detectors.base import Setup
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import in_ranges, mix
from ids_daemon.memory import sparse_zeros
from ids_daemon.model.popularity import UNRANKED, popular_domains, rank_of
from ids_daemon.model.spelling import spelling_table

A, CNAME, MX, TXT, AAAA, SRV = 1, 5, 15, 16, 28, 33
NO_SUCH_NAME = 3
DOT = ord(".")
LONG = 48
"""So many made-up characters in one name are more than an identifier or a generated domain has."""
RESOLVER_NOTE = "this host is a resolver, and no client was seen to ask it for these names"

# How far a question has come. An OPEN one is not counted yet, but its response may be.
UNKNOWN, OPEN, COUNTED, ANSWERED = range(4)
_SLOTS, _SERVER_SLOTS = 1 << 15, 1 << 12
_REPEAT_WITHIN = 10 * SECOND
_FIRST_ASKED = np.dtype([("name", "u8"), ("time", "i8"), ("client", "u8"), ("server", "u8"), ("id", "u4")], align=True)
_PENDING = np.dtype([("key", "u8"), ("state", "i8")])


class LookUps(NamedTuple):
    first_asked: np.ndarray
    pending: np.ndarray
    servers: np.ndarray
    """The hashes of the addresses of resolvers."""
    home: np.ndarray
    popularity: np.ndarray
    spelling: np.ndarray

    def clear(self) -> None:
        for table in (self.first_asked, self.pending, self.servers):
            table.view(np.uint8).fill(0)


def new_look_ups(setup: Setup) -> LookUps:
    return LookUps(
        first_asked=sparse_zeros((_SLOTS,), _FIRST_ASKED),
        pending=sparse_zeros((_SLOTS,), _PENDING),
        servers=np.zeros(_SERVER_SLOTS, np.uint64),
        home=setup.inventory.tables.home,
        popularity=popular_domains(),
        spelling=spelling_table(),
    )


def resolver_note(episode: Record) -> str:
    """The end of a summary, where the suspect may only be passing others' questions on."""
    return f"; {RESOLVER_NOTE}" if 2 * episode["from_resolver"] > episode["count"] else ""


@inlined
def is_look_up(event: Record) -> bool:
    return event["via"] == Via.DNS.value and event["name_length"] > 0 and not event["traits"] & (UNVERIFIED | TO_GROUP)


@inlined
def label_end(name: np.ndarray, at: int) -> int:
    while at < len(name) and u8(name, at) != DOT:
        at += 1
    return at


@inlined
def is_popular(look_ups: LookUps, event: Record) -> bool:
    return rank_of(look_ups.popularity, event["domain_hash"]) != UNRANKED


@inlined
def is_stranger(home: np.ndarray, address: np.ndarray) -> bool:
    """An IPv6 address may lie in a prefix that a router advertises, so those are left to the second stage."""
    return address[0] == 0 and not in_ranges(home, address)


@inlined
def note_server(look_ups: LookUps, question: Record) -> None:
    """A resolver is whoever is asked, or asks without recursion."""
    server = _end_hash(question, 0 if question["flags"] & ITERATIVE else 1)
    look_ups.servers[server % np.uint64(_SERVER_SLOTS)] = server


@inlined
def comes_from_resolver(look_ups: LookUps, event: Record, side: int) -> bool:
    """Whether the client, on this side of the event, is one."""
    client = _end_hash(event, side)
    return look_ups.servers[client % np.uint64(_SERVER_SLOTS)] == client


@subroutine
def repeats_another(look_ups: LookUps, question: Record, name: np.uint64) -> bool:
    """Whether another address has just asked this, as when a resolver passes it on or a router translates it.

    Two clients of one server that ask the same do not repeat each other.
    """
    first = look_ups.first_asked[name % np.uint64(_SLOTS)]
    client, server = _end_hash(question, 0), _end_hash(question, 1)
    recent = first["name"] == name and abs(question["time"] - first["time"]) <= _REPEAT_WITHIN
    first["name"], first["time"] = name, question["time"]
    if recent and first["client"] != client and (first["server"] != server or first["id"] == question["id"]):
        return True
    first["client"], first["server"], first["id"] = client, server, question["id"]
    return False


@inlined
def state_of(look_ups: LookUps, key: np.uint64) -> int:
    """`key` stands for a client and a name."""
    pending = look_ups.pending[key % np.uint64(_SLOTS)]
    return pending["state"] if pending["key"] == key else UNKNOWN


@inlined
def set_state(look_ups: LookUps, key: np.uint64, state: int) -> None:
    pending = look_ups.pending[key % np.uint64(_SLOTS)]
    pending["key"], pending["state"] = key, state


@inlined
def _end_hash(event: Record, side: int) -> np.uint64:
    return mix(event["address"][side, 0], event["address"][side, 1])
