"""What fitted estimators record about their own training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ids_daemon.methods.clusterers import CentroidSearch, FuzzyCMeans
from ids_daemon.methods.experts import BipolarNetwork
from ids_daemon.methods.reducers import PearsonReducer
from ids_daemon.methods.selectors import BatCfsSelector

_CURVES = {
    BatCfsSelector: "bat search: CFS merit",
    CentroidSearch: "centroid search: k-means cost",
    FuzzyCMeans: "fuzzy c-means: objective",
    BipolarNetwork: "networks: mean absolute error",
}


def convergence_curves(estimator: BaseEstimator) -> dict[str, list[float]]:
    """By title. Parts of one kind, such as each cluster's network, are averaged."""
    found = {
        title: [part.curve_ for part in _parts(estimator) if isinstance(part, kind) and hasattr(part, "curve_")]
        for kind, title in _CURVES.items()
    }
    return {title: np.mean(curves, axis=0).tolist() for title, curves in found.items() if curves}


def training_figures(estimator: BaseEstimator) -> dict[str, float]:
    figures = {}
    for part in _parts(estimator):
        if isinstance(part, CentroidSearch) and hasattr(part, "curve_"):
            figures["search_cost"] = float(part.curve_[-1])
        if isinstance(part, PearsonReducer) and hasattr(part, "kept_"):
            figures["records_kept"] = len(part.kept_)
    return figures


def _parts(holder: Any) -> Iterator[Any]:
    if isinstance(holder, BaseEstimator):
        yield holder
        holder = list(vars(holder).values())
    if isinstance(holder, list | tuple):
        for member in holder:
            yield from _parts(member)
