"""A random sample that spares the rare classes."""

from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from ids_daemon.training.papers.base import Seed, Supervised


def capped_sample(labels: np.ndarray, max_rows: int, random: np.random.RandomState) -> np.ndarray:
    """The indices of at most `max_rows` rows: small classes whole, and the others cut to one size."""
    classes = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len)
    kept, room = [], max(max_rows, len(classes))
    for index, rows in enumerate(classes):
        kept.append(random.permutation(rows)[: room // (len(classes) - index)])
        room -= len(kept[-1])
    return np.sort(np.concatenate(kept))


class CappedSampler(Supervised):
    """Sets `kept_` to the indices of at most `max_rows` rows: small classes whole, and the others cut to one size."""

    def __init__(self, max_rows: int = 30_000, random_state: Seed = None) -> None:
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        _, labels = self._training_data(X, y)
        self.kept_ = capped_sample(labels, self.max_rows, check_random_state(self.random_state))
        return self
