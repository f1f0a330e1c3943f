"""Host windows: what each source, destination and service has been doing lately.

A window is a set of sums that decay exponentially, at three time scales. A steady rate of one flow a second reads as
2, 30 and 600 flows. Distinct hosts and ports need no sets: a window's `PRESENCE` is 1 when it was just used and
decays like the rest, so a source's count of distinct hosts is the sum of its pairs' presences.
"""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import SECOND, TCP, Record
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.update import CAME_LATE, CLOSED, FINAL, FIRST_UNEXCUSED, OPEN, WAITING, failed
from ids_daemon.jit import inlined
from ids_daemon.lookup import bucket_of, claim, locate, mix, new_buckets, set_rank, slots_in, used_slots
from ids_daemon.memory import LINE, aligned_zeros, prefetch, sparse_zeros

SCALE_SECONDS = (2, 30, 600)
SCALES = len(SCALE_SECONDS)

# Scopes. A sweep is a source and a port; a channel is a source and a service; a service is a host and a port.
DESTINATION, SERVICE, SOURCE, SWEEP, PAIR, CHANNEL = range(6)
SCOPES = 6

# The sums at each scale. DISTINCT counts the sources of a destination or service, the hosts of a source or sweep,
# and the ports of a pair. BARE flows have no payload. SESSIONS are closed TCP connections that had one, and ALIKE
# are those of about the same size as the channel's previous one.
(
    FLOWS,
    FAILED,
    BARE,
    SENT_PACKETS,
    RECEIVED_PACKETS,
    SENT_BYTES,
    RECEIVED_BYTES,
    TURNS,
    SESSIONS,
    ALIKE,
    DISTINCT,
    DISTINCT_FAILED,
    PRESENCE,
    FAILED_PRESENCE,
) = range(14)
SUMS = 14
# Values that do not decay follow the sums.
OPEN_NOW, WAITING_NOW, _LAST_SENT, _LAST_RECEIVED = range(SCALES * SUMS, SCALES * SUMS + 4)
# Only a channel remembers its last sizes, so a source keeps its last port in the same two places.
_LAST_PORT, REUSED_PORT = _LAST_SENT, _LAST_RECEIVED
_TICK_HIGH, _TICK_LOW = _LAST_RECEIVED + 1, _LAST_RECEIVED + 2
WIDTH = _TICK_LOW + 1
_LINES = WIDTH * 4 // LINE
_TICK_BASE = 1 << 24  # A float32 holds whole numbers only up to this, so the tick of the latest use takes two places.

_MEMORY_TICKS = 8 * SCALE_SECONDS[-1] * TICKS_PER_SECOND
FLOOD_SIZE = 1_000  # More sources to one host, or flows from one source, than this in 2 s are taken for a flood.
_FLOODED_SERVICES, _FLOODERS = 64, 1 << 18
_ALIKE_TOLERANCE = 0.1
_ONE = np.float32(1)


class Windows(NamedTuple):
    buckets: np.ndarray
    table: np.ndarray
    """By slot: one window. The last few, one for each scope, are scratch space."""
    decay: np.ndarray
    """What is left of a sum after so many ticks, at each scale."""
    additions: np.ndarray
    """Scratch space: what one update adds to each of its windows."""
    touched: np.ndarray
    """By scope: the slot of the window that the latest update was added to."""
    evictions: np.ndarray
    flooded: np.ndarray
    """By hash: the key of a service that a flood of many sources is hitting, and the last tick of that."""
    flooders: np.ndarray
    """By hash: a tag of a source that has sent one flow to such a service."""

    def clear(self) -> None:
        for array in (self.buckets, self.flooded, self.flooders):
            array.fill(0)

    def on_huge_pages(self) -> "Windows":
        """Those are faster for a table that is much used, but a few flows would touch and pay for all of them."""
        table, used = aligned_zeros(self.table.shape, np.float32), used_slots(self.buckets)
        table[used] = self.table[used]
        return self._replace(table=table)


def new_windows(capacity: int) -> Windows:
    buckets = new_buckets(capacity)
    seconds = np.arange(_MEMORY_TICKS + 1)[:, None] / TICKS_PER_SECOND
    decay = np.exp(-seconds / SCALE_SECONDS)
    decay[decay < 1e-6] = decay[-1] = 0
    return Windows(
        buckets=buckets,
        table=sparse_zeros((slots_in(buckets) + SCOPES, WIDTH), np.float32),
        decay=decay.astype(np.float32),
        additions=np.zeros(WIDTH, np.float32),
        touched=np.zeros(SCOPES, np.uint64),
        evictions=np.zeros(1, np.int64),
        flooded=np.zeros((_FLOODED_SERVICES, 2), np.uint64),
        flooders=np.zeros(_FLOODERS, np.uint16),
    )


