"""Findings in, reports of incidents out. This is the only place where incidents open and close."""

import numpy as np

from ids_daemon.detectors.base import NO_FINDINGS
from ids_daemon.detectors.registry import DetectorSet
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.update import FLOW_UPDATE
from ids_daemon.incidents.candidates import EVICTED, UPDATED, new_tables, rules_for
from ids_daemon.incidents.describe import Describer
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.lifecycle import advance
from ids_daemon.inventory.inventory import Inventory

_NO_ROWS = Rows(np.empty((0, 0), np.float32), np.empty(0, FLOW_UPDATE), np.empty(0, np.int64))
_NO_END = -1


class IncidentTracker:
    def __init__(self, detectors: DetectorSet, inventory: Inventory, flow_capacity: int) -> None:
        self._tables = new_tables(rules_for(detectors), flow_capacity, len(detectors.setup.features))
        self._inventory, self._describer = inventory, Describer(detectors, inventory)
        self._class_groupings = [(spec.name, spec.grouping) for spec in detectors.classes]
        self._open: dict[int, Incident] = {}
        """By the candidate's serial: the latest report."""
        self._described: dict[int, int] = {}
        """By serial: how many findings an open incident had when it was last described, the longest ago first."""

    @property
    def open_incidents(self) -> list[Incident]:
        return list(self._open.values())

    @property
    def evictions(self) -> dict[str, int]:
        """Candidates that lost their evidence, and incidents that were closed early, to make room."""
        return dict(zip(EVICTED, self._tables.state[0]["evictions"].tolist(), strict=True))

    def track(self, rows: Rows, findings: np.ndarray, tick: int) -> list[Incident]:
        """`tick` is the latest whose rows have all been given."""
        return self._advance(rows._replace(values=rows.values.astype(np.float32, copy=False)), findings, tick, _NO_END)

    def finish(self, time: int) -> list[Incident]:
        """Close every incident at this engine time, and forget all evidence."""
        incidents = self._advance(_NO_ROWS, NO_FINDINGS, 0, time)
        self._tables.state[0]["tick"] = 0
        self._tables.buckets.fill(0)
        self._tables.summaries["tick"] = 0
        return incidents

    def progress(self, most: int) -> list[Incident]:
        """The open incidents that have grown since they were last described, those that waited longest first.

        Asking changes nothing that `track` reports.
        """
        tables, incidents = self._tables, []
        slots = tables.open[: tables.state[0]["open"]]
        serials, findings = (tables.candidates[name][slots].tolist() for name in ("serial", "findings"))
        now = dict(zip(serials, zip(slots, findings, strict=True), strict=True))
        for serial in [serial for serial, count in self._described.items() if now[serial][1] != count][:most]:
            del self._described[serial]
            slot, self._described[serial] = now[serial]
            time = tables.candidates[slot]["latest"]["time"]
            incidents.append(self._describer.describe(tables, slot, UPDATED, time, self._open[serial]))
        return incidents

    def count_on_from(self, earlier: "IncidentTracker") -> None:
        self._tables.state["evictions"] = earlier._tables.state["evictions"]

    def take_over(self, earlier: "IncidentTracker", time: int) -> list[Incident]:
        """Go on with another tracker's incidents. If the classes differ, those close and are returned."""
        self.count_on_from(earlier)
        if earlier._class_groupings != self._class_groupings:
            return earlier.finish(time)
        self._tables = earlier._tables._replace(rules=self._tables.rules)
        self._open, self._described = earlier._open, earlier._described
        return []

    def _advance(self, rows: Rows, findings: np.ndarray, tick: int, end: int) -> list[Incident]:
        tables, incidents, done = self._tables, [], False
        while not done:
            done = advance(tables, rows, findings, tick, end)
            incidents += [self._report(*report) for report in tables.reports[: tables.state[0]["reports"]].tolist()]
        return incidents

    def _report(self, slot: int, status: int, time: int, tick: int) -> Incident:
        self._inventory.advance(tick)
        candidate = self._tables.candidates[slot]
        serial = int(candidate["serial"])
        incident = self._describer.describe(self._tables, slot, status, time, self._open.pop(serial, None))
        self._described.pop(serial, None)
        if incident.status != "closed":
            self._open[serial], self._described[serial] = incident, int(candidate["findings"])
        return incident
