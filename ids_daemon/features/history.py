"""The recent connections that the KDD and Kyoto counts look back on, in the order in which they began.

Connections are numbered from 1 and kept in a ring. Each links to the one before it for the same host, the same
service and the same pair of hosts.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from ids_daemon.capture.records import SECOND, Record
from ids_daemon.features.connection import (
    NO_ERROR,
    REJECT_ERROR,
    S1,
    S3,
    SYN_ERROR,
    error_of,
    service_of,
    state_of,
)
from ids_daemon.features.extractor import RowBuffer, Rows
from ids_daemon.flows.buckets import claim, new_buckets, set_rank, slots_in
from ids_daemon.flows.record import FINAL
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.flows.table import Step
from ids_daemon.hashing import mix
from ids_daemon.jit import inlined, subroutine

HOST, SERVICE, PAIR, _HOST_AND_SERVICE = range(4)
RECENT = 2 * SECOND
ANY_TIME = 1 << 62
_REMEMBERED = 1 << 18

_CONNECTION = np.dtype(
    [
        ("start", "i8"),
        ("before", "i8", 3),
        ("host", "u8"),
        ("source", "u8"),
        ("source_port", "u2"),
        ("service", "u1"),
        ("error", "u1"),
        ("repeated", "?"),  # A later connection has the same host and service.
    ],
    align=True,
)

# What `survey` counts among the earlier connections.
SAME_SERVICE, SAME_SOURCE, SAME_PORT, DISTINCT, SYN_ERRORS, REJECT_ERRORS = range(6)
SOURCE_SYN_ERRORS, SOURCE_SAME_PORT, SERVICE_SYN_ERRORS, SERVICE_REJECT_ERRORS, SERVICE_HOSTS, ALL = range(6, 12)
_COUNTS, _SURVEYS = 12, 4
_COUNT_BITS, _COUNTS_PER_WORD = 10, 6


def _increments() -> np.ndarray:
    """For each likeness, what it adds to the counts. They are packed into two words, so a step is two additions."""
    words = []
    for error, repeated, port, source, service in product(range(3), *[range(2)] * 4):
        syn, reject, distinct = error == SYN_ERROR, error == REJECT_ERROR, not repeated
        plain = (service, source, port, distinct, syn, reject)
        joint = (source & syn, source & port, service & syn, service & reject, service & distinct, 1)
        words.append([sum(one << _COUNT_BITS * place for place, one in enumerate(word)) for word in (plain, joint)])
    return np.array(words, np.int64)


_INCREMENTS = _increments()


class History(NamedTuple):
    ring: np.ndarray
    buckets: np.ndarray
    latest: np.ndarray
    """By bucket slot: the latest connection with that key."""
    total: np.ndarray
    numbers: np.ndarray
    """By flow slot: the flow's connection."""
    surveys: np.ndarray
    """By flow slot: the counts taken when it began, kept until it ends."""
    services: np.ndarray


class HistoryExtractor:
    """The state of a set that counts connections. Subclasses supply the kernel."""

    def __init__(self, settings: FlowSettings, services: np.ndarray, width: int) -> None:
        buckets = new_buckets(settings.window_capacity)
        self._history = History(
            ring=np.empty(_REMEMBERED, _CONNECTION),
            buckets=buckets,
            latest=np.empty(slots_in(buckets), np.int64),
            total=np.zeros(1, np.int64),
            numbers=np.empty(settings.capacity, np.int64),
            surveys=np.empty((settings.capacity, _SURVEYS, _COUNTS), np.int16),
            services=services,
        )
        self._buffer = RowBuffer(width)

    def extract(self, step: Step) -> Rows:
        return self._buffer.first(
            self._kernel(self._history, step.looks, self._buffer.values, self._buffer.picks), step
        )

    def reset(self) -> None:
        self._history.buckets.fill(0)
        self._history.total.fill(0)

    @staticmethod
    def _kernel(history: History, looks: np.ndarray, rows: np.ndarray, picks: np.ndarray) -> int:
        raise NotImplementedError


