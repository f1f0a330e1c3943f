"""The list of detectors, and running them as one."""

from itertools import accumulate
from pkgutil import resolve_name

import numpy as np

from ids_daemon.detectors.base import NO_FINDINGS, Detector, Observations, Setup
from ids_daemon.errors import UserError
from ids_daemon.model.site import Unusual

DETECTORS = [
    "ids_daemon.detectors.flow_classifier:FlowClassifier",
    "ids_daemon.detectors.anomaly:AnomalyDetector",
]


class DetectorSet:
    """In its findings, a label is a place in `classes`, which holds those of every detector."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        # A detector of last resort looks only at rows that no other has flagged, so it runs after them.
        self.detectors: list[Detector] = sorted((resolve_name(name)(setup) for name in DETECTORS), key=_is_last_resort)
        self.classes = [spec for detector in self.detectors for spec in detector.classes]
        self.owners = [number for number, detector in enumerate(self.detectors) for _ in detector.classes]
        """By label: the place of its detector."""
        self._first_labels = [0, *accumulate(len(detector.classes) for detector in self.detectors)]
        for name in setup.settings.sensitivity:
            self.require_class(name, f"sensitivity is set for {name}")
        self._switched_on = np.array([setup.sensitivity(spec.name) != "off" for spec in self.classes])

    def require_class(self, name: str, where_named: str) -> None:
        known = dict.fromkeys(spec.name for spec in self.classes)
        if name not in known:
            raise UserError(f"{where_named}, which the model lacks; its classes are {', '.join(known)}")

    def counter(self, name: str) -> int:
        return sum(detector.counters[name] for detector in self.detectors)

    def detect(self, observed: Observations) -> np.ndarray:
        parts = []
        for detector, first_label in zip(self.detectors, self._first_labels, strict=False):
            if not len(found := detector.detect(observed)):
                continue
            found["label"] += first_label
            if not self._switched_on.all():
                found = found[self._switched_on[found["label"]]]
            if not _is_last_resort(detector):
                observed.flagged[found["row"]] = True
            parts.append(found)
        if len(parts) < 2:
            return parts[0] if parts else NO_FINDINGS
        found = np.concatenate(parts, dtype=NO_FINDINGS.dtype)
        return found[np.argsort(found["row"], kind="stable")]

    def unusual_values(self, label: int, observed: Observations) -> list[Unusual]:
        owner = self.owners[label]
        return self.detectors[owner].unusual_values(label - self._first_labels[owner], observed)


def _is_last_resort(detector: Detector) -> bool:
    return all(spec.hold_seconds for spec in detector.classes)
