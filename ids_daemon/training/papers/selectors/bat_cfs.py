"""Hall's correlation-based feature selection (CFS), searched by the bat algorithm."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from ids_daemon.training.papers.base import Seed, Selector, column_mask
from ids_daemon.training.papers.selectors.bat_search import bat_search
from ids_daemon.training.papers.selectors.information import mutual_information


class BatCfsSelector(Selector):
    """Keeps features that correlate with the class and not with each other, by symmetric uncertainty.

    `nominal` lists the columns that hold categories. `curve_` is the best merit after each iteration.
    """

    def __init__(
        self, nominal: Sequence[int] = (), bats: int = 30, iterations: int = 200, random_state: Seed = None
    ) -> None:
        self.nominal = nominal
        self.bats = bats
        self.iterations = iterations
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        information = mutual_information(X, labels, column_mask(self.nominal, X))
        entropy = information.between.diagonal()
        self.relevance_ = _ratio(2 * information.with_class, entropy + information.class_entropy)
        self.redundancy_ = _ratio(2 * information.between, entropy[:, None] + entropy)
        np.fill_diagonal(self.redundancy_, 1)
        random = check_random_state(self.random_state)
        self.support_, self.curve_ = bat_search(self.merit, X.shape[1], self.bats, self.iterations, random)
        if not self.support_.any():
            self.support_[self.relevance_.argmax()] = True
        return self

    def merit(self, masks: np.ndarray) -> np.ndarray:
        """The CFS merit of a feature mask, or of each of a stack of them."""
        return _ratio(masks @ self.relevance_, np.sqrt(((masks @ self.redundancy_) * masks).sum(axis=-1)))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.inf)
