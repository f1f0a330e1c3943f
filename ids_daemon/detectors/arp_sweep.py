"""The detector of ARP sweeps: a host asks for many addresses at which nobody answers."""

import numpy as np
from msgspec.structs import replace

from ids_daemon.addresses import IPV4_PREFIX
from ids_daemon.decode.names.events import Kind
from ids_daemon.decode.records import SECOND, UNVERIFIED, Record
from ids_daemon.detectors.base import Detector, EventFindings, Observations, Setup
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.table import Step
from ids_daemon.flows.update import ARP_REQUEST, FIRST, FLOW_UPDATE
from ids_daemon.jit import inlined, kernel
from ids_daemon.lookup import mix
from ids_daemon.model.manifest import MEDIUM, SCAN

_UNANSWERED, _WITHIN = 32, 120 * SECOND  # So many addresses within this time begin a sweep.
_PAUSE = 10 * SECOND  # Requests that are further apart are the host's ordinary ones again.
_ASKERS = 1_024
_NO_PROTOCOL, _NO_HANDLE = 255, -1
_ASKER = np.dtype(
    [
        ("key", "u8"),
        ("sweeps_until", "i8"),
        ("pending", "i8"),
        ("targets", "u8", _UNANSWERED),
        ("times", "i8", _UNANSWERED),
    ]
)
_REQUEST = np.dtype([("event", "i8"), ("target", "u8"), ("time", "i8")])


class ArpSweep(Detector):
    by_rule = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Printers' and media players' set-up programs sweep too, so this ranks below a port scan.
        changes = {"severity": MEDIUM, "quiet_seconds": 600, "explanation": "ARP requests for $victims in $duration"}
        self.classes = [replace(spec, **changes) for spec in setup.judged_class(SCAN)]
        self._askers, self._requests = np.zeros(_ASKERS, _ASKER), np.empty(0, _REQUEST)
        self._reported = 0

    def detect_events(self, step: Step) -> EventFindings | None:
        events = step.names.events
        if not self.classes:
            return None
        if len(self._requests) < len(events) + _ASKERS * _UNANSWERED:
            self._requests = np.empty(2 * len(events) + _ASKERS * _UNANSWERED, _REQUEST)
        requests = self._requests[: _find(self._askers, events, self._requests)]
        if not len(requests):
            return None
        events, rows = events[requests["event"]], np.arange(len(requests))
        positions = events["position"] - step.first
        values = np.zeros((len(rows), len(self.setup.features)), np.float32)
        observed = Observations(Rows(values, self._as_updates(requests, events, step, positions), rows))
        return EventFindings(observed, self.findings(observed, rows), positions)

    def reset(self) -> None:
        self._askers.fill(0)

    def _as_updates(self, requests: np.ndarray, events: np.ndarray, step: Step, positions: np.ndarray) -> np.ndarray:
        updates = np.zeros(len(requests), FLOW_UPDATE)
        updates["address"][:, 0], updates["address"][:, 1, 1] = events["subject"], requests["target"]
        updates["zone"], updates["interface"], updates["tick"] = (
            events["zone"],
            events["interface"],
            step.ticks[positions],
        )
        updates["start"] = updates["last"] = requests["time"]
        updates["time"], updates["event"], updates["state"] = events["time"], FIRST, ARP_REQUEST
        updates["protocol"], updates["handle"] = _NO_PROTOCOL, _NO_HANDLE
        updates["packets"][:, 0] = updates["new_packets"][:, 0] = 1
        updates["flow_id"] = -1 - self._reported - np.arange(len(updates))
        self._reported += len(updates)
        return updates


@kernel
def _find(askers: np.ndarray, events: np.ndarray, requests: np.ndarray) -> int:
    """Fills in the requests that belong to sweeps. When a sweep begins, that includes those that led up to it."""
    count = 0
    for number in range(len(events)):
        event = events[number]
        is_request = event["kind"] == Kind.ARP_REQUEST.value
        if not (is_request or event["kind"] == Kind.ARP_REPLY.value) or event["traits"] & UNVERIFIED:
            continue
        sender, other, time = event["subject"][1], event["target"][1], event["time"]
        if sender == other or sender <= IPV4_PREFIX:  # It announces its address, or checks that one is free.
            continue
        key = mix(sender if is_request else other, event["zone"])
        asker = askers[key % np.uint64(_ASKERS)]
        if asker["key"] != key:
            if not is_request or (time <= asker["sweeps_until"] <= time + _PAUSE):
                continue
            asker["key"], asker["pending"], asker["sweeps_until"] = key, 0, 0
        if not (is_request and time <= asker["sweeps_until"] <= time + _WITHIN):
            _forget(asker, other if is_request else sender, time)
        if not is_request:
            continue
        asker["targets"][asker["pending"]], asker["times"][asker["pending"]] = other, time
        asker["pending"] += 1
        if asker["pending"] == _UNANSWERED or time <= asker["sweeps_until"] <= time + _WITHIN:
            for place in range(asker["pending"]):
                request = requests[count + place]
                request["event"], request["target"], request["time"] = (
                    number,
                    asker["targets"][place],
                    asker["times"][place],
                )
            count += asker["pending"]
            asker["pending"], asker["sweeps_until"] = 0, time + _PAUSE
    return count


@inlined
def _forget(asker: Record, target: np.uint64, time: int) -> None:
    """Drop this target from the pending ones, and those that are too old."""
    kept = 0
    for place in range(asker["pending"]):
        if asker["targets"][place] != target and abs(time - asker["times"][place]) <= _WITHIN:
            asker["targets"][kept], asker["times"][kept] = asker["targets"][place], asker["times"][place]
            kept += 1
    asker["pending"] = kept
