"""A bounded sample of a site's ordinary traffic, for `learn`.

Time is cut into periods, which grow from 10 s to an hour. In each, a row is kept if it shows a host doing something
that the period has not shown yet. So a backup's one flow is kept, and a million alike page loads leave a few rows.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ids_daemon.decode.records import SECOND
from ids_daemon.detectors.base import Observations
from ids_daemon.engine import Engine
from ids_daemon.features import sensor
from ids_daemon.features.endpoints import ENDPOINTS, RECEIVER, SENDER, service_key
from ids_daemon.features.extractor import RECORDS, SENSOR
from ids_daemon.incidents.incident import Incident
from ids_daemon.jit import kernel
from ids_daemon.lookup import claim, in_ranges, mix, new_buckets, set_rank
from ids_daemon.model.site import MAX_VIEW_COLUMNS
from ids_daemon.model.site_scorer import KIND_COLUMNS, BoundView, bind, empty_views, measure
from ids_daemon.store.sample_folder import HOUR, Period

ROWS_PER_PERIOD = 1_500
_SHORTEST_PERIOD = 10 * SECOND
_MOST_INCIDENTS = 2_000
_BUFFER_ROWS = 32_768
_PICK = np.dtype([("key", "u8"), ("host", "i8"), ("size", "f4"), ("home", "u1", 2), ("host_at_home", "?")], align=True)


class _Buffer(NamedTuple):
    values: np.ndarray
    endpoints: np.ndarray
    picks: np.ndarray


class TrafficSampler:
    """Hands each finished period to `keep`."""

    def __init__(self, keep: Callable[[Period], None], rows_per_period: int = ROWS_PER_PERIOD) -> None:
        self.rows_per_period, self._keep = min(rows_per_period, _BUFFER_ROWS // 2), keep
        names = sensor.COLUMNS.names
        self._views = tuple(bind(view, KIND_COLUMNS, names) for view in empty_views())
        self._buffer = _Buffer(
            np.empty((_BUFFER_ROWS, len(names)), np.float32),
            np.empty(_BUFFER_ROWS, ENDPOINTS),
            np.empty(_BUFFER_ROWS, _PICK),
        )
        self._seen, self._point = new_buckets(2 * _BUFFER_ROWS), np.empty(MAX_VIEW_COLUMNS, np.float32)
        self._incidents: dict[str, Incident] = {}
        self._count = self._flows = self._flagged = self._elapsed = self._start = self._end = 0

    def add_rows(self, engine: Engine, observed: Observations) -> None:
        """An observer of the engine."""
        rows = observed.rows
        if not len(rows.picks) or engine.model.manifest.feature_set not in (SENSOR, RECORDS):
            return
        endpoints, flagged, done = observed.endpoints, observed.flagged, 0
        while done < len(endpoints):
            if not self._end:
                self._start = self._end = int(endpoints["time"][done])
            length = min(max(self._elapsed // 8, _SHORTEST_PERIOD), HOUR)
            times = endpoints["time"][done:]
            outside = np.flatnonzero((times >= self._start + length) | (times < self._start - length))
            until = done + int(outside[0]) if len(outside) else len(endpoints)
            self._add(endpoints[done:until], rows.values[done:until], flagged[done:until], engine.inventory.home.ranges)
            if len(outside):
                self.end_period()
            done = until

    def add_incidents(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            if len(self._incidents) < _MOST_INCIDENTS or incident.incident_id in self._incidents:
                self._incidents[incident.incident_id] = replace(incident, extent=None)  # It can be large.

    def end_period(self) -> None:
        if not (self._end or self._incidents):
            return
        self._thin()
        values, endpoints, picks = (array[: self._count].copy() for array in self._buffer)
        incidents = list(self._incidents.values())
        start = self._start if self._end else incidents[0].time
        end = max(self._end, start)
        self._keep(
            Period(
                start,
                end,
                self._flows,
                self._flagged,
                sensor.COLUMNS.names,
                values,
                endpoints,
                picks["home"] > 0,
                incidents,
            )
        )
        self._elapsed += max(end - start, _SHORTEST_PERIOD)
        self._count = self._flows = self._flagged = self._end = 0
        self._incidents = {}
        self._seen.fill(0)

    def _add(self, endpoints: np.ndarray, values: np.ndarray, flagged: np.ndarray, home: np.ndarray) -> None:
        self._end = int(endpoints["time"].max(initial=self._end))
        self._flows += int(np.count_nonzero(endpoints["first"]))
        self._flagged += int(np.count_nonzero(endpoints["first"] & flagged))
        state, done = (self._views, home, self._seen, self._point, self._buffer), 0
        while done < len(endpoints):
            taken, self._count = _pick(state, endpoints[done:], values[done:], flagged[done:], self._count)
            done += taken
            if self._count == _BUFFER_ROWS:
                self._thin()

    def _thin(self) -> None:
        """Share the period's rows out among the hosts. Home hosts come first, and of each host its largest rows."""
        if self._count <= self.rows_per_period:
            return
        picks = self._buffer.picks[: self._count]
        distinct = np.unique(picks["key"], return_index=True)[1]
        order = distinct[np.lexsort((-picks["size"][distinct], picks["host"][distinct]))]
        hosts = picks["host"][order]
        turn = np.arange(len(order)) - np.searchsorted(hosts, hosts)
        priority = turn + 3 * ~picks["host_at_home"][order] - picks["size"][order] / 2
        kept = np.sort(order[np.argsort(priority, kind="stable")[: self.rows_per_period]])
        for array in self._buffer:
            array[: len(kept)] = array[kept]
        self._count = len(kept)


@kernel
def _pick(
    state: tuple[tuple[BoundView, ...], np.ndarray, np.ndarray, np.ndarray, _Buffer],
    endpoints: np.ndarray,
    values: np.ndarray,
    flagged: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Stops when the buffer is full. Returns how many rows it read, and how many the buffer holds."""
    views, home, seen, point, buffer = state
    for row in range(len(endpoints)):
        if flagged[row]:
            continue
        ends, pick, chosen = endpoints[row], buffer.picks[count], -1
        for role in (RECEIVER, SENDER):
            kind, size = measure(views[role], values[row], point), 0.0
            key = mix(
                np.uint64(role),
                service_key(ends["host"][role], ends) if role and ends["served"] else ends["host"][role],
            )
            for place in range(len(views[role].columns)):
                size += point[place]
                key = key * np.uint64(67) + np.uint64(np.ceil(point[place]))
            key = mix(key, kind)
            slot, new, _ = claim(seen, key)
            set_rank(seen, slot, count + 1)
            if new and (chosen < 0 or size >= pick["size"]):
                chosen, pick["key"], pick["host"], pick["size"] = role, key, ends["host"][role], size
        if chosen >= 0:
            for role in (SENDER, RECEIVER):
                pick["home"][role] = in_ranges(home, ends["address"][role])
            pick["host_at_home"] = pick["home"][chosen]
            buffer.endpoints[count] = ends
            for column in range(values.shape[1]):
                buffer.values[count, column] = values[row, column]
            count += 1
            if count == len(buffer.picks):
                return row + 1, count
    return len(endpoints), count
