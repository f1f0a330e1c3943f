"""Feature selection by mutual information between windows of columns, then by duplicate mutual information."""

from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ids_daemon.training.papers.base import Selector
from ids_daemon.training.papers.selectors.information import Information, mutual_information


class WindowDmiSelector(Selector):
    """Starts from the two windows of `window` adjacent columns that share most information, then adds features.

    A feature f joins while I(class; f) - mean over the chosen s of I(f; s) / I(class; f) exceeds `threshold`.
    One that says nothing about the class is never kept. `windows_` holds the columns of the two windows.
    """

    def __init__(self, window: int = 5, threshold: float = 0.0) -> None:
        self.window = window
        self.threshold = threshold

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        information = mutual_information(X, labels, np.zeros(X.shape[1], bool))
        relevant = information.with_class > 0
        self.windows_ = _most_dependent_windows(information.between, min(self.window, X.shape[1] // 2))
        self.support_ = np.isin(np.arange(X.shape[1]), self.windows_) & relevant
        if not self.support_.any():
            self.support_[information.with_class.argmax()] = True
        while len(candidates := np.flatnonzero(relevant & ~self.support_)):
            gain = self._gain(information, candidates)
            if gain.max() <= self.threshold:
                break
            self.support_[candidates[gain.argmax()]] = True
        return self

    def _gain(self, information: Information, candidates: np.ndarray) -> np.ndarray:
        relevance = information.with_class[candidates]
        return relevance - information.between[candidates][:, self.support_].mean(axis=1) / relevance


def _most_dependent_windows(between: np.ndarray, window: int) -> np.ndarray:
    if not window:
        return np.empty((2, 0), int)
    dependence = sliding_window_view(between, (window, window)).sum(axis=(2, 3))
    first, second = np.triu_indices(len(dependence), window)  # Windows that do not overlap.
    best = dependence[first, second].argmax()
    return np.array([[first[best]], [second[best]]]) + np.arange(window)
