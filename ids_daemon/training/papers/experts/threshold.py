"""Deciding between normal and attack by a threshold."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from ids_daemon.model.classes import NORMAL
from ids_daemon.training.papers.base import Classifier


class AttackThreshold(Classifier):
    """Predicts the likeliest attack when the attacks together reach `threshold`, and otherwise `normal_label`."""

    def __init__(self, estimator: BaseEstimator, threshold: float = 0.5, normal_label: Any = NORMAL) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.normal_label = normal_label

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        self.estimator_ = clone(self.estimator).fit(X, self.classes_[labels])
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict_proba(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        shares = self.predict_proba(X)
        if self.normal_label in (classes := self.classes_.tolist()):
            normal = classes.index(self.normal_label)
            flagged = (1 - shares[:, normal]).astype(np.float32) >= np.float32(self.threshold)
            shares[:, normal] = np.where(flagged, -1, 2)
        return self.classes_[shares.argmax(axis=1)]
