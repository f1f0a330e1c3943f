"""How far flows are from what a learned site has shown to be normal.

A site has two views: what hosts send, and what they receive. Each value of a view is measured as the log2 of its ratio
to a floor, below which it is trivial. A cluster is an upper bound on those values, and a flow's distance is how far it
lies above the nearest one. So doing less than usual is never an anomaly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.errors import UserError
from ids_daemon.features.endpoints import RECEIVER, SENDER, service_key
from ids_daemon.jit import inlined, kernel
from ids_daemon.model.site import MAX_VIEW_COLUMNS, Site, View

KIND_COLUMNS = ["is_tcp", "is_udp", "icmp_kind", "failed", "server_first", "stalls", "waiting", "to_group"]
_SENDING = {
    "sent_bytes": 100_000,
    "sent_rate": 250,
    "sweep_hosts_10m": 16,
    "sweep_failed_hosts_10m": 4,
    "source_failed_hosts_10m": 8,
    "pair_ports_10m": 8,
    "pair_failed_ports_10m": 4,
    "channel_flows_30s": 16,
    "channel_flows_10m": 16,
    "channel_failed_30s": 8,
    "channel_open": 8,
    "channel_waiting": 4,
    "channel_alike_30s": 2,
    "channel_alike_10m": 2,
}
_RECEIVING = {
    "received_bytes": 64_000_000,
    "destination_packets_2s": 1_000,
    "destination_failed_2s": 8,
    "destination_failed_30s": 16,
    "destination_failed_sources_30s": 8,
    "service_flows_2s": 16,
    "service_waiting": 8,
}


def empty_views() -> tuple[View, View]:
    """The sender's and the receiver's, with no cluster yet."""
    no_keys = np.empty(0, np.int64)
    sending, receiving = (
        View(
            list(floors),
            np.array(list(floors.values()), np.float32),
            no_keys,
            np.empty((0, len(floors)), "f4"),
            no_keys,
        )
        for floors in (_SENDING, _RECEIVING)
    )
    return sending, receiving


# A host whose behaviour never varied is compared with its own clusters alone, less this allowance.
_OWN_ALLOWANCE = 2.0
_UNFAMILIAR_DISTANCE = 1.0


class BoundView(NamedTuple):
    """A View whose column names are replaced by their places in a row."""

    columns: np.ndarray
    floors: np.ndarray
    kind_columns: np.ndarray
    owners: np.ndarray
    ceilings: np.ndarray
    steady: np.ndarray


class SiteFit(NamedTuple):
    distances: np.ndarray
    """As log2 ratios, by row and view."""
    clusters: np.ndarray
    """The cluster that each distance is from; -1 for the floors."""
    new_port: np.ndarray
    unfamiliar: np.ndarray
    """Outside every cluster, between two hosts that the site has never seen, or to a port that it never used."""


def places_of(wanted: Sequence[str], names: Sequence[str]) -> np.ndarray:
    if missing := [name for name in wanted if name not in names]:
        raise UserError(f"site knowledge needs the sensor feature {missing[0]}; use a model of the sensor set")
    return np.array([names.index(name) for name in wanted], np.int64)


def bind(view: View, kind_columns: Sequence[str], names: Sequence[str]) -> BoundView:
    columns, kinds = places_of(view.columns, names), places_of(kind_columns, names)
    return BoundView(columns, view.floors, kinds, view.owners, view.ceilings, view.steady)


class SiteScorer:
    def __init__(self, site: Site, names: Sequence[str]) -> None:
        self.site = site
        self.views = tuple(bind(view, site.kind_columns, names) for view in site.views)

    def score(self, endpoints: np.ndarray, values: np.ndarray) -> SiteFit:
        count = len(endpoints)
        fit = SiteFit(
            np.empty((count, 2), np.float32),
            np.empty((count, 2), np.int64),
            np.empty(count, bool),
            np.empty(count, bool),
        )
        point = np.empty(MAX_VIEW_COLUMNS, np.float32)
        _score(self.views, self.site.services, self.site.steady_servers, endpoints, values, point, fit)
        return fit


@inlined
def measure(view: BoundView, row: np.ndarray, point: np.ndarray) -> int:
    """Put the log2 ratios of a row's values to their floors in `point`. Returns its kind, as bits."""
    for place in range(len(view.columns)):
        value = row[view.columns[place]]
        point[place] = np.log2(value / view.floors[place]) if value > view.floors[place] else 0
    kind = 0
    for bit in range(len(view.kind_columns)):
        kind |= (row[view.kind_columns[bit]] > 0) << bit
    return kind


@inlined
def excess(point: np.ndarray, ceiling: np.ndarray) -> float:
    squares = np.float32(0)
    for place in range(len(ceiling)):
        squares += max(point[place] - ceiling[place], np.float32(0)) ** 2
    return np.sqrt(squares)


@kernel
def _score(
    views: tuple[BoundView, ...],
    services: np.ndarray,
    steady_servers: np.ndarray,
    endpoints: np.ndarray,
    values: np.ndarray,
    point: np.ndarray,
    fit: SiteFit,
) -> None:
    for row in range(len(endpoints)):
        ends, known, furthest = endpoints[row], False, 0.0
        for role in (SENDER, RECEIVER):
            distance, fit.clusters[row, role], has_clusters = _distance(
                views[role], ends["host"][role], values[row], point
            )
            fit.distances[row, role] = distance
            known, furthest = known or has_clusters, max(furthest, distance)
        fit.new_port[row] = _serves_new_port(services, steady_servers, ends)
        unknown_port = ends["served"] and not _holds(services, service_key(0, ends))
        fit.unfamiliar[row] = not known or furthest > _UNFAMILIAR_DISTANCE or unknown_port


@inlined
def _serves_new_port(services: np.ndarray, steady_servers: np.ndarray, ends: Record) -> bool:
    host = ends["host"][RECEIVER]
    return ends["served"] and _holds(steady_servers, host) and not _holds(services, service_key(host, ends))


@inlined
def _distance(view: BoundView, host: int, row: np.ndarray, point: np.ndarray) -> tuple[float, int, bool]:
    """The distance to the nearest cluster, that cluster, and whether the host has clusters of its own.

    A host's own clusters count for any kind of flow, and those of the whole site only for the same kind.
    """
    kind = measure(view, row, point)
    from_floors = np.float32(0)
    for place in range(len(view.columns)):
        from_floors += point[place] ** 2
    first = int(np.searchsorted(view.owners, host << 8))
    known = first < len(view.owners) and view.owners[first] >> 8 == host
    if from_floors == 0:
        return 0.0, -1, known
    own, own_cluster = _nearest(view, point, first, (host + 1) << 8, np.sqrt(from_floors), -1)
    distance, cluster = _nearest(view, point, int(np.searchsorted(view.owners, kind)), kind + 1, own, own_cluster)
    if own - _OWN_ALLOWANCE > distance and _holds(view.steady, host):
        return own - _OWN_ALLOWANCE, own_cluster, known
    return distance, cluster, known


@inlined
def _nearest(view: BoundView, point: np.ndarray, at: int, end: int, best: float, chosen: int) -> tuple[float, int]:
    while at < len(view.owners) and view.owners[at] < end and best > 0:
        distance = excess(point, view.ceilings[at])
        if distance < best:
            best, chosen = distance, at
        at += 1
    return best, chosen


@inlined
def _holds(keys: np.ndarray, key: int) -> bool:
    at = int(np.searchsorted(keys, key))
    return at < len(keys) and keys[at] == key
