"""A bounded table of hashed keys, in which what is proven cannot be pushed out by what is merely claimed.

Entries lie densely from the start of their array, so memory and the saved file grow only with the network. The part
of the index that is in use grows with them, which keeps a small network's in the processor's cache.
"""

import secrets
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.flows import index
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import mix
from ids_daemon.memory import prefetch, sparse_zeros

# How far an entry is believed. Anyone can forge a CLAIMED one. A PROVEN one took part in a real exchange.
CLAIMED, RECURRING, PROVEN = range(3)
_DAY = 86_400
_GRACE_SECONDS = (0, _DAY, 30 * _DAY)  # By tier: how much later than its last use an entry counts as stale.
_RECURS_AFTER = 60 * SECOND
_EVICTION_CHOICES = 8
_FIRST_CELLS, _CELLS_PER_ENTRY = 1_024, 2

ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("first", "i8"),  # Microseconds since 1970.
        ("value", "u8"),  # Each table says what this means.
        ("last", "u4"),  # Seconds since 1970.
        ("tier", "u1"),
    ],
    align=True,
)
_STATE = np.dtype([("seed", "u8"), ("used", "i8"), ("cells", "i8"), ("hand", "i8"), ("evictions", "i8")])


class Table(NamedTuple):
    state: np.ndarray
    cells: np.ndarray
    entries: np.ndarray

    @property
    def used(self) -> int:
        return int(self.state[0]["used"])

    def fill(self, entries: np.ndarray) -> None:
        """Replace the content."""
        self.entries[: len(entries)] = entries
        self.state[0]["used"], self.state[0]["hand"] = len(entries), 0
        _index_all(self)


def new_table(capacity: int) -> Table:
    """Its arrays are mapped apart from the heap, where each reload would leave the zeroed pages of unused ones."""
    cells = sparse_zeros((1 << (_CELLS_PER_ENTRY * capacity - 1).bit_length(),), np.int64)
    table = Table(np.zeros(1, _STATE), cells, sparse_zeros((capacity,), ENTRY))
    table.state["seed"] = secrets.randbits(64)  # So that nobody can choose keys that collide. No result depends on it.
    table.state["cells"] = min(_FIRST_CELLS, len(cells))
    return table


def worth(entries: np.ndarray) -> np.ndarray:
    """The least worthy entry is the first to go."""
    return entries["last"] + np.array(_GRACE_SECONDS)[entries["tier"]]


@inlined
def find(table: Table, key: np.uint64) -> int:
    """The entry's place, or -1."""
    hashed, mask = _cell_hash(table, key), table.state[0]["cells"] - 1
    cell = hashed & mask
    while table.cells[cell]:
        place = index.slot_in(table.cells[cell])
        if table.cells[cell] >> 32 == hashed and table.entries[place]["key"] == key:
            return place
        cell = (cell + 1) & mask
    return -1


@inlined
def prefetch_cell(table: Table, key: np.uint64) -> None:
    """For a key that will soon be looked for."""
    prefetch(table.cells, _cell_hash(table, key) & table.state[0]["cells"] - 1, 1)


@subroutine
def touch(table: Table, key: np.uint64, time: int, tier: int) -> tuple[int, bool]:
    """Note a use of the key. Returns its place, or -1 if the table is full of worthier ones, and whether it is new."""
    place = find(table, key)
    if place >= 0:
        entry = table.entries[place]
        recurs = RECURRING if time - entry["first"] >= _RECURS_AFTER else CLAIMED
        entry["last"], entry["tier"] = time // SECOND, max(entry["tier"], tier, recurs)
        return place, False
    place = _make_room(table, time // SECOND + _GRACE_SECONDS[tier])
    if place >= 0:
        entry = table.entries[place]
        entry["key"], entry["first"], entry["value"], entry["last"], entry["tier"] = key, time, 0, time // SECOND, tier
        if _CELLS_PER_ENTRY * table.state[0]["used"] > table.state[0]["cells"]:
            _index_all_within_kernel(table)
        else:
            _add_to_index(table, place)
    return place, place >= 0


@inlined
def _make_room(table: Table, offered: int) -> int:
    """A free place, or else that of the least worthy of the next few entries, if it is worth no more than `offered`."""
    state, capacity = table.state[0], len(table.entries)
    if state["used"] < capacity:
        state["used"] += 1
        return state["used"] - 1
    chosen, least = -1, offered + 1
    for _ in range(_EVICTION_CHOICES):
        state["hand"] = state["hand"] + 1 if state["hand"] + 1 < capacity else 0
        if _worth(table.entries[state["hand"]]) < least:
            chosen, least = state["hand"], _worth(table.entries[state["hand"]])
    state["evictions"] += 1
    if chosen >= 0:
        _remove_from_index(table, chosen)
    return chosen


@inlined
def _worth(entry: Record) -> int:
    return entry["last"] + _GRACE_SECONDS[entry["tier"]]


@inlined
def _cell_hash(table: Table, key: np.uint64) -> int:
    return np.int64(mix(table.state[0]["seed"], key) >> np.uint64(33))  # type: ignore[return-value]


@inlined
def _add_to_index(table: Table, place: int) -> None:
    index.insert(table.cells[: table.state[0]["cells"]], _cell_hash(table, table.entries[place]["key"]), place)


@inlined
def _remove_from_index(table: Table, place: int) -> None:
    index.remove(table.cells[: table.state[0]["cells"]], _cell_hash(table, table.entries[place]["key"]), place)


def _index_anew(table: Table) -> None:
    state = table.state[0]
    for cell in range(state["cells"]):
        table.cells[cell] = 0
    state["cells"] = min(_FIRST_CELLS, len(table.cells))
    while _CELLS_PER_ENTRY * state["used"] > state["cells"]:
        state["cells"] *= 2
    for place in range(state["used"]):
        _add_to_index(table, place)


_index_all, _index_all_within_kernel = kernel(_index_anew), subroutine(_index_anew)


@kernel
def remove_unused(table: Table, details: np.ndarray, second: int) -> None:
    """Remove the entries that were last used before this second. `details` has a row of bytes for each, or no rows."""
    state = table.state[0]
    for place in range(state["used"] - 1, -1, -1):
        if table.entries[place]["last"] >= second:
            continue
        _remove_from_index(table, place)
        last = state["used"] = state["used"] - 1
        if place < last:
            _remove_from_index(table, last)
            table.entries[place] = table.entries[last]
            _add_to_index(table, place)
            for at in range(details.shape[1] if len(details) else 0):
                details[place, at] = details[last, at]
