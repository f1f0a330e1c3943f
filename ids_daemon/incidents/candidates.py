"""The tables of candidates. A candidate gathers one class's findings on one subject. Once open, it is an incident."""

from typing import NamedTuple

import numpy as np

from ids_daemon.detectors.registry import DetectorSet
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.update import FLOW_UPDATE
from ids_daemon.incidents.counters import COUNTER_FIELDS, CounterTables, new_counter_tables
from ids_daemon.incidents.flow_summary import ATTACKER, FLOW_SUMMARY, RECENT_FLOWS, VICTIM
from ids_daemon.lookup import new_buckets, slots_in

MAX_CANDIDATES = 4_096
OPENED, UPDATED, CLOSED = range(3)
LATEST, PEAK = range(2)
EVICTED = ("candidates", "incidents")
_EVIDENCE_FACTORS = {"off": 1, "low": 4, "normal": 1, "high": 0.5}

# A class's ClassSpec, as kernels read it. Times are in ticks.
RULE = np.dtype(
    [
        ("peer_role", "i8"),
        ("lane", "i8"),
        ("evidence", "f8"),
        ("packet_weight", "f8"),
        ("memory", "f8"),
        ("quiet", "i8"),
        ("hold", "i8"),
    ]
)
CANDIDATE = np.dtype(
    [
        *COUNTER_FIELDS,
        ("label", "i8"),
        ("findings", "i8"),
        ("score_sum", "f8"),
        ("evidence", "f8"),  # It decays with the class's memory, and opens the incident when it is high enough.
        ("activity", "f8"),  # A decaying count of findings, by which overlapping candidates are compared.
        ("first_tick", "i8"),
        ("last_tick", "i8"),
        ("next_update", "i8"),  # The tick from which an open incident reports its progress again.
        ("update_wait", "i8"),
        ("held_until", "i8"),  # The tick at which an incident of last resort is announced, or 0.
        ("open_place", "i8"),  # Its place in the list of open ones.
        ("latest", FLOW_UPDATE),  # Of its latest finding.
        ("open", "?"),
        ("touched", "?"),  # It has had a finding in this tick.
    ],
    align=True,
)
REPORT = np.dtype([("slot", "i8"), ("status", "i8"), ("time", "i8"), ("tick", "i8")])
_STATE = np.dtype(
    [
        *((name, "i8") for name in ("tick", "serial", "touched", "open", "next_due", "reports")),
        ("row", "i8"),  # These two say how far the present step has been taken in.
        ("finding", "i8"),
        ("evictions", "i8", len(EVICTED)),
    ]
)


class Tables(NamedTuple):
    state: np.ndarray
    rules: np.ndarray
    """By label."""
    buckets: np.ndarray
    """From a class and subject to a slot. The next three are indexed by slot."""
    candidates: np.ndarray
    rows: np.ndarray
    """The features of the LATEST finding, and their PEAK over all."""
    counters: CounterTables
    summaries: np.ndarray
    """A ring by flow id. One more place at its end is scratch space."""
    touched: np.ndarray
    """The slots that have had a finding in this tick."""
    open: np.ndarray
    reports: np.ndarray
    """The incidents that have opened, grown or closed. Describe them before the tables change again."""


def rules_for(detectors: DetectorSet) -> np.ndarray:
    rules = [
        (
            VICTIM if spec.grouping == "source" else ATTACKER,
            0 if spec.hold_seconds else owner,  # A last resort can share lane 0: no other detector flags its flows.
            spec.evidence * _EVIDENCE_FACTORS[detectors.setup.sensitivity(spec.name)],
            spec.packet_weight,
            *(seconds * TICKS_PER_SECOND for seconds in (spec.memory_seconds, spec.quiet_seconds, spec.hold_seconds)),
        )
        for spec, owner in zip(detectors.classes, detectors.owners, strict=True)
    ]
    return np.array(rules, RULE)


def new_tables(rules: np.ndarray, flow_capacity: int, width: int) -> Tables:
    buckets = new_buckets(MAX_CANDIDATES)
    slots = slots_in(buckets)
    return Tables(
        state=np.zeros(1, _STATE),
        rules=rules,
        buckets=buckets,
        candidates=np.zeros(slots, CANDIDATE),
        rows=np.empty((slots, 2, width), np.float32),
        counters=new_counter_tables(slots, int(rules["lane"].max()) + 1, flow_capacity),
        summaries=np.zeros(RECENT_FLOWS + 1, FLOW_SUMMARY),
        touched=np.empty(slots, np.int64),
        open=np.empty(slots, np.int64),
        reports=np.empty(len((OPENED, UPDATED, CLOSED)) * slots, REPORT),
    )
