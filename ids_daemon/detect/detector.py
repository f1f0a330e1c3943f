"""Feature rows in, incidents out."""

from collections.abc import Sequence

import numpy as np

from ids_daemon.detect.cases import new_tracker, rules_for
from ids_daemon.detect.describe import Describer
from ids_daemon.detect.incident import Incident
from ids_daemon.detect.judge import Judge
from ids_daemon.detect.parties import parties_of
from ids_daemon.detect.settings import DetectionSettings
from ids_daemon.detect.tracker import track
from ids_daemon.features.definition import Feature
from ids_daemon.features.extractor import Rows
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
        self.judge = Judge(model, features, settings)
        self.home = settings.home(list(own_addresses))
        self._describer = Describer(model, self.judge, [feature.name for feature in features], self.home)
        self._tracker = new_tracker(rules_for(self.judge.specs, self.judge.evidence), flow_capacity, len(features))
        self._open: dict[int, Incident] = {}
        self.rows_scored = 0

    @property
    def open_incidents(self) -> list[Incident]:
        return list(self._open.values())

    @property
    def evictions(self) -> int:
        """Incidents that were closed early to make room."""
        return int(self._tracker.state[0]["evictions"])

    def take_over(self, earlier: "Detector", no_rows: Rows, time: int) -> list[Incident]:
        """Go on with another detector's incidents. If the classes differ, those close and are returned."""
        self.rows_scored = earlier.rows_scored
        if earlier._outline() != self._outline():
            return earlier.finish(no_rows, time)
        self._tracker, self._open = earlier._tracker._replace(rules=self._tracker.rules), earlier._open
        return []

    def detect(self, rows: Rows, tick: int) -> list[Incident]:
        """`tick` is the latest whose rows have all been given."""
        self.rows_scored += len(rows.picks)
        labels, scores = _NO_VERDICTS
        if len(rows.picks):
            labels, scores = self.judge.judge(rows.values, parties_of(rows) if self.judge.needs_parties else None)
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
        incidents, tracker = [], self._tracker
        for number in range(count):
            case = tracker.reports[number]
            earlier = self._open.pop(int(case["serial"]), None)
            incident = self._describer.describe(
                case, tracker.reported_top[number], tracker.reported_rows[number], earlier
            )
            if incident.status != "closed":
                self._open[int(case["serial"])] = incident
            incidents.append(incident)
        return incidents
