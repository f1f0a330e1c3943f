"""What every detector is given, and what it yields."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ids_daemon.config import DetectionSettings, Sensitivity
from ids_daemon.features.endpoints import endpoints_of
from ids_daemon.features.extractor import Feature, Rows
from ids_daemon.flows.table import Step
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import ClassSpec
from ids_daemon.model.site import Unusual

FINDING = np.dtype(
    [
        ("subject", "u8", (2, 2)),  # The attacker and the victim that it is about. A zero address matches any host.
        ("row", "i4"),  # The evidence: a row of features, and the flow update that it describes.
        ("score", "f4"),  # From 0 to 1.
        ("label", "i2"),  # The class, by its place in the detector's `classes`.
        (
            "silenced",
            "?",
        ),  # The allow-list or a verdict covers it, so its flow is no part of any incident of its class.
        ("by_rule", "?"),  # A rule found it, and no model.
    ],
    align=True,
)
"""One suspicious flow update. Findings with the same class and subject make one candidate for an incident."""
NO_FINDINGS = np.empty(0, FINDING)
_IN_SUBJECT = {"source": (1, 0), "victim": (0, 1), "pair": (1, 1), "prefix": (0, 1)}


class Setup(NamedTuple):
    model: Model
    features: Sequence[Feature]
    """The columns of the rows that will come."""
    settings: DetectionSettings

    @property
    def column_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def has_second_stage(self) -> bool:
        return self.model.manifest.second_stage is not None

    def judged_class(self, name: str) -> list[ClassSpec]:
        """The model's class of this name, for a detector that nominates generously and so needs the second stage."""
        return [spec for spec in self.model.manifest.classes if spec.name == name and self.has_second_stage]

    def sensitivity(self, name: str) -> Sensitivity:
        return self.settings.sensitivity.get(name, "normal")


class Observations:
    """One step's flow updates and feature rows. They are valid until the next step."""

    def __init__(self, rows: Rows, step: Step | None = None) -> None:
        self.rows, self.step = rows, step
        self.flagged = np.zeros(len(rows.values), bool)
        """By row: whether it looks like a known attack or was silenced. Such a row is never learned as normal."""

    @cached_property
    def endpoints(self) -> np.ndarray:
        """By row: the flow's addresses, service and time."""
        return endpoints_of(self.rows)


class EventFindings(NamedTuple):
    """Findings about name events. Their evidence is flow updates that the detector has made up from the events."""

    observed: Observations
    findings: np.ndarray
    positions: np.ndarray
    """For each row: how many packet records of the step came before it."""


class Detector:
    """It only yields findings. Grouping them, counting, suppression and severity are left to `incidents`."""

    classes: Sequence[ClassSpec] = ()
    """Where two detectors have the same class, their findings make one candidate."""
    by_rule = False
    claims_rows = False
    """Whether other detectors' findings on the rows that it flags are dropped."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.counters: Counter[str] = Counter()
        """Whatever it counts for the metrics."""

    def detect(self, observed: Observations) -> np.ndarray:
        """The findings, in the order of their rows. It is called only if there are rows."""
        return NO_FINDINGS

    def detect_events(self, step: Step) -> EventFindings | None:
        """For a detector of what is in no flow, such as ARP."""
        return None

    def reset(self) -> None:
        """Forget all traffic."""

    def unusual_values(self, label: int, observed: Observations) -> list[Unusual]:
        """What `$unusual` says in an explanation. `observed` holds the one row of the incident's latest finding."""
        return []

    def findings(
        self, observed: Observations, rows: np.ndarray, label: int | np.ndarray = 0, score: float | np.ndarray = 1.0
    ) -> np.ndarray:
        """A finding for each of these rows, about the hosts that its class is grouped by."""
        if not len(rows):
            return NO_FINDINGS
        found = np.zeros(len(rows), FINDING)
        found["row"], found["label"], found["score"], found["by_rule"] = rows, label, score, self.by_rule
        found["subject"] = observed.endpoints["address"][rows] * self._subject_masks[found["label"]]
        return found

    @cached_property
    def _subject_masks(self) -> np.ndarray:
        return np.array([_IN_SUBJECT[spec.grouping] for spec in self.classes], np.uint64)[:, :, None]
