"""What the daemon writes: the store, the sinks and the traffic sample. None of it blocks the engine."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ids_daemon.config import Config, EvidenceSettings, StoreSettings
from ids_daemon.errors import described
from ids_daemon.sinks.routes import routes
from ids_daemon.sinks.worker import MAX_WAITING, Sink, SinkError, Worker, reason
from ids_daemon.store.database import DamagedStoreError, StoreError, set_aside
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.notice import Delivered, Notice
from ids_daemon.store.sample_folder import Period, save_period
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.traffic_sample import TrafficSampler

log = logging.getLogger(__name__)


Result = TypeVar("Result")
_FLUSH_SECONDS = 5


class StoreWriter(Sink):
    """The store behind a worker's queue. A damaged store is set aside and a new one begun.

    It takes notices and deliveries. An item of None only applies the retention limits.
    """

    batch = 200

    def __init__(self, folder: Path, limits: StoreSettings, evidence: EvidenceSettings) -> None:
        self.limits, self.evidence = limits, evidence
        self.resets = self.unsaved_evidence = 0
        self._folder = folder
        self._store: IncidentStore | None = None

    def send(self, items: list[Notice | Delivered | None]) -> None:
        changes = [item for item in items if item]
        if unsaved := self.use(lambda store: store.write(changes, self.limits, self.evidence)):
            if not self.unsaved_evidence:
                log.warning("cannot save evidence in %s; check its permissions and the free space", self._folder)
            self.unsaved_evidence += unsaved
        for change in changes:
            if isinstance(change, Notice):
                change.evidence = None  # It may wait a long time in another sink's queue.
                change.stored.set()

    def use(self, action: Callable[[IncidentStore], Result]) -> Result:
        try:
            if self._store and not self._store.path.exists():
                self.close()
            if not self._store:
                self._store = IncidentStore(self._folder, writable=True, as_daemon=True)
                self._store.sweep()
            return action(self._store)
        except StoreError as error:
            self.close()
            if not isinstance(error, DamagedStoreError):
                raise SinkError(str(error)) from error
            kept = set_aside(self._folder)
            self.resets += 1
            raise SinkError(f"it is damaged ({error.__cause__}), so it is moved to {kept} and begun anew") from error

    def close(self) -> None:
        if self._store:
            self._store.close()
            self._store = None


class _Nowhere(Sink):
    def send(self, items: list[Any]) -> None:
        """Drop the items that waited for a sink which is no longer configured."""


class Outputs:
    """Hands each notice to the store and to the sinks that want it, each of which has its own thread."""

    def __init__(self, config: Config) -> None:
        self.store = StoreWriter(StateDirectory.of(config).path, config.store, config.evidence)
        self._routes = routes(config)
        self.unfinished: list[Notice] = []
        owed: dict[str, list[Notice]] = {}

        def read_leftovers(store: IncidentStore) -> None:
            self.unfinished = store.unfinished()
            owed.update({name: store.undelivered(name) for name in self._routes})

        try:
            self.store.use(read_leftovers)
        except (SinkError, OSError) as error:
            log.warning("cannot read the incident store: %s", reason(error))
        self._store_worker = Worker("store", self.store)
        self._sink_workers = {name: Worker(name, route.sink, self._note_done) for name, route in self._routes.items()}
        self.apply_retention()
        for name, notices in owed.items():
            for notice in notices:
                notice.owed_to = [name]
                notice.stored.set()
                self._sink_workers[name].put(notice)

    @property
    def workers(self) -> list[Worker]:
        return [self._store_worker, *self._sink_workers.values()]

    @property
    def store_is_behind(self) -> bool:
        return self._store_worker.failing or self._store_worker.waiting > MAX_WAITING // 10

    def configure(self, config: Config) -> None:
        """Apply a reloaded config. Every file is opened anew, and waiting items are tried again at once."""
        self.store.limits, self.store.evidence = config.store, config.evidence
        self._routes, earlier = routes(config), dict(self._sink_workers)
        workers = {}
        for name, route in self._routes.items():
            workers[name] = earlier.pop(name) if name in earlier else Worker(name, route.sink, self._note_done)
            workers[name].replace(route.sink)
        for worker in earlier.values():
            worker.replace(_Nowhere())
            worker.stop()
        self._sink_workers = workers

    def publish(self, notice: Notice) -> None:
        wanted = [name for name, route in self._routes.items() if route.wants(notice)]
        notice.owed_to = wanted if notice.is_alert else ()
        self.store_only(notice)
        for name in wanted:
            self._sink_workers[name].put(notice)

    def store_only(self, notice: Notice) -> None:
        self._store_worker.put(notice)

    def offer_to_eve(self, item: Any) -> bool:
        """Queue something that has `lines()`. Returns False if it had to be dropped."""
        return "eve" not in self._sink_workers or self._sink_workers["eve"].offer(item)

    def apply_retention(self) -> None:
        self._store_worker.put(None)

    def close(self) -> None:
        """The store goes last, as it records what the others delivered."""
        for group in (list(self._sink_workers.values()), [self._store_worker]):
            deadline = time.monotonic() + _FLUSH_SECONDS
            for worker in group:
                worker.stop()
            for worker in group:
                worker.join(deadline)
                if worker.waiting:
                    log.warning("%s did not take %d waiting items before the stop", worker.name, worker.waiting)

    def _note_done(self, sink: str, items: list[Any]) -> None:
        for item in items:
            if isinstance(item, Notice) and sink in item.owed_to:
                self._store_worker.put(Delivered(sink, item.incident.incident_id, item.incident.alert_number))


class SampleWriter:
    """Saves each finished period of the traffic sample, on a thread of its own."""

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