@inlined
def affects_windows(update: Record) -> bool:
    return not update["state"] & CAME_LATE and (
        update["new_packets"][0] + update["new_packets"][1] > 0
        or (update["state"] | update["previous_state"]) & OPEN != 0
    )


@inlined
def hash_windows(windows: Windows, update: Record, keys: np.ndarray) -> None:
    """Hash the keys of an update's six windows, and prefetch their buckets.

    `fetch_windows` and `add_update` follow, each a few updates later, so that their memory has time to arrive.
    """
    originator, address = update["originator"], update["address"]
    keys[SOURCE] = source = mix(mix(update["zone"], address[originator, 0]), address[originator, 1])
    keys[DESTINATION] = host = mix(
        mix(~np.uint64(update["zone"]), address[1 - originator, 0]), address[1 - originator, 1]
    )
    port = np.int64(update["protocol"]) << 16 | update["port"][1 - originator]
    keys[SERVICE] = service = mix(host, port)
    keys[SWEEP], keys[PAIR], keys[CHANNEL] = mix(source, port), mix(source, host), mix(source, service)
    if _joins_flood(windows, update, keys):
        prefetch(windows.flooders, np.int64(keys[SOURCE] % np.uint64(_FLOODERS)), 1)  # type: ignore[arg-type]
        return
    for scope in range(SCOPES):
        prefetch(windows.buckets, np.int64(bucket_of(windows.buckets, keys[scope])), 1)  # type: ignore[arg-type]


@inlined
def fetch_windows(windows: Windows, update: Record, keys: np.ndarray) -> None:
    for scope in range(0 if _joins_flood(windows, update, keys) else SCOPES):
        prefetch(windows.table, locate(windows.buckets, keys[scope])[0], _LINES)


@inlined
def _joins_flood(windows: Windows, update: Record, keys: np.ndarray) -> bool:
    flooded = windows.flooded[keys[SERVICE] % np.uint64(_FLOODED_SERVICES)]
    goes_on = flooded[0] == keys[SERVICE] and np.int64(flooded[1]) >= update["tick"]
    return goes_on and update["event"] & FIRST_UNEXCUSED != 0 and failed(update)


@inlined
def _is_one_off(windows: Windows, update: Record, keys: np.ndarray) -> bool:
    """A flood's forged source gets no windows, which would cost time and push out others, until it comes again."""
    if not _joins_flood(windows, update, keys):
        return False
    cell, tag = keys[SOURCE] % np.uint64(_FLOODERS), np.uint16(keys[SOURCE] >> np.uint64(48))
    seen, windows.flooders[cell] = windows.flooders[cell] == tag, tag
    return not seen


@inlined
def add_update(windows: Windows, update: Record, keys: np.ndarray) -> None:
    """Add what is new in this update to its six windows, and leave their slots in `touched`."""
    _claim_and_decay(windows, update, keys)
    table, touched, additions = windows.table, windows.touched, windows.additions
    _fill_additions(additions, update, table[touched[CHANNEL]])
    for scope in range(SCOPES):
        window = table[touched[scope]]
        for column in range(len(additions)):  # With a constant count, the loop would be unrolled and not vectorised.
            window[column] += additions[column]
        # A window that was evicted has forgotten the connections that now close.
        window[OPEN_NOW], window[WAITING_NOW] = max(window[OPEN_NOW], 0), max(window[WAITING_NOW], 0)
    if update["event"] & FIRST_UNEXCUSED:
        source, port = table[touched[SOURCE]], update["port"][update["originator"]]
        source[REUSED_PORT] = source[_LAST_PORT] == port
        source[_LAST_PORT] = port
        _count_distinct(table, touched, PRESENCE, DISTINCT)
        if failed(update):
            _count_distinct(table, touched, FAILED_PRESENCE, DISTINCT_FAILED)


