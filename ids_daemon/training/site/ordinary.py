"""The rows of a traffic sample that may be learned as normal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_address

import numpy as np

from ids_daemon.addresses import address_halves
from ids_daemon.config import Config
from ids_daemon.decode.records import SECOND, Batch
from ids_daemon.engine import Engine
from ids_daemon.features import sensor
from ids_daemon.features.endpoints import ENDPOINTS, RECEIVER, SENDER
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model
from ids_daemon.store.sample_folder import HOUR, Period
from ids_daemon.store.traffic_sample import TrafficSampler

DAY = 24 * HOUR
_ROWS_PER_PERIOD, _MOST_ROWS = 8_000, 400_000
_LONGEST_PAUSE = 600 * SECOND  # A longer gap between periods is time that was not watched.
# An attack is in the windows from a little before it is noticed until well after it ends.
_BEFORE, _AFTER_FOR_ATTACKER, _AFTER_FOR_VICTIM = 60 * SECOND, HOUR, 300 * SECOND


@dataclass(frozen=True)
class Ordinary:
    values: np.ndarray
    """Rows of the `sensor` set, in the order of time."""
    endpoints: np.ndarray
    at_home: np.ndarray
    period: np.ndarray

    def take(self, chosen: np.ndarray) -> "Ordinary":
        return replace(self, **{name: array[chosen] for name, array in vars(self).items()})


def sample_captures(model: Model, config: Config, captures: Iterable[Iterable[Batch]]) -> list[Period]:
    """Sample captures as the daemon samples a link. Each starts from fresh state."""
    periods: list[Period] = []

    def keep(period: Period) -> None:
        periods.append(period)
        if sum(len(kept.values) for kept in periods) > _MOST_ROWS:
            sampler.rows_per_period = max(sampler.rows_per_period * 9 // 10, 100)

    engine, sampler = Engine(model, config), TrafficSampler(keep, _ROWS_PER_PERIOD)
    engine.observers.append(partial(sampler.add_rows, engine))
    for batches in captures:
        for incident in engine.run(batches):
            sampler.add_incidents([incident])
        sampler.end_period()
    return periods


def incidents_in(periods: Iterable[Period]) -> list[Incident]:
    """The latest report of each."""
    reports = sorted((report for period in periods for report in period.incidents), key=lambda report: report.last)
    return list({report.incident_id: report for report in reports}.values())


def days_covered(periods: Sequence[Period]) -> float:
    """Time that several captures cover counts once."""
    starts, ends = np.array(sorted((period.start, period.end) for period in periods)).reshape(-1, 2).T
    if not len(starts):
        return 0.0
    unwatched = np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1] - _LONGEST_PAUSE, 0)
    return float(ends.max() - starts[0] - unwatched.sum()) / DAY


def all_rows(periods: Sequence[Period]) -> Ordinary:
    periods = sorted(periods, key=lambda period: period.start)
    names = sensor.COLUMNS.names
    usable = [period for period in periods if set(names) <= set(period.columns)]  # An older version had fewer.
    values = [period.values[:, [period.columns.index(name) for name in names]] for period in usable]
    return Ordinary(
        np.concatenate([np.empty((0, len(names)), np.float32), *values]),
        np.concatenate([np.empty(0, ENDPOINTS), *(period.endpoints for period in usable)], dtype=ENDPOINTS),
        np.concatenate([np.empty((0, 2), bool), *(period.at_home for period in usable)]),
        np.repeat(np.arange(len(usable)), [len(period.values) for period in usable]),
    )


def touched_by(incidents: Iterable[Incident], endpoints: np.ndarray) -> np.ndarray:
    """Which rows an incident may have shaped: all that its attackers did, and all around a victim of many."""
    touched, order = np.zeros(len(endpoints), bool), np.argsort(endpoints["time"], kind="stable")
    times, addresses = endpoints["time"][order], endpoints["address"][order]
    for incident in incidents:
        hosts: list[tuple[str, tuple[int, ...], int]] = [
            (source.ip, (SENDER,), _AFTER_FOR_ATTACKER) for source in incident.top_sources
        ]
        if incident.victims == 1 and (incident.sources > 1 or incident.flows + incident.packets > 500):
            hosts.append((incident.flow.dest_ip, (SENDER, RECEIVER), _AFTER_FOR_VICTIM))
        for host, roles, after in hosts:
            first, last = np.searchsorted(times, [incident.start - _BEFORE, incident.last + after])
            halves = np.array(address_halves(ip_address(host)), np.uint64)
            touched[order[first:last]] |= (addresses[first:last, roles] == halves).all(axis=2).any(axis=1)
    return touched
