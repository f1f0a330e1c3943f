"""Feature rows in, incidents out."""

from collections.abc import Sequence

import numpy as np

from ids_daemon.config import DetectionSettings
from ids_daemon.features.endpoints import endpoints_of
from ids_daemon.features.extractor import Feature, Rows
from ids_daemon.incidents.candidates import EVICTED, current, new_tracker, reported, rules_for
from ids_daemon.incidents.describe import Describer
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.judge import Judge
from ids_daemon.incidents.tracker import track
from ids_daemon.model.file import Model

_NO_VERDICTS = (np.empty(0, np.int16), np.empty(0, np.float32))


class Detector:
    def __init__(
        self,
        model: Model,
        features: Sequence[Feature],
        settings: DetectionSettings,
        flow_capacity: int,
        own_addresses: Sequence[str] = (),
    ) -> None:
        self.model = model
        self.judge = Judge(model, features, settings, own_addresses)
        self._describer = Describer(model, self.judge, [feature.name for feature in features])
        self._tracker = new_tracker(rules_for(self.judge.specs, self.judge.evidence), flow_capacity, len(features))
        self._open: dict[int, Incident] = {}
        self._told: dict[int, int] = {}
        """By serial: an open incident's count of flagged flows when it was last described, the longest ago first."""
        self.rows_scored = 0

    @property
    def open_incidents(self) -> list[Incident]:
        return list(self._open.values())

    @property
    def evictions(self) -> dict[str, int]:
        """Candidates that lost their evidence, and incidents that were closed early, to make room."""
        return dict(zip(EVICTED, self._tracker.state[0]["evictions"].tolist(), strict=True))

    def count_on_from(self, earlier: "Detector") -> None:
        self.rows_scored = earlier.rows_scored
        self._tracker.state["evictions"] = earlier._tracker.state["evictions"]

    def take_over(self, earlier: "Detector", no_rows: Rows, time: int) -> list[Incident]:
        """Go on with another detector's incidents. If the classes differ, those close and are returned."""
        self.count_on_from(earlier)
        if earlier._outline() != self._outline():
            return earlier.finish(no_rows, time)
        self._tracker = earlier._tracker._replace(rules=self._tracker.rules)
        self._open, self._told = earlier._open, earlier._told
        return []

    def progress(self, most: int) -> list[Incident]:
        """The open incidents that have grown since they were last described, those that waited longest first.

        Asking changes nothing that `detect` reports.
        """
        tracker, incidents = self._tracker, []
        slots = tracker.open[: tracker.state[0]["open"]]
        serials, flags = (tracker.cases[name][slots].tolist() for name in ("serial", "flags"))
        now = dict(zip(serials, zip(slots, flags, strict=True), strict=True))
        for serial in [serial for serial, told in self._told.items() if now[serial][1] != told][:most]:
            del self._told[serial]
            slot, self._told[serial] = now[serial]
            incidents.append(self._describer.describe(current(tracker, slot), self._open[serial]))
        return incidents

    def detect(self, rows: Rows, tick: int) -> list[Incident]:
        """`tick` is the latest whose rows have all been given."""
        self.rows_scored += len(rows.picks)
        labels, scores = _NO_VERDICTS
        if len(rows.picks):
            labels, scores = self.judge.judge(rows.values, endpoints_of(rows) if self.judge.needs_parties else None)
        return self._incidents(track(self._tracker, rows, labels, scores, tick, -1))

    def finish(self, no_rows: Rows, time: int) -> list[Incident]:
        """Close every incident at this engine time, and forget all evidence."""
        labels, scores = _NO_VERDICTS
        incidents = self._incidents(track(self._tracker, no_rows, labels, scores, 0, time))
        self._tracker.state[0]["tick"] = 0
        self._tracker.buckets.fill(0)
        self._tracker.sightings["tick"] = 0
        return incidents

    def _outline(self) -> list[tuple[str, str]]:
        return [(spec.name, spec.grouping) for spec in self.judge.specs]

    def _incidents(self, count: int) -> list[Incident]:
        incidents = []
        for number in range(count):
            report = reported(self._tracker, number)
            serial = int(report.case["serial"])
            incident = self._describer.describe(report, self._open.pop(serial, None))
            self._told.pop(serial, None)
            if incident.status != "closed":
                self._open[serial], self._told[serial] = incident, int(report.case["flags"])
            incidents.append(incident)
        return incidents
