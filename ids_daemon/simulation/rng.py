"""Seeded random values. Ranges are log-uniform, so every order of magnitude in them is as likely as any other."""

import zlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Spread(NamedTuple):
    """A range that is drawn from afresh at each use."""

    low: float
    high: float


Amount: TypeAlias = float | np.ndarray | Spread
"""The same for all conversations, one value for each, or a fresh draw every time."""


def around(value: float, share: float = 0.1) -> Spread:
    """A range from `share` below the value to `share` above it, as a ratio."""
    return Spread(value / (1 + share), value * (1 + share))


class Rng:
    """The same name and seed give the same values. Adding or moving a draw changes all that follow it."""

    def __init__(self, name: str, seed: int) -> None:
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])

    def several(self, low: float, high: float, size: int) -> np.ndarray:
        """`size` numbers in the range. `between` draws one; `counts` and `count` draw whole numbers."""
        return low * (high / low) ** self.rng.random(size)

    def between(self, low: float, high: float) -> float:
        return float(self.several(low, high, 1)[0])

    def counts(self, low: float, high: float, size: int) -> np.ndarray:
        return self.several(low, high + 1, size).astype(np.int64)

    def count(self, low: float, high: float) -> int:
        return int(self.counts(low, high, 1)[0])

    def chances(self, share: float, size: int) -> np.ndarray:
        """A mask in which each entry is true with the probability `share`."""
        return self.rng.random(size) < share

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def pick(self, *options: Any) -> Any:
        """One of the options. Repeat an option to make it likelier."""
        return options[self.rng.integers(len(options))]

    def among(self, options: Any, size: int) -> np.ndarray:
        return self.rng.choice(np.asarray(options), size)

    def favouring(self, options: np.ndarray, size: int) -> np.ndarray:
        """Like `among`, but by Zipf's law: the first options take most of the draws."""
        return options[self.counts(1, len(options), size) - 1]

    def values(self, amount: Amount, owners: np.ndarray) -> np.ndarray:
        """One value for each entry of `owners`, which holds conversation numbers."""
        if isinstance(amount, Spread):
            return self.several(amount.low, amount.high, owners.size)
        return amount[owners] if isinstance(amount, np.ndarray) else np.full(owners.size, amount)

    def each(self, amount: Amount, size: int) -> np.ndarray:
        return self.values(amount, np.arange(size))