@subroutine
def record_start(history: History, look: Record) -> Record:
    history.total[0] += 1
    number = history.numbers[look["slot"]] = history.total[0]
    connection, client, address = history.ring[number % _REMEMBERED], look["client"], look["address"]
    connection["start"], connection["source_port"], connection["repeated"] = look["start"], look["port"][client], False
    connection["host"] = host = mix(mix(look["zone"], address[1 - client, 0]), address[1 - client, 1])
    connection["source"] = source = mix(mix(look["zone"], address[client, 0]), address[client, 1])
    connection["service"] = service = service_of(look, history.services)
    # Never having closed is an error in these data sets, but it is too early to say that of a running connection.
    state = state_of(look)
    connection["error"] = NO_ERROR if S1 <= state <= S3 and not look["event"] & FINAL else error_of(state)
    keys = (host, mix(np.uint64(SERVICE << 40), service), mix(host, source), mix(host, service))
    for chain in range(len(keys)):
        slot, new, _ = claim(history.buckets, keys[chain])
        set_rank(history.buckets, slot, look["due"])
        before, history.latest[slot] = (0 if new else history.latest[slot]), number
        if chain != _HOST_AND_SERVICE:
            connection["before"][chain] = before
        elif before >= _oldest(history):
            history.ring[before % _REMEMBERED]["repeated"] = True
    return connection


@inlined
def record_end(history: History, look: Record) -> int:
    """Returns the connection's kind of error, now that it is known."""
    error, number = error_of(state_of(look)), history.numbers[look["slot"]]
    if number >= _oldest(history):
        history.ring[number % _REMEMBERED]["error"] = error
    return error


@subroutine
def survey(history: History, current: Record, chain: int, limit: int, span: int, counts: np.ndarray) -> None:
    """Count up to `limit` earlier connections on a chain that began within `span` of the current one."""
    number, oldest, since = current["before"][chain], _oldest(history), current["start"] - span
    plain = joint = 0
    for _ in range(limit):
        earlier = history.ring[number % _REMEMBERED]
        if number < oldest or earlier["start"] < since:
            break
        plain, joint = _count(current, earlier, plain, joint)
        number = earlier["before"][chain]
    _unpack(plain, joint, counts)


@subroutine
def survey_other_hosts(history: History, current: Record, limit: int, counts: np.ndarray) -> None:
    """Count the latest `limit` connections to other hosts."""
    number, oldest = history.total[0] - 1, _oldest(history)
    plain = joint = 0
    while limit and number >= oldest:
        earlier = history.ring[number % _REMEMBERED]
        if earlier["host"] != current["host"]:
            plain, joint = _count(current, earlier, plain, joint)
            limit -= 1
        number -= 1
    _unpack(plain, joint, counts)


@inlined
def _oldest(history: History) -> int:
    return max(history.total[0] - _REMEMBERED, 0) + 1


@inlined
def _count(current: Record, earlier: Record, plain: int, joint: int) -> tuple[int, int]:
    likeness = np.uint64(
        16 * earlier["error"]
        + 8 * earlier["repeated"]
        + 4 * (earlier["source_port"] == current["source_port"])
        + 2 * (earlier["source"] == current["source"])
        + (earlier["service"] == current["service"])
    )
    return plain + _INCREMENTS[likeness, 0], joint + _INCREMENTS[likeness, 1]


@inlined
def _unpack(plain: int, joint: int, counts: np.ndarray) -> None:
    for place in range(_COUNTS_PER_WORD):
        counts[place] = (plain >> _COUNT_BITS * place) % (1 << _COUNT_BITS)
        counts[_COUNTS_PER_WORD + place] = (joint >> _COUNT_BITS * place) % (1 << _COUNT_BITS)


@inlined
def rate(part: int, whole: int) -> float:
    """A share to two decimals, as the data sets give it."""
    return np.floor(100 * part / whole + 0.5) / 100 if whole else 0.0
