"""Filling the incident store from a replay. Unlike the daemon, a replay waits for the store and stops if it fails."""

from pathlib import Path

from ids_daemon.errors import UserError
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.notice import Notice

_NOTICES_PER_TRANSACTION = 100


class Archive:
    """It deletes nothing: the store may hold a case, or be that of a daemon with other limits."""

    def __init__(self, folder: Path) -> None:
        self._store = IncidentStore(folder, writable=True)
        self._unwritten: list[Notice] = []

    def add(self, notice: Notice) -> None:
        self._unwritten.append(notice)
        if len(self._unwritten) >= _NOTICES_PER_TRANSACTION:
            self._write()

    def close(self) -> None:
        try:
            self._write()
        finally:
            self._store.close()

    def _write(self) -> None:
        notices, self._unwritten = self._unwritten, []
        if self._store.write(notices):
            raise UserError(f"cannot save evidence in {self._store.path.parent}; check its permissions and free space")
