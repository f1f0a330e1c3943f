"""A label for each row: the model's, then the site's, less what the operator has silenced."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ids_daemon.addresses import AddressSet
from ids_daemon.config import DetectionSettings
from ids_daemon.detectors.site import SiteScorer
from ids_daemon.errors import UserError
from ids_daemon.features.endpoints import RECEIVER
from ids_daemon.features.extractor import Feature
from ids_daemon.incidents.suppression import Silencer
from ids_daemon.model.file import Model
from ids_daemon.model.scorer import Scorer
from ids_daemon.model.site import ANOMALY, ANOMALY_SPECS

# For each sensitivity: a factor on the evidence needed, and one on the doubt that a flagged flow may leave.
_SENSITIVITIES = {"off": (1, 1), "low": (4, 0.5), "normal": (1, 1), "high": (0.5, 1.5)}
_LOWEST_THRESHOLD = 0.01
_NEW_PORT_WEIGHT = 2


class Judge:
    """The labels after the model's own are the anomalies of each view."""

    def __init__(
        self, model: Model, features: Sequence[Feature], settings: DetectionSettings, own_addresses: Sequence[str] = ()
    ) -> None:
        self.home = AddressSet.of(settings.home(list(own_addresses)))
        self.specs = [*model.manifest.classes, *ANOMALY_SPECS]
        self.first_anomaly = len(model.manifest.classes)
        classes, names, site = [spec.name for spec in self.specs], [f.name for f in features], model.parts.site
        if unknown := settings.sensitivity.keys() - classes[1:]:
            known = ", ".join(dict.fromkeys(classes[1:]))
            raise UserError(f"sensitivity is set for {min(unknown)}, which the model lacks; its classes are {known}")
        levels = [settings.sensitivity.get(name, "normal") for name in classes]
        self.evidence = [
            spec.evidence * _SENSITIVITIES[level][0] for spec, level in zip(self.specs, levels, strict=True)
        ]
        self._scorer = Scorer(model, features)
        own = np.maximum(self._scorer.thresholds, [spec.least_score for spec in model.manifest.classes])
        self._thresholds = np.array(list(map(_tuned, own, levels)), np.float32)
        self.site = SiteScorer(site, names) if site and site.threshold else None
        self._novelty_threshold = np.inf
        if site and site.threshold and settings.sensitivity.get(ANOMALY) != "off":
            self._novelty_threshold = site.threshold
        self.silencer = Silencer(settings.allow, site, classes, names, self.home)
        self.familiarity = Counter(familiar=0, unfamiliar=0)
        self.suspect = np.empty(0, bool)
        """Which of the latest rows must not be learned as normal, silenced or not."""

    @property
    def needs_parties(self) -> bool:
        return bool(self.site or self.silencer)

    def judge(self, values: np.ndarray, endpoints: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and for the flagged rows a score between 0 and 1."""
        labels, scores = self._scorer.flag(values, self._thresholds)
        self.suspect = labels != 0
        if self.site and endpoints is not None:
            self._add_anomalies(self.site, values, endpoints, labels, scores)
        if self.silencer and endpoints is not None:
            flagged = labels != 0
            self.silencer.apply(endpoints, values, labels)
            self.suspect |= flagged & (labels == 0)
        return labels, scores

    def _add_anomalies(
        self, site: SiteScorer, values: np.ndarray, endpoints: np.ndarray, labels: np.ndarray, scores: np.ndarray
    ) -> None:
        novelty = site.score(endpoints, values)
        ordinary = endpoints["first"] & ~self.suspect
        unfamiliar = int(np.count_nonzero(ordinary & novelty.unfamiliar))
        self.familiarity.update(unfamiliar=unfamiliar, familiar=int(np.count_nonzero(ordinary)) - unfamiliar)
        if self._novelty_threshold < np.inf:
            novelty.distances[novelty.new_port, RECEIVER] += _NEW_PORT_WEIGHT * self._novelty_threshold
        furthest = np.maximum(novelty.distances[:, 0], novelty.distances[:, 1])
        if len(novel := np.flatnonzero((furthest > self._novelty_threshold) & ~self.suspect)):
            labels[novel] = self.first_anomaly + novelty.distances[novel].argmax(axis=1)
            scores[novel] = 1 - self._novelty_threshold / furthest[novel] / 2


def _tuned(threshold: float, level: str) -> float:
    if level == "normal":
        return threshold
    return np.inf if level == "off" else max(1 - _SENSITIVITIES[level][1] * (1 - threshold), _LOWEST_THRESHOLD)
