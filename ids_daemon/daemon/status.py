"""Writing how the daemon is doing to the state directory, for the console. The packet loop never waits for the disk."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

from ids_daemon.app.times import now
from ids_daemon.daemon.health import Health
from ids_daemon.daemon.inputs import Reading
from ids_daemon.daemon.silence_keeper import SilenceKeeper
from ids_daemon.errors import UserError, described
from ids_daemon.inventory.inventory import homeless_warning
from ids_daemon.store.sensor_status import InputStatus, SensorStatus, SinkStatus, save_status
from ids_daemon.store.state import StateDirectory
from ids_daemon.text import duration

log = logging.getLogger(__name__)

_RECENT_SECONDS, _RATE_SECONDS, _FLUSH_SECONDS = 300, 30, 2
_LONGEST_SILENCE = {"packet": 300, "flow record": 1_800}
"""Seconds. Even an idle link carries some packets, while an exporter may hold its records for a long time."""


class _Totals(NamedTuple):
    time: float
    received: dict[str, int]
    losses: dict[str, int]


class StatusWriter:
    def __init__(self, state: StateDirectory, health: Health, silences: SilenceKeeper) -> None:
        self._state, self._health, self._silences = state, health, silences
        self._started, self._version = now(), version("ids-daemon")
        self._recent = deque([_Totals(time.monotonic(), {}, {})])
        self._heard: dict[str, tuple[float, int | None]] = {}
        """By input: the monotonic time from which it has been silent, and when it was last heard."""
        self._writing: threading.Thread | None = None
        self._failed = False

    def write(self) -> bool:
        """Call it between batches. Returns False if the disk has not yet taken the one before."""
        if self._writing and self._writing.is_alive():
            return False
        self._begin(self._status(stopped=False))
        return True

    def close(self) -> None:
        if self._writing:
            self._writing.join(_FLUSH_SECONDS)
        self._begin(self._status(stopped=True)).join(_FLUSH_SECONDS)

    def _begin(self, status: SensorStatus) -> threading.Thread:
        self._writing = threading.Thread(target=self._save, args=[status], name="status", daemon=True)
        self._writing.start()
        return self._writing

    def _save(self, status: SensorStatus) -> None:
        try:
            save_status(self._state, status)
            self._failed = False
        except (OSError, UserError) as error:
            if not self._failed:
                log.warning("cannot save the status that the console shows: %s", described(error))
            self._failed = True

    def _status(self, stopped: bool) -> SensorStatus:
        health, sensor = self._health, self._health.sensor
        unit, readings = "flow record" if sensor.engine.takes_records else "packet", health.input.readings(sensor)
        totals = _Totals(
            time.monotonic(),
            {reading.name: reading.received for reading in readings},
            {name: total for name, total, _ in health.losses()},
        )
        inputs = [self._input(reading, totals, _LONGEST_SILENCE[unit]) for reading in readings]
        self._recent.append(totals)
        while self._recent[1].time < totals.time - _RECENT_SECONDS:
            self._recent.popleft()
        silent = [
            f"{one.name} has given no {unit} for {duration(totals.time - self._heard[one.name][0])}"
            for one, reading in zip(inputs, readings, strict=True)
            if reading.working and not one.working
        ]
        # One exporter among several may have been taken away on purpose.
        is_blind = unit == "packet" or len(silent) == len(inputs)
        return SensorStatus(
            time=now(),
            started=self._started,
            pid=os.getpid(),
            stopped=stopped,
            name=sensor.config.host,
            version=self._version,
            model=sensor.engine.model.identity,
            unit=unit,
            inputs=inputs,
            drops=health.input.drops,
            open_flows=sensor.engine.meter.counters()["open_flows"],
            open_incidents=len(sensor.engine.tracker.open_incidents),
            sinks=[
                SinkStatus(
                    name=one.name, failing=one.failing, delivered=one.delivered, waiting=one.waiting, lost=one.lost
                )
                for one in sensor.outputs.workers
            ],
            faults=[*health.input.faults(), *(silent if is_blind else ())],
            warnings=[*(() if is_blind else silent), *self._warnings(readings)],
            hits=self._silences.hits(),
        )

    def _input(self, reading: Reading, totals: _Totals, longest_silence: int) -> InputStatus:
        name, received = reading.name, reading.received
        if received > self._recent[-1].received.get(name, 0):
            self._heard[name] = totals.time, now()
        silent_from, last_heard = self._heard.setdefault(name, (totals.time, None))
        earlier = next((one for one in self._recent if one.time > totals.time - _RATE_SECONDS), self._recent[-1])
        is_silent = reading.working and totals.time - silent_from > longest_silence
        return InputStatus(
            name=name,
            state="silent" if is_silent else reading.state,
            working=reading.working and not is_silent,
            received=received,
            per_second=max(received - earlier.received.get(name, 0), 0) / max(totals.time - earlier.time, 1),
            last_heard=last_heard,
        )

    def _warnings(self, readings: list[Reading]) -> Iterator[str]:
        health = self._health
        for name, total, warning in health.losses():
            if (lately := total - self._recent[0].losses.get(name, 0)) > 0:
                yield f"In the last {duration(_RECENT_SECONDS)}, {warning % f'{lately:,}'}"
        yield from (f"{reading.name} {flaw}" for reading in readings for flaw in reading.flaws)
        for worker in health.sensor.outputs.workers:
            if worker.failing:
                yield f"Alerts do not reach the sink {worker.name}; the daemon's log says why"
        if health.refusal:
            yield f"The latest reload was refused: {health.refusal}"
        yield from filter(None, [homeless_warning(health.sensor.engine.inventory.flow_counts)])
        yield from self._silences.problems
