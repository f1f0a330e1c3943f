"""The batch loop: packets in, incidents out. Replay, the daemon and training all use this one assembly.

It knows no signals and no wall clock, so a live link and its capture give the same results.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ids_daemon.addresses import AddressSet
from ids_daemon.config import Config
from ids_daemon.decode.decoder import BATCH_PACKETS, Decoder
from ids_daemon.decode.records import END, Batch, marker
from ids_daemon.detectors.base import NO_FINDINGS, Behaviours, Observations, Setup
from ids_daemon.detectors.registry import DetectorSet, merged
from ids_daemon.errors import UserError
from ids_daemon.features.meter import FEATURE_SETS, Meter
from ids_daemon.incidents.evidence import EvidenceRecorder
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.suppression import Suppressor
from ids_daemon.incidents.tracker import IncidentTracker
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.model.file import Model

EVICTION_WARNINGS = {
    "flows": "the flow table was full, so %s flows were scored early; raise flows.capacity",
    "windows": "%s host windows were forgotten for lack of room, which can hide a slow attack; "
    "raise flows.window_capacity",
    "candidates": "more hosts were suspected at once than can be followed, so the evidence against %s was dropped",
    "incidents": "more incidents were open at once than can be followed, so %s were closed early",
    "suspects": "the detectors of compromised hosts had to forget %s hosts or destinations for lack of room, "
    "which can hide a slow beacon or tunnel; raise inventory.host_capacity",
}


class Engine:
    def __init__(
        self, model: Model, config: Config | None = None, own_networks: Sequence[str] = (), keep_evidence: bool = False
    ) -> None:
        self.model, self.config = model, config or Config()
        if (feature_set := model.manifest.feature_set) not in FEATURE_SETS:
            columns = ", ".join(model.manifest.columns)
            raise UserError(f"the sensor does not compute the model's {feature_set} columns ({columns}); use another")
        self.home = AddressSet.of(self.config.detection.home(own_networks))
        self.meter = Meter(feature_set, self.config.flows)
        self.takes_records = self.meter.takes_records
        self.inventory = Inventory(self.config, self.home)
        features = self.meter.feature_set.columns.features
        self.detectors = DetectorSet(Setup(model, features, self.config.detection, self.inventory, Behaviours()))
        self.inventory.memories = self.detectors.memories
        self.suppressor = Suppressor(self.detectors, self.inventory)
        self.tracker = IncidentTracker(self.detectors, self.inventory, self.home, self.config.flows.capacity)
        self._evidence = EvidenceRecorder(self.config.evidence) if keep_evidence and not self.takes_records else None
        self.observers: list[Callable[[Observations], None]] = []
        """Each is shown every step, after the detectors have seen it."""
        self.rows_scored = 0
        self._finished = False

    def new_decoder(self, batch_packets: int = BATCH_PACKETS) -> Decoder:
        """A decoder with this engine's home networks, evidence and name settings."""
        kept_payload = self.config.evidence.kept_payload if self._evidence else None
        return Decoder(batch_packets, self.home, kept_payload, self.config.inventory.names, strangers_dns=False)

    def process(self, batch: Batch, skip_evidence: bool = False) -> list[Incident]:
        """The reports of incidents that this batch opens, updates or closes."""
        if self._evidence and not skip_evidence:
            self._evidence.remember(batch)
        return self._detect(batch)

    def finish(self) -> list[Incident]:
        """Score the open flows, close every incident, and start afresh.

        The counters keep running, and what is known of hosts can be read until more traffic comes.
        """
        incidents = self._detect(marker(END)) + self.tracker.finish(self.meter.table.time)
        self.meter.reset()
        self._finished = True
        return incidents

    def run(self, batches: Iterable[Batch]) -> Iterator[Incident]:
        """Process one whole capture."""
        for batch in batches:
            yield from self.process(batch)
        yield from self.finish()
        if self._evidence:
            self._evidence.forget()

    def evidence_of(self, incident: Incident) -> bytes | None:
        """The incident's pcap, if it has grown. Ask once for each report, before the next batch."""
        return self._evidence.pcap(incident) if self._evidence else None

    def take_over(self, earlier: "Engine") -> list[Incident]:
        """Replace a running engine, keeping its flows, windows and open incidents.

        With another feature set or other capacities, its flows are scored and its incidents closed instead.
        """
        self.observers, self._evidence = earlier.observers, earlier._evidence
        sizes = [(engine.config.flows.capacity, engine.config.flows.window_capacity) for engine in (self, earlier)]
        if self.meter.feature_set is earlier.meter.feature_set and sizes[0] == sizes[1]:
            self.meter = earlier.meter
            self.meter.table.configure(self.meter.feature_set.adjust(self.config.flows))
            closed = self.tracker.take_over(earlier.tracker, self.meter.table.time)
        else:
            closed = earlier.finish()
            self.meter.count_on_from(earlier.meter)
            self.tracker.count_on_from(earlier.tracker)
        self.inventory.take_over(earlier.inventory)
        self.detectors.take_over(earlier.detectors)
        self.inventory.memories = self.detectors.memories
        self.rows_scored = earlier.rows_scored
        return closed

    def evictions(self) -> dict[str, int]:
        """By table: the entries that had to make room for others while they still mattered."""
        suspects = sum(memory.evictions for memory in self.detectors.memories.values())
        return self.meter.evictions() | self.tracker.evictions | {"suspects": suspects}

    def counters(self) -> Counter[str]:
        """The meter's counters, whose `evictions` are of flows, plus `window_evictions` and the like."""
        others = {f"{table[:-1]}_evictions": count for table, count in self.evictions().items() if table != "flows"}
        return Counter({**self.meter.counters(), **others})

    def _detect(self, batch: Batch) -> list[Incident]:
        if self._finished:
            self.inventory.clear()
            self.detectors.reset()
        incidents, self._finished = [], False
        for step, rows in self.meter.steps(batch):
            self.inventory.begin_step(step)
            observed, findings = Observations(rows, step), NO_FINDINGS
            if len(rows.picks):
                self.rows_scored += len(rows.picks)
                findings = self.suppressor.silence(observed, self.detectors.detect(observed))
            if others := list(self.detectors.detect_events(step)):
                others = [one._replace(findings=self.suppressor.silence(one.observed, one.findings)) for one in others]
                rows, findings = merged(step, rows, findings, others)
            incidents += self.tracker.track(rows, findings, self.meter.table.tick)
            self.inventory.end_step()
            for observer in self.observers:
                observer(observed)
        return incidents
