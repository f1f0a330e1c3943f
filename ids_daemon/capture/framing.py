"""What the readers of the two file formats share."""

from typing import NamedTuple, Protocol

import numpy as np

MAX_PACKET_BYTES = 1 << 20
MAX_BLOCK_BYTES = 16 << 20
LAST_SECOND = 253_370_764_800  # The year 9999: later times cannot be printed.


class DamagedCaptureError(Exception):
    """The file's structure is broken, so nothing after this point can be found."""


class Split(NamedTuple):
    frames: int
    """How many frames were found."""
    at: int
    """The offset of the first byte that is not used up."""


class Framing(Protocol):
    links: set[int]
    """The link types that the file has declared so far."""

    def split(self, data: np.ndarray, at: int, frames: np.ndarray) -> Split:
        """Find the next whole frames in `data`. If `at` does not move, more bytes are needed."""
