"""The list of detectors, and running them as one."""

from collections.abc import Iterator
from pkgutil import resolve_name

import numpy as np

from ids_daemon.arrays import joined_records
from ids_daemon.detectors.base import NO_FINDINGS, Detector, EventFindings, Observations, Setup
from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.table import Step
from ids_daemon.inventory.memory import Memory
from ids_daemon.model.site import Unusual

DETECTORS = [
    "ids_daemon.detectors.flow_classifier:FlowClassifier",
    "ids_daemon.detectors.guessing:RefusedLogins",
    "ids_daemon.detectors.trickle:Trickle",
    "ids_daemon.detectors.carpet:CarpetFlood",
    "ids_daemon.detectors.forged_flood:ForgedFlood",
    "ids_daemon.detectors.arp_sweep:ArpSweep",
    "ids_daemon.detectors.beacon.detector:Beacon",
    "ids_daemon.detectors.tunnel:Tunnel",
    "ids_daemon.detectors.generated_names:GeneratedNames",
    "ids_daemon.detectors.spoofing.detector:Spoofing",
    "ids_daemon.detectors.anomaly:AnomalyDetector",
]


class DetectorSet:
    """In its findings, a label is a place in `classes`, which holds those of every detector."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        # A detector of last resort looks only at rows that no other has flagged, so it runs after them.
        made: Iterator[Detector] = (resolve_name(name)(setup) for name in DETECTORS)
        self.detectors = sorted((detector for detector in made if detector.classes), key=_is_last_resort)
        self.classes = list(dict.fromkeys(spec for detector in self.detectors for spec in detector.classes))
        self.owners = [
            max(number for number, detector in enumerate(self.detectors) if spec in detector.classes)
            for spec in self.classes
        ]
        """By label: the place of its last detector. So a class that a rule shares is counted apart from the model's."""
        labels = [np.array([self.classes.index(spec) for spec in one.classes], np.int16) for one in self.detectors]
        for name in setup.settings.sensitivity:
            self.require_class(name, f"sensitivity is set for {name}")
        self._switched_on = np.array([setup.sensitivity(spec.name) != "off" for spec in self.classes])
        self._all_on = bool(self._switched_on.all())
        running = [pair for pair in zip(self.detectors, labels, strict=True) if self._switched_on[pair[1]].any()]
        self._of_events = [pair for pair in running if type(pair[0]).detect_events is not Detector.detect_events]
        self._of_rows = [pair for pair in running if type(pair[0]).detect is not Detector.detect]
        self._of_rows.sort(key=lambda pair: not pair[0].claims_rows)

    def require_class(self, name: str, where_named: str) -> None:
        known = dict.fromkeys(spec.name for spec in self.classes)
        if name not in known:
            raise UserError(f"{where_named}, which the model lacks; its classes are {', '.join(known)}")

    def counter(self, name: str) -> int:
        return sum(detector.counters[name] for detector in self.detectors)

    def detect(self, observed: Observations) -> np.ndarray:
        parts: list[np.ndarray] = []
        for detector, labels in self._of_rows:
            found = self._relabelled(detector.detect(observed), labels)
            if observed.claimed is not None and len(found):
                found = found.compress(~observed.claimed[found["row"]])
            if not len(found):
                continue
            if not _is_last_resort(detector):
                observed.flagged[found["row"]] = True
            if detector.claims_rows:
                observed.claimed = observed.flagged.copy()
            parts.append(found)
        if len(parts) < 2:
            return parts[0] if parts else NO_FINDINGS
        found = joined_records(parts)
        return found.take(np.argsort(found["row"], kind="stable"))

    def detect_events(self, step: Step) -> Iterator[EventFindings]:
        for detector, labels in self._of_events:
            if found := detector.detect_events(step):
                yield found._replace(findings=self._relabelled(found.findings, labels))

    def reset(self) -> None:
        for detector in self.detectors:
            detector.reset()
        for memory in self.memories.values():
            memory.clear()

    @property
    def memories(self) -> dict[str, Memory]:
        return {name: memory for detector in self.detectors for name, memory in detector.memories.items()}

    def take_over(self, earlier: "DetectorSet") -> None:
        """Keep what another set remembers. The other must not be used again."""
        by_kind = {type(detector): detector for detector in earlier.detectors}
        for detector in self.detectors:
            if type(detector) in by_kind:
                detector.take_over(by_kind[type(detector)])

    def unusual_values(self, label: int, observed: Observations) -> list[Unusual]:
        detector = self.detectors[self.owners[label]]
        return detector.unusual_values(list(detector.classes).index(self.classes[label]), observed)

    def _relabelled(self, found: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not len(found):
            return found
        found["label"] = labels[found["label"]]
        return found if self._all_on else found[self._switched_on[found["label"]]]


def merged(step: Step, rows: Rows, findings: np.ndarray, others: list[EventFindings]) -> tuple[Rows, np.ndarray]:
    """The rows and findings about flows and about events, in the order in which they arose."""
    parts = [
        *((one.observed.rows, one.findings, one.positions) for one in others),
        (rows, findings, step.positions[rows.picks]),
    ]
    ticks = np.concatenate([part.updates["tick"][part.picks] for part, *_ in parts])
    order = np.lexsort((np.concatenate([positions for *_, positions in parts]), ticks))
    first_updates = np.cumsum([0, *(len(part.updates) for part, *_ in parts[:-1])])
    picks = np.concatenate([part.picks + first for (part, *_), first in zip(parts, first_updates, strict=True)])
    updates = joined_records([part.updates for part, *_ in parts])
    values = np.concatenate([part.values for part, *_ in parts]).take(order, axis=0)
    found = joined_records([found for _, found, _ in parts])
    first_rows = np.cumsum([0, *(len(positions) for *_, positions in parts[:-1])])
    found["row"] = np.argsort(order)[found["row"] + np.repeat(first_rows, [len(found) for _, found, _ in parts])]
    return Rows(values, updates, picks[order]), found[np.argsort(found["row"], kind="stable")]


def _is_last_resort(detector: Detector) -> bool:
    return all(spec.hold_seconds for spec in detector.classes)
