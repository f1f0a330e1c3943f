"""Limiting how often something costly happens in each second of packet time."""

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.jit import inlined

_SHARES = 256
BUDGET = np.dtype([("since", "i8"), ("spent", "i8"), ("shares", "i4", _SHARES)], align=True)


@inlined
def can_spend(budget: Record, now: int, spender: np.uint64, in_all: int, for_each: int) -> bool:
    """Spenders are hashed into shares, so that one of them cannot use up the whole."""
    if abs(now - budget["since"]) >= SECOND:
        budget["since"], budget["spent"] = now, 0
        for share in range(_SHARES):
            budget["shares"][share] = 0
    return budget["spent"] < in_all and budget["shares"][spender % np.uint64(_SHARES)] < for_each


@inlined
def spend(budget: Record, spender: np.uint64, amount: int) -> None:
    budget["spent"] += amount
    budget["shares"][spender % np.uint64(_SHARES)] += amount
