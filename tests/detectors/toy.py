"""The example of docs/architecture.md: a whole detector in one file."""

import numpy as np

from ids_daemon.detectors.base import Detector
from ids_daemon.model.manifest import ClassSpec


class TelnetDetector(Detector):
    classes = (ClassSpec("telnet", grouping="source", evidence=1, explanation="$connections to $ports of $victims"),)

    def detect(self, observed):
        ends = observed.endpoints
        return self.findings(observed, np.flatnonzero(ends["served"] & (ends["port"] == 23)))
