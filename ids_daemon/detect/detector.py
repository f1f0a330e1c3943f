"""Feature rows in, incidents out."""

from collections.abc import Sequence

import numpy as np

from ids_daemon.detect.describe import describe
from ids_daemon.detect.incident import Incident
from ids_daemon.detect.settings import DetectionSettings
from ids_daemon.detect.tracker import GROUPINGS, RULE, new_tracker, track
from ids_daemon.errors import UserError
from ids_daemon.features.definition import Feature
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.record import FLOW
from ids_daemon.model.file import Model
from ids_daemon.model.scorer import Scorer

# For each sensitivity: a factor on the evidence needed, and one on the doubt that a flagged flow may leave.
_SENSITIVITIES = {"off": (1, 1), "low": (4, 0.5), "normal": (1, 1), "high": (0.5, 1.5)}
_LOWEST_THRESHOLD = 0.01
_NOTHING = (np.empty(0, FLOW), np.empty(0, np.int64), np.empty(0, np.int16), np.empty(0, np.float32))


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
        self._scorer = Scorer(model, features)
        self._home = settings.home(list(own_addresses))
        self._thresholds, rules = _tune(model, self._scorer.thresholds, settings)
        self._tracker = new_tracker(rules, flow_capacity)
        self._open: dict[int, Incident] = {}
        self.rows_scored = 0

    @property
    def open_incidents(self) -> list[Incident]:
        return list(self._open.values())

    @property
    def evictions(self) -> int:
        """Incidents that were closed early to make room."""
        return int(self._tracker.state[0]["evictions"])

    def take_over(self, earlier: "Detector", time: int) -> list[Incident]:
        """Go on with another detector's incidents. If the classes differ, those close and are returned."""
        self.rows_scored = earlier.rows_scored
        if _outline(earlier.model) != _outline(self.model):
            return earlier.finish(time)
        self._tracker, self._open = earlier._tracker._replace(rules=self._tracker.rules), earlier._open
        return []

    def detect(self, rows: Rows, tick: int) -> list[Incident]:
        """`tick` is the latest whose rows have all been given."""
        self.rows_scored += len(rows.picks)
        verdicts = self._scorer.flag(rows.values, self._thresholds) if len(rows.picks) else _NOTHING[2:]
        return self._incidents(track(self._tracker, rows.looks, rows.picks, *verdicts, tick, -1))

    def finish(self, time: int) -> list[Incident]:
        """Close every incident at this engine time, and forget all evidence."""
        incidents = self._incidents(track(self._tracker, *_NOTHING, 0, time))
        self._tracker.state[0]["tick"] = 0
        self._tracker.buckets.fill(0)
        self._tracker.sightings["tick"] = 0
        return incidents

    def _incidents(self, count: int) -> list[Incident]:
        incidents = []
        for case, top in zip(self._tracker.reports[:count], self._tracker.reported_top, strict=False):
            spec, serial = self.model.manifest.classes[case["label"]], int(case["serial"])
            incident = describe(case, top, spec, self.model.identity, self._home, self._open.pop(serial, None))
            if incident.status != "closed":
                self._open[serial] = incident
            incidents.append(incident)
        return incidents


def _outline(model: Model) -> list[tuple[str, str]]:
    return [(spec.name, spec.grouping) for spec in model.manifest.classes]


def _tune(model: Model, thresholds: np.ndarray, settings: DetectionSettings) -> tuple[np.ndarray, np.ndarray]:
    """Each class's threshold and rule under the operator's sensitivities."""
    classes = model.manifest.classes
    if unknown := settings.sensitivity.keys() - model.manifest.class_names[1:]:
        known = ", ".join(model.manifest.class_names[1:])
        raise UserError(f"sensitivity is set for {min(unknown)}, which the model lacks; its classes are {known}")
    tuned, rules = thresholds.copy(), np.zeros(len(classes), RULE)
    for label, spec in enumerate(classes):
        level = settings.sensitivity.get(spec.name, "normal")
        evidence, doubt = _SENSITIVITIES[level]
        if level != "normal":
            tuned[label] = np.inf if level == "off" else max(1 - doubt * (1 - tuned[label]), _LOWEST_THRESHOLD)
        rules[label] = (
            GROUPINGS.index(spec.grouping),
            spec.evidence * evidence,
            spec.packet_weight,
            spec.memory_seconds * TICKS_PER_SECOND,
            spec.quiet_seconds * TICKS_PER_SECOND,
        )
    return tuned, rules
