"""The daemon's traffic sample, written beside the packet path."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ids_daemon.errors import described
from ids_daemon.store.traffic_sample import Period, TrafficSampler, save_period

log = logging.getLogger(__name__)


class SampleKeeper:
    def __init__(self, folder: Path) -> None:
        self.sampler = TrafficSampler(self._keep)
        self.lost_periods = 0
        self._folder, self._writer = folder, ThreadPoolExecutor(1, "sample")
        self._saving: Future[None] | None = None

    def close(self) -> None:
        self._saving = None
        self.sampler.end_period()
        self._writer.shutdown()

    def _keep(self, period: Period) -> None:
        if self._saving and not self._saving.done():  # The disk hangs; periods must not pile up behind it.
            self.lost_periods += 1
        else:
            self._saving = self._writer.submit(self._save, period)

    def _save(self, period: Period) -> None:
        try:
            save_period(self._folder, period)
        except Exception as error:  # Nobody reads the future, which would hide it.
            self.lost_periods += 1
            log.warning("cannot keep the traffic sample for `learn`: %s", described(error))
