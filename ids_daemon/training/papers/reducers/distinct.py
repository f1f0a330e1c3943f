"""Dropping the copies among rows. Seven in ten rows of KDD'99 are copies."""

from typing import Self

import numpy as np

from ids_daemon.training.papers.base import Supervised
from ids_daemon.training.sampling import distinct_rows


def originals(X: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index of each distinct labelled row, in ascending order, and how often it occurs."""
    first, _, copies = distinct_rows(X.astype(np.float32, copy=False), labels, np.ones(len(X)))
    order = first.argsort()
    return first[order], copies[order]


class CopyRemover(Supervised):
    """Sets `kept_` to the indices of the rows that no earlier row of the same class equals."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.kept_, _ = originals(*self._training_data(X, y))
        return self
