"""Fitting a site's normal clusters, for each host and for the site as a whole."""

import numpy as np
from msgspec.structs import replace

from ids_daemon.features import sensor
from ids_daemon.features.endpoints import RECEIVER
from ids_daemon.jit import kernel
from ids_daemon.model.site import MAX_VIEW_COLUMNS, Site, View
from ids_daemon.model.site_scorer import KIND_COLUMNS, BoundView, bind, empty_views, excess, measure
from ids_daemon.training.site.ordinary import Ordinary

_CLUSTERS_PER_HOST_AND_KIND, _CLUSTERS_PER_KIND = 6, 48
_JOINING_DISTANCE = 1.0
_LARGEST_STEADY_CHANGE = 1.5
_STEADY_PERIODS = 3
_MOST_STEADY_SERVICES = 32


def fit_site(rows: Ordinary, earlier: Site | None = None) -> Site:
    """Everything that `earlier` knew stays normal."""
    sending, receiving = (
        _fit_view(view, role, rows, earlier.views[role] if earlier else None) for role, view in enumerate(empty_views())
    )
    served = rows.take(rows.endpoints["served"])
    ports = served.endpoints["protocol"].astype(np.int64) << 16 | served.endpoints["port"]
    own = served.endpoints["host"][:, RECEIVER] << 24 | ports
    ours = served.at_home[:, RECEIVER] | np.isin(served.endpoints["host"][:, RECEIVER], rows.endpoints["host"][:, 0])
    services = np.unique(np.concatenate([ports, own[ours], *([earlier.services] if earlier else [])]))
    return Site(
        kind_columns=KIND_COLUMNS,
        views=(sending, receiving),
        services=services,
        steady_servers=_steady_servers(rows, own[ours], served.period[ours] >= _halfway(rows), services),
        threshold=None,
    )


def _fit_view(view: View, role: int, rows: Ordinary, earlier: View | None) -> View:
    points, kinds = np.empty((len(rows.values), len(view.columns)), np.float32), np.empty(len(rows.values), np.int64)
    _measure_all(
        bind(view, KIND_COLUMNS, sensor.COLUMNS.names), rows.values, np.empty(MAX_VIEW_COLUMNS, "f4"), points, kinds
    )
    hosts = rows.endpoints["host"][:, role]
    steady = _steady_hosts(hosts, points, rows)
    owners, points = np.concatenate([hosts << 8 | kinds, kinds]), np.concatenate([points, points])
    if earlier and earlier.columns == view.columns and np.array_equal(earlier.floors, view.floors):
        owners, points = np.concatenate([owners, earlier.owners]), np.concatenate([points, earlier.ceilings])
    order = np.lexsort((-points.sum(axis=1), owners))
    owners, points = owners[order], points[order]
    count = _cover(owners, points, np.empty((_CLUSTERS_PER_KIND, points.shape[1]), np.float32))
    return replace(view, owners=owners[:count].copy(), ceilings=points[:count].copy(), steady=steady)


def _halfway(rows: Ordinary) -> int:
    """The first period of the later half of the time."""
    times = rows.endpoints["time"]
    return int(rows.period[np.argmax(times >= times.min() + np.ptp(times) // 2)]) if len(times) else 0


def _persistent(hosts: np.ndarray, periods: np.ndarray, halfway: int) -> np.ndarray:
    """The hosts that were seen in both halves, and in several periods."""
    names, visits = np.unique(np.unique(hosts << 20 | periods) >> 20, return_counts=True)
    both = np.intersect1d(hosts[periods < halfway], hosts[periods >= halfway])
    return np.intersect1d(names[visits >= _STEADY_PERIODS], both)


def _steady_hosts(hosts: np.ndarray, points: np.ndarray, rows: Ordinary) -> np.ndarray:
    """Those whose two halves are alike. A desktop is not: it keeps doing new things."""
    halfway = _halfway(rows)
    names, numbers = np.unique(hosts, return_inverse=True)
    peaks = np.zeros((len(names), 2, points.shape[1]), np.float32)
    np.maximum.at(peaks, (numbers, (rows.period >= halfway).astype(np.int64)), points)
    alike = np.linalg.norm(peaks[:, 0] - peaks[:, 1], axis=1) <= _LARGEST_STEADY_CHANGE
    return np.intersect1d(names[alike], _persistent(hosts, rows.period, halfway))


def _steady_servers(rows: Ordinary, served: np.ndarray, late: np.ndarray, services: np.ndarray) -> np.ndarray:
    """The site's own hosts that served nothing new in the later half, those that serve nothing included."""
    ours = rows.at_home | np.isin(rows.endpoints["host"], rows.endpoints["host"][:, 0])
    persistent = _persistent(rows.endpoints["host"][ours], np.column_stack([rows.period] * 2)[ours], _halfway(rows))
    names, counts = np.unique(services >> 24, return_counts=True)
    changing = np.setdiff1d(served[late], served[~late]) >> 24
    return np.setdiff1d(persistent, np.concatenate([changing, names[counts > _MOST_STEADY_SERVICES]]))


@kernel
def _measure_all(view: BoundView, values: np.ndarray, point: np.ndarray, points: np.ndarray, kinds: np.ndarray) -> None:
    for row in range(len(values)):
        kinds[row] = measure(view, values[row], point)
        for place in range(points.shape[1]):
            points[row, place] = point[place]


@kernel
def _cover(owners: np.ndarray, points: np.ndarray, leaders: np.ndarray) -> int:
    """Overwrite the points, sorted by owner and largest first, with the ceilings that cover them. Returns how many.

    A point joins the cluster whose first point it exceeds least, or starts one if that is far and there is room.
    """
    count = first = 0
    for row in range(len(points)):
        if count and owners[row] != owners[count - 1]:
            first = count
        nearest, distance = -1, np.inf
        for cluster in range(first, count):
            if excess(points[row], leaders[cluster - first]) < distance:
                nearest, distance = cluster, excess(points[row], leaders[cluster - first])
        room = _CLUSTERS_PER_HOST_AND_KIND if owners[row] >> 8 else _CLUSTERS_PER_KIND
        fresh = distance > _JOINING_DISTANCE and count - first < room
        for place in range(points.shape[1]):
            if fresh:
                leaders[count - first, place] = points[count, place] = points[row, place]
            else:
                points[nearest, place] = max(points[nearest, place], points[row, place])
        if fresh:
            owners[count] = owners[row]
            count += 1
    return count
