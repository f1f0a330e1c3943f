"""The batch loop: packets in, incidents out. It knows no signals and no wall clock, so live and replay agree."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ids_daemon.addresses import AddressSet
from ids_daemon.config import DetectionSettings, FlowSettings
from ids_daemon.decode.records import Batch
from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Rows
from ids_daemon.features.meter import FEATURE_SETS, Meter
from ids_daemon.incidents.detector import Detector
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model

EVICTION_WARNINGS = {
    "flows": "the flow table was full, so %s flows were scored early; raise flows.capacity",
    "windows": "%s host windows were forgotten for lack of room, which can hide a slow attack; "
    "raise flows.window_capacity",
    "candidates": "more hosts were suspected at once than can be followed, so the evidence against %s was dropped",
    "incidents": "more incidents were open at once than can be followed, so %s were closed early",
}


class Engine:
    def __init__(
        self,
        model: Model,
        flows: FlowSettings | None = None,
        detection: DetectionSettings | None = None,
        own_addresses: Sequence[str] = (),
    ) -> None:
        flows, feature_set = flows or FlowSettings(), model.manifest.feature_set
        if feature_set not in FEATURE_SETS:
            columns = ", ".join(model.manifest.columns)
            raise UserError(f"the sensor does not compute the model's {feature_set} columns ({columns}); use another")
        self._flows, detection = flows, detection or DetectionSettings()
        self.meter = Meter(feature_set, flows)
        self.observers: list[Callable[[Rows], None]] = []
        """Each is shown every step's looks and rows."""
        features = self.meter.feature_set.columns.features
        self.detector = Detector(model, features, detection, flows.capacity, own_addresses)

    @property
    def home(self) -> AddressSet:
        return self.detector.judge.home

    def take_over(self, earlier: "Engine") -> list[Incident]:
        """Replace a running engine, keeping its flows, windows and open incidents.

        With another feature set or other capacities, its flows are scored and its incidents closed instead.
        """
        self.observers = earlier.observers
        sizes = [(engine._flows.capacity, engine._flows.window_capacity) for engine in (self, earlier)]
        if self.meter.feature_set is not earlier.meter.feature_set or sizes[0] != sizes[1]:
            incidents = earlier.finish()
            self.meter.count_on_from(earlier.meter)
            self.detector.count_on_from(earlier.detector)
            return incidents
        self.meter = earlier.meter
        self.meter.table.configure(self.meter.feature_set.adjust(self._flows))
        return self.detector.take_over(earlier.detector, self.meter.no_rows(), self.meter.table.time)

    def process(self, batch: Batch) -> list[Incident]:
        return self._detect(self.meter.measure(batch))

    def finish(self) -> list[Incident]:
        """Score the open flows, close every incident, and start afresh. The counters keep running."""
        incidents = self._detect(self.meter.finish()) + self.detector.finish(
            self.meter.no_rows(), self.meter.table.time
        )
        self.meter.reset()
        return incidents

    def run(self, batches: Iterable[Batch]) -> Iterator[Incident]:
        for batch in batches:
            yield from self.process(batch)
        yield from self.finish()

    def evictions(self) -> dict[str, int]:
        """By table: the entries that had to make room for others while they still mattered."""
        return self.meter.evictions() | self.detector.evictions

    def counters(self) -> Counter[str]:
        """The meter's, in which `evictions` are those of flows, and the evictions of the other tables."""
        others = {f"{table[:-1]}_evictions": count for table, count in self.evictions().items() if table != "flows"}
        return Counter({**self.meter.counters(), **others})

    def _detect(self, steps: Iterable[Rows]) -> list[Incident]:
        incidents = []
        for rows in steps:
            incidents += self.detector.detect(rows, self.meter.table.tick)
            for observer in self.observers:
                observer(rows)
        return incidents
