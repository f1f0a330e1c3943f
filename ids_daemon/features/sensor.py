"""The `sensor` feature set: a flow's own values, then those of its host windows."""

import numpy as np

from ids_daemon.config import FlowSettings
from ids_daemon.features import sensor_context, sensor_flow
from ids_daemon.features.extractor import Columns, RowBuffer, Rows
from ids_daemon.features.sensor_context import describe_context
from ids_daemon.features.sensor_flow import describe_flow
from ids_daemon.features.windows import (
    SCOPES,
    Windows,
    add_update,
    affects_windows,
    fetch_windows,
    hash_windows,
    new_windows,
)
from ids_daemon.flows.table import UPDATES_PER_STEP, Step
from ids_daemon.flows.update import CHANGED, FINAL, is_excused
from ids_daemon.jit import kernel

COLUMNS = Columns(sensor_flow.COLUMNS.features + sensor_context.COLUMNS.features)
UNKNOWN_IN_RECORDS = frozenset(
    {"fragmented", "zero_window", "closed_by", "server_first", "sent_spread", "stalls", "repeats", "last_large_turn"}
    | {name for name in COLUMNS.names if {"open", "waiting", "turns"} & set(name.split("_"))}
)
_FLOW_COLUMNS = len(sensor_flow.COLUMNS.features)
_FEW_UPDATES = 4_000
_AHEAD = 3  # Windows are prefetched this many updates early, and their keys are hashed twice as early.


class SensorExtractor:
    """Gives a row whenever a flow has something new to score."""

    def __init__(self, settings: FlowSettings) -> None:
        self.windows = new_windows(settings.window_capacity)
        self._buffer = RowBuffer(len(COLUMNS.features), np.float32)
        self._with_excused, self._updates = False, 0
        self._work = np.empty(UPDATES_PER_STEP, np.int64), np.empty((UPDATES_PER_STEP, SCOPES), np.uint64)

    @property
    def evictions(self) -> int:
        return int(self.windows.evictions[0])

    def extract(self, step: Step) -> Rows:
        buffer, earlier, self._updates = self._buffer, self._updates, self._updates + len(step.updates)
        if earlier <= _FEW_UPDATES < self._updates:
            self.windows = self.windows.on_huge_pages()
        count = _extract(self.windows, step.updates, self._with_excused, self._work, buffer.values, buffer.picks)
        return self._buffer.first(count, step)

    def reset(self) -> None:
        self.windows.clear()


class FinishedSensorExtractor(SensorExtractor):
    """Gives one row for each flow when it ends: the last that a model would have scored."""

    def __init__(self, settings: FlowSettings) -> None:
        super().__init__(settings)
        self._with_excused = True
        self._latest = np.empty((settings.capacity, len(COLUMNS.features)), np.float32)
        self._finished = RowBuffer(len(COLUMNS.features), np.float32)

    def extract(self, step: Step) -> Rows:
        running = super().extract(step)
        count = _hold_until_final(
            step.updates, running.values, self._latest, self._finished.values, self._finished.picks
        )
        return self._finished.first(count, step)


@kernel
def _extract(
    windows: Windows,
    updates: np.ndarray,
    with_excused: bool,
    work: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    picks: np.ndarray,
) -> int:
    relevant, keys = work  # The numbers of the updates that affect a window, and their windows' keys.
    count = total = 0
    for number in range(len(updates)):
        relevant[total] = number
        total += affects_windows(updates[number])
    for place in range(-2 * _AHEAD, total):
        if place + 2 * _AHEAD < total:
            hash_windows(windows, updates[relevant[place + 2 * _AHEAD]], keys[place + 2 * _AHEAD])
        if 0 <= place + _AHEAD < total:
            fetch_windows(windows, updates[relevant[place + _AHEAD]], keys[place + _AHEAD])
        if place < 0:
            continue
        update = updates[relevant[place]]
        excused = is_excused(update)
        if not excused:
            add_update(windows, update, keys[place])
        if update["event"] & CHANGED and (with_excused or not excused):
            describe_flow(update, rows[count])
            if excused:
                rows[count, _FLOW_COLUMNS:] = 0
            else:
                describe_context(windows, rows[count, _FLOW_COLUMNS:])
            picks[count] = relevant[place]
            count += 1
    return count


@kernel
def _hold_until_final(
    updates: np.ndarray, changed: np.ndarray, latest: np.ndarray, rows: np.ndarray, picks: np.ndarray
) -> int:
    read = count = 0
    for number in range(len(updates)):
        held = latest[updates[number]["handle"]]
        if updates[number]["event"] & CHANGED:
            for column in range(len(held)):
                held[column] = changed[read, column]
            read += 1
        if updates[number]["event"] & FINAL:
            for column in range(len(held)):
                rows[count, column] = held[column]
            picks[count] = number
            count += 1
    return count
