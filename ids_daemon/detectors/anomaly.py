"""The detector of behaviour that is new on a learned site. Without a site it finds nothing."""

import numpy as np

from ids_daemon.detectors.base import NO_FINDINGS, Detector, Observations, Setup
from ids_daemon.features.endpoints import RECEIVER, SENDER
from ids_daemon.model.site import ANOMALY_SPECS, Unusual
from ids_daemon.model.site_scorer import SiteScorer

NEW_PORT = "new_port"
_NEW_PORT_WEIGHT = 2  # Serving a new port adds this many thresholds to a flow's distance.
_MOST_NAMED, _LEAST_RATIO = 3, 1.5  # An explanation names up to 3 values that are over 1.5 times their normal limit.


class AnomalyDetector(Detector):
    """It counts ordinary flows as `familiar` or `unfamiliar`, which shows when the network has drifted."""

    classes = ANOMALY_SPECS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        site = setup.model.parts.site
        self._threshold = site.threshold if site and site.threshold else 0
        self._scorer = SiteScorer(site, setup.column_names) if site and self._threshold else None

    def detect(self, observed: Observations) -> np.ndarray:
        if not self._scorer:
            return NO_FINDINGS
        fit = self._scorer.score(observed.endpoints, observed.rows.values)
        new_flows = observed.endpoints["first"] & ~observed.flagged
        unfamiliar = int(np.count_nonzero(new_flows & fit.unfamiliar))
        self.counters.update(unfamiliar=unfamiliar, familiar=int(np.count_nonzero(new_flows)) - unfamiliar)
        fit.distances[fit.new_port, RECEIVER] += _NEW_PORT_WEIGHT * self._threshold
        furthest = np.maximum(fit.distances[:, SENDER], fit.distances[:, RECEIVER])
        rows = np.flatnonzero((furthest > self._threshold) & ~observed.flagged)
        return self.findings(
            observed, rows, fit.distances[rows].argmax(axis=1), 1 - self._threshold / furthest[rows] / 2
        )

    def unusual_values(self, label: int, observed: Observations) -> list[Unusual]:
        """The values that are furthest above their normal range. The label says whose: the sender's or receiver's."""
        if not self._scorer:
            return []
        fit, view = self._scorer.score(observed.endpoints, observed.rows.values), self._scorer.site.views[label]
        cluster = fit.clusters[0, label]
        normal = view.floors * 2 ** (view.ceilings[cluster] if cluster >= 0 else 0)
        seen = observed.rows.values[0, self._scorer.views[label].columns]
        units = {feature.name: feature.unit for feature in self.setup.features}
        named = [
            Unusual(
                view.columns[place], round(float(seen[place])), round(float(normal[place])), units[view.columns[place]]
            )
            for place in np.argsort(-seen / normal)[:_MOST_NAMED]
            if seen[place] > _LEAST_RATIO * normal[place]
        ]
        if label == RECEIVER and fit.new_port[0]:
            named.insert(0, Unusual(NEW_PORT, int(observed.endpoints["port"][0]), None))
        return named
