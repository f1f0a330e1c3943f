"""The incident store as the daemon uses it: a sink that survives damage to its file."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ids_daemon.config import EvidenceSettings, StoreSettings
from ids_daemon.sinks.worker import Sink, SinkError
from ids_daemon.store.database import DamagedStoreError, StoreError, set_aside
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.notice import Delivered, Notice

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class StoreSink(Sink):
    """Takes notices and deliveries. None only applies the limits."""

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
