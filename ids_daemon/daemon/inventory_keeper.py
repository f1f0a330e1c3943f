"""Keeping the daemon's inventory across restarts."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from ids_daemon.config import Config
from ids_daemon.decode.records import SECOND
from ids_daemon.errors import described
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.store.arrays import DamagedFileError
from ids_daemon.store.inventory import SavedInventory, read_inventory, save_inventory
from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

_DAY = 86_400


class InventoryKeeper:
    """The packet path only copies the tables. A thread of its own writes them. `now` is in seconds since 1970."""

    def __init__(self, state: StateDirectory) -> None:
        self.failures = 0
        self._state, self._writer = state, ThreadPoolExecutor(1, "inventory")
        self._saving: Future[None] | None = None
        self._failing = False

    def restore(self, inventory: Inventory, config: Config, now: float) -> None:
        path = self._state.inventory
        try:
            saved = read_inventory(self._state)
        except FileNotFoundError:
            return
        except (DamagedFileError, OSError) as error:
            why, aside = described(error) if isinstance(error, OSError) else error, self._state.damaged_inventory
            log.warning("cannot read %s (%s), so it is set aside as %s and begun anew", path, why, aside.name)
            with suppress(OSError):  # Then saving fails too, and says so.
                path.replace(aside)
            return
        if saved.names and not config.inventory.names:  # Even its keys are made from names.
            log.info("names are now off, so the inventory begins anew")
            return
        inventory.restore(saved.contents)
        inventory.expire(int(_oldest(config, now) * SECOND))

    def save(self, inventory: Inventory, config: Config, now: float) -> None:
        """Also expires old entries. It never waits for the disk."""
        inventory.expire(int(_oldest(config, now) * SECOND))
        if self._saving and not self._saving.done():  # The disk hangs; copies must not pile up behind it.
            self.failures += 1
            return
        # As bytes, because numpy copies records field by field, which is many times slower.
        copies = {name: array.view(np.uint8).copy().view(array.dtype) for name, array in inventory.contents().items()}
        saved = SavedInventory(copies, config.inventory.names, inventory.configured_names)
        self._saving = self._writer.submit(self._write, saved, _oldest(config, now))

    def close(self, inventory: Inventory, config: Config, now: float) -> None:
        """Save a last time, and wait for that."""
        self._saving = None
        self.save(inventory, config, now)
        self._writer.shutdown()

    def _write(self, saved: SavedInventory, oldest: float) -> None:
        try:
            for leftover in (self._state.damaged_inventory, self._state.replayed_hosts):  # They hold names too.
                if leftover.exists() and (not saved.names or leftover.stat().st_mtime < oldest):
                    leftover.unlink()
            save_inventory(self._state, saved)
        except Exception as error:  # Nobody reads the future, which would hide it.
            if not self._failing:
                log.warning("cannot save the inventory, so a restart would lose it: %s", described(error))
            self.failures, self._failing = self.failures + 1, True
        else:
            self._failing = False


def _oldest(config: Config, now: float) -> float:
    return now - config.store.keep_days * _DAY