@inlined
def _claim_and_decay(windows: Windows, update: Record, keys: np.ndarray) -> None:
    in_flood, one_off = False, _is_one_off(windows, update, keys)
    for scope in range(SCOPES):
        if one_off and scope >= SOURCE:
            windows.touched[scope] = scratch = len(windows.table) - SCOPES + scope
            for column in range(WIDTH):
                windows.table[scratch, column] = 0
            continue
        slot, new, displaced = claim(windows.buckets, keys[scope])
        window = windows.table[np.uint64(slot)]
        idle = update["tick"] - (np.int64(window[_TICK_HIGH]) * _TICK_BASE + np.int64(window[_TICK_LOW]))
        if new:
            windows.evictions[0] += displaced and idle < SCALE_SECONDS[-1] * TICKS_PER_SECOND
            for column in range(WIDTH):
                window[column] = 0
        elif idle:
            decay = windows.decay[np.uint64(min(idle, _MEMORY_TICKS))]
            short, medium, long = decay[0], decay[1], decay[2]
            for column in range(WIDTH):
                factor = (
                    short if column < SUMS else medium if column < 2 * SUMS else long if column < OPEN_NOW else _ONE
                )
                decayed = window[column] * factor
                window[column] = decayed if decayed > np.float32(1e-6) else np.float32(0)  # Denormals are slow.
        window[_TICK_HIGH], window[_TICK_LOW] = update["tick"] // _TICK_BASE, update["tick"] % _TICK_BASE
        # A full bucket forgets its least recently used window, but busy ones get a bonus. The one-off sources of a
        # flood rank below everything else, so that a flood cannot push a slow scan out of memory.
        bonus = min(window[(SCALES - 1) * SUMS + FLOWS], 10) * 60 * TICKS_PER_SECOND
        set_rank(windows.buckets, slot, update["tick"] + (1 if new and in_flood else _MEMORY_TICKS + np.int64(bonus)))
        windows.touched[scope] = slot
        if scope == DESTINATION:
            in_flood = window[DISTINCT] > FLOOD_SIZE
        elif scope == SERVICE and window[DISTINCT_FAILED] > FLOOD_SIZE:
            flooded = windows.flooded[keys[SERVICE] % np.uint64(_FLOODED_SERVICES)]
            flooded[0], flooded[1] = keys[SERVICE], update["tick"] + 1
        elif scope == SOURCE:
            in_flood = (in_flood and window[(SCALES - 1) * SUMS + FLOWS] < 1) or window[FLOWS] > FLOOD_SIZE


@inlined
def _fill_additions(additions: np.ndarray, update: Record, channel: np.ndarray) -> None:
    originator, first = update["originator"], update["event"] & FIRST_UNEXCUSED != 0
    sent, received = update["payload"][originator], update["payload"][1 - originator]
    session = (
        update["protocol"] == TCP and sent + received > 0 and update["state"] & ~update["previous_state"] & CLOSED != 0
    )
    alike = session and _alike(sent, channel[_LAST_SENT]) and _alike(received, channel[_LAST_RECEIVED])
    if session:
        channel[_LAST_SENT], channel[_LAST_RECEIVED] = sent, received
    seconds = np.float32(max(update["interval"], 1) / SECOND)
    for scale in range(SCALES):
        at = scale * SUMS
        recent = min(np.float32(1), np.float32(SCALE_SECONDS[scale]) / seconds)  # The share that is inside this scale.
        additions[at + FLOWS] = first
        additions[at + FAILED] = first and failed(update)
        additions[at + BARE] = first and sent + received == 0
        additions[at + SENT_PACKETS] = recent * update["new_packets"][originator]
        additions[at + RECEIVED_PACKETS] = recent * update["new_packets"][1 - originator]
        additions[at + SENT_BYTES] = recent * update["new_payload"][originator]
        additions[at + RECEIVED_BYTES] = recent * update["new_payload"][1 - originator]
        additions[at + TURNS] = recent * update["new_turns"]
        additions[at + SESSIONS] = session
        additions[at + ALIKE] = alike
    state = 0 if update["event"] & FINAL else update["state"]
    additions[OPEN_NOW] = int(state & OPEN != 0) - int(update["previous_state"] & OPEN != 0)
    additions[WAITING_NOW] = int(state & WAITING != 0) - int(update["previous_state"] & WAITING != 0)


@inlined
def _alike(size: int, previous: float) -> bool:
    return abs(size - previous) <= _ALIKE_TOLERANCE * previous + 16


@inlined
def _count_distinct(table: np.ndarray, touched: np.ndarray, presence: int, distinct: int) -> None:
    for at in range(0, SCALES * SUMS, SUMS):
        new_channel = np.float32(1) - table[touched[CHANNEL], at + presence]
        new_pair = np.float32(1) - table[touched[PAIR], at + presence]
        table[touched[CHANNEL], at + presence] = table[touched[PAIR], at + presence] = 1
        for scope in (PAIR, SWEEP, SERVICE):
            table[touched[scope], at + distinct] += new_channel
        for scope in (SOURCE, DESTINATION):
            table[touched[scope], at + distinct] += new_pair
