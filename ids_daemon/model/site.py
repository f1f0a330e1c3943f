"""Site knowledge: what is normal on one network, and what its operator said about incidents.

It names its own columns and never changes routing, so it can move to another base model.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ids_daemon.model.checks import require, require_array, require_range
from ids_daemon.model.classes import LOWEST_SEVERITY, ClassSpec
from ids_daemon.model.verdict import Verdict

MAX_VIEW_COLUMNS, MAX_KIND_COLUMNS, MAX_VERDICTS = 32, 8, 2_000
MAX_BUDGET = 10_000
_LARGEST_FLOOR, _MOST_DOUBLINGS = 1e12, 80  # Their product must fit in a float32.
ANOMALY = "anomaly"
ANOMALY_SPECS = tuple(
    ClassSpec(
        ANOMALY,
        grouping=grouping,
        evidence=4,
        packet_weight=0.002,
        memory_seconds=300,
        quiet_seconds=900,
        hold_seconds=60,
        severity=2,
        inbound_severity=LOWEST_SEVERITY - 1,
        explanation="$unusual; $flows in $duration",
    )
    for grouping in ("source", "victim")
)
"""One for each view."""


class View(Struct, frozen=True, forbid_unknown_fields=True):
    """The normal clusters of what hosts send, or of what they receive.

    A value counts in doublings above its floor, and a cluster is the ceiling that its rows stay under.
    """

    columns: Annotated[list[str], Meta(min_length=1, max_length=MAX_VIEW_COLUMNS)]
    floors: np.ndarray
    owners: np.ndarray
    """For each cluster, in ascending order: its host's key, or 0 for the whole site, above a byte for the kind."""
    ceilings: np.ndarray
    steady: np.ndarray
    """The sorted keys of the hosts that are held to their own clusters."""

    def check(self) -> None:
        _require_keys(self.owners, self.steady)
        require_array("site's floors", self.floors, np.float32, len(self.columns))
        require_range("site's floors", self.floors, 1, _LARGEST_FLOOR)
        require_array("site's ceilings", self.ceilings, np.float32, len(self.owners), len(self.columns))
        require_range("site's ceilings", self.ceilings, 0, _MOST_DOUBLINGS)


class Site(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    kind_columns: Annotated[list[str], Meta(max_length=MAX_KIND_COLUMNS)]
    """Which of these are above zero makes a flow's kind."""
    views: tuple[View, View]
    services: np.ndarray
    """Sorted: a host's key, or 0 for any host, above a protocol byte and a port."""
    steady_servers: np.ndarray
    """The sorted keys of the hosts whose services never changed."""
    threshold: Annotated[float, Meta(gt=0, le=1e6)] | None
    """The distance that is an anomaly. None if only verdicts were learned."""
    verdicts: Annotated[list[Verdict], Meta(max_length=MAX_VERDICTS)] = []
    budget: Annotated[float, Meta(ge=0, le=MAX_BUDGET)] = 0
    days: float = 0
    flows: int = 0
    unfamiliar_share: float = 0
    follows: str | None = None
    """The shipped model that it was learned on, and whose upgrades it moves to."""

    @property
    def floors(self) -> dict[str, float]:
        return {
            name: floor for view in self.views for name, floor in zip(view.columns, view.floors.tolist(), strict=True)
        }

    def check(self) -> None:
        for view in self.views:
            view.check()
        _require_keys(self.services, self.steady_servers)


def _require_keys(*arrays: np.ndarray) -> None:
    for keys in arrays:
        require_array("site's keys", keys, np.int64, None)
        require((keys[:-1] <= keys[1:]).all() and (keys >= 0).all(), "the site's keys are out of order")
