"""Packets to feature rows. Scoring, training and export all go through here, so they see the same values."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from ids_daemon.capture.records import END, PACKET, SKIP_REASONS, Batch, Tally, marker
from ids_daemon.features.extractor import Rows
from ids_daemon.features.sets import feature_set_named
from ids_daemon.flows.record import FLOW
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.flows.table import FlowTable, Step


class Meter:
    def __init__(self, feature_set: str, settings: FlowSettings, finished_only: bool = False) -> None:
        self.feature_set = feature_set_named(feature_set)
        settings = self.feature_set.adjust(settings)
        self.table = FlowTable(settings)
        running = None if finished_only else self.feature_set.running
        self.extractor = (running or self.feature_set.finished)(settings)
        self.tallies = np.zeros(len(Tally), np.int64)
        self.wrappers: Counter[int] = Counter()
        """The frames in wrappers that could not be read, by the wrapper's code."""
        self._earlier_window_evictions = 0

    def measure(self, batch: Batch) -> Iterator[Rows]:
        self.tallies += batch.tallies
        self.wrappers.update(batch.wrappers)
        for step in self.table.track(batch.packets):
            yield self.extractor.extract(step)

    def no_rows(self) -> Rows:
        return self.extractor.extract(Step(np.empty(0, PACKET), np.empty(0, np.int32), np.empty(0, FLOW)))

    def finish(self) -> Iterator[Rows]:
        """End every flow."""
        return self.measure(marker(END))

    def reset(self) -> None:
        """After `finish`: start afresh, but keep counting."""
        self.table.restart_clock()
        self.extractor.reset()

    def measure_all(self, batches: Iterable[Batch]) -> Iterator[Rows]:
        for batch in batches:
            yield from self.measure(batch)
        yield from self.finish()
        self.reset()

    def count_on_from(self, earlier: "Meter") -> None:
        """Start the counters where another meter's stopped."""
        self.tallies, self.wrappers = earlier.tallies, earlier.wrappers
        self._earlier_window_evictions = earlier.evictions()["windows"]
        for name, count in earlier.table.counters().items():
            self.table.state[name] = count

    def counters(self) -> Counter[str]:
        frames = {"packets": Tally.FRAMES, "oversize_packets": Tally.OVERSIZE, "unread_packets": Tally.UNREAD_WRAPPER}
        return Counter({name: int(self.tallies[tally]) for name, tally in frames.items()} | self.table.counters())

    def evictions(self) -> dict[str, int]:
        windows = self._earlier_window_evictions + getattr(self.extractor, "evictions", 0)
        return {"flows": int(self.table.state["evictions"]), "windows": windows}

    def skipped(self) -> Counter[str]:
        """The packets that are in no flow, by reason."""
        reasons = Counter({reason.name.lower(): int(self.tallies[reason]) for reason in SKIP_REASONS})
        reasons["duplicate"] = int(self.table.state["duplicates"])
        return reasons
