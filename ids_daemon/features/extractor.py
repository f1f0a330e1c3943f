"""What every feature set's extractor does."""

from typing import NamedTuple, Protocol

import numpy as np

from ids_daemon.flows.table import LOOKS_PER_STEP, Step


class Rows(NamedTuple):
    """Feature rows and the looks that they describe. The arrays are valid until the next step."""

    values: np.ndarray
    looks: np.ndarray
    picks: np.ndarray
    """Row i describes looks[picks[i]]."""


class Extractor(Protocol):
    def extract(self, step: Step) -> Rows: ...

    def reset(self) -> None:
        """Forget all traffic. The flow table is empty when this is called."""


class RowBuffer:
    def __init__(self, width: int, dtype: type = np.float64) -> None:
        self.values: np.ndarray = np.zeros((LOOKS_PER_STEP, width), dtype)
        self.picks = np.zeros(LOOKS_PER_STEP, np.int64)

    def first(self, count: int, step: Step) -> Rows:
        return Rows(self.values[:count], step.looks, self.picks[:count])
