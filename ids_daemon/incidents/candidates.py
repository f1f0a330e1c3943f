"""The tracker's tables. A case is the evidence against one attacker, victim or pair; once open, it is an incident."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.record import FLOW
from ids_daemon.flows.table import UPDATES_PER_STEP
from ids_daemon.incidents.counters import MAX_PEERS, PORT_WORDS, TALLY_FIELDS, TOP_PEERS, Tallies, new_tallies
from ids_daemon.incidents.flow_summary import REMEMBERED, SIGHTING
from ids_daemon.lookup import new_buckets, slots_in
from ids_daemon.memory import sparse_zeros
from ids_daemon.model.manifest import ClassSpec

MAX_CASES = 4_096
_GROUPINGS = ("source", "victim", "pair")
BY_SOURCE, BY_VICTIM = range(2)
OPENED, UPDATED, CLOSED = range(3)
LATEST, PEAK = range(2)

RULE = np.dtype(
    [("grouping", "i8"), ("evidence", "f8"), ("packet_weight", "f8"), ("memory", "f8"), ("quiet", "i8"), ("hold", "i8")]
)
CASE = np.dtype(
    [
        *TALLY_FIELDS,
        *((name, "i8") for name in ("label", "first_tick", "last_tick", "seen", "shift", "flags", "next_update")),
        *((name, "i8") for name in ("update_wait", "open_place", "status", "held_until")),
        *((name, "f8") for name in ("evidence", "activity", "score_sum")),
        ("look", FLOW),
        ("open", "?"),
        ("touched", "?"),
    ],
    align=True,
)
EVICTED = ("candidates", "incidents")
_STATE = np.dtype(
    [
        *((name, "i8") for name in ("tick", "serial", "touched", "open", "next_close", "reports")),
        ("evictions", "i8", len(EVICTED)),
    ]
)


class Tracker(NamedTuple):
    state: np.ndarray
    rules: np.ndarray
    buckets: np.ndarray
    cases: np.ndarray
    rows: np.ndarray
    """For each case: the features of its LATEST flagged flow, and their PEAK over all."""
    tallies: Tallies
    sightings: np.ndarray
    """A ring by flow serial, and one more for a flow that is too old for the ring."""
    touched: np.ndarray
    open: np.ndarray
    reports: np.ndarray
    """Copies of the cases that have news, and beside them what the other tables hold for each."""
    reported_top: np.ndarray
    reported_rows: np.ndarray
    reported_peers: np.ndarray
    reported_ports: np.ndarray


class Report(NamedTuple):
    """All that the tracker holds of one case."""

    case: Record
    top: np.ndarray
    rows: np.ndarray
    peers: np.ndarray
    ports: np.ndarray


def reported(tracker: Tracker, number: int) -> Report:
    tables = (
        tracker.reports,
        tracker.reported_top,
        tracker.reported_rows,
        tracker.reported_peers,
        tracker.reported_ports,
    )
    return Report(*(table[number] for table in tables))


def current(tracker: Tracker, slot: int) -> Report:
    """The report that an open case would make of its progress now."""
    case, tallies = tracker.cases[slot].copy(), tracker.tallies
    case["status"] = UPDATED
    return Report(case, tallies.top[slot], tracker.rows[slot], tallies.peers[slot], tallies.sketches[slot]["ports"])


def rules_for(specs: Sequence[ClassSpec], evidence: Sequence[float]) -> np.ndarray:
    rules = [
        (
            _GROUPINGS.index(spec.grouping),
            needed,
            spec.packet_weight,
            *(seconds * TICKS_PER_SECOND for seconds in (spec.memory_seconds, spec.quiet_seconds, spec.hold_seconds)),
        )
        for spec, needed in zip(specs, evidence, strict=True)
    ]
    return np.array(rules, RULE)


def new_tracker(rules: np.ndarray, flow_capacity: int, width: int) -> Tracker:
    buckets = new_buckets(MAX_CASES)
    slots = slots_in(buckets)
    most_reports = 2 * slots + 3 * UPDATES_PER_STEP
    return Tracker(
        state=np.zeros(1, _STATE),
        rules=rules,
        buckets=buckets,
        cases=np.zeros(slots, CASE),
        rows=np.empty((slots, 2, width), np.float32),
        tallies=new_tallies(slots, flow_capacity),
        sightings=np.zeros(REMEMBERED + 1, SIGHTING),
        touched=np.empty(slots, np.int64),
        open=np.empty(slots, np.int64),
        reports=np.empty(most_reports, CASE),
        reported_top=np.empty((most_reports, TOP_PEERS), SIGHTING),
        reported_rows=np.empty((most_reports, 2, width), np.float32),
        reported_peers=sparse_zeros((most_reports, MAX_PEERS, 2), np.uint64),
        reported_ports=sparse_zeros((most_reports, PORT_WORDS), np.uint64),
    )
