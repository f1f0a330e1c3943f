"""The feature sets by name."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from ids_daemon.errors import UserError
from ids_daemon.features import cic, kdd, kyoto, sensor
from ids_daemon.features.definition import Columns
from ids_daemon.features.extractor import Extractor
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.flows.table import TIMEOUTS


@dataclass(frozen=True)
class FeatureSet:
    columns: Columns
    finished: Callable[[FlowSettings], Extractor]
    """Gives one row for each finished flow."""
    running: Callable[[FlowSettings], Extractor] | None = None
    """Gives rows while flows run, if the set is scored that way."""
    timeouts: dict[str, float] = field(default_factory=dict)
    """Timeouts that are part of the features' meaning, and so override the config."""

    def adjust(self, settings: FlowSettings) -> FlowSettings:
        return replace(settings, **self.timeouts)


FEATURE_SETS = {
    "sensor": FeatureSet(sensor.COLUMNS, sensor.FinishedSensorExtractor, sensor.SensorExtractor),
    "cic": FeatureSet(cic.COLUMNS, cic.CicExtractor, timeouts=dict.fromkeys(TIMEOUTS, cic.TIMEOUT)),
    "kdd": FeatureSet(kdd.COLUMNS, kdd.KddExtractor),
    "kyoto": FeatureSet(kyoto.COLUMNS, kyoto.KyotoExtractor),
}


def feature_set_named(name: str) -> FeatureSet:
    if name not in FEATURE_SETS:
        raise UserError(f"there is no feature set {name}; choose from: {', '.join(FEATURE_SETS)}")
    return FEATURE_SETS[name]
