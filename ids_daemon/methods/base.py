"""What the estimators of this package share: scikit-learn's input checks, and the attack threshold."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

Seed = int | np.random.RandomState | None
FLOATS = (np.float64, np.float32)


def column_mask(columns: Sequence[int], X: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(X.shape[1]), columns)


def apply_threshold(probabilities: np.ndarray, normal: int, threshold: float) -> None:
    """Overwrite the `normal` column, so that argmax picks an attack exactly where the attacks reach `threshold`.

    The comparison is in float32, as the scorer's is.
    """
    flagged = (1 - probabilities[:, normal]).astype(np.float32) >= np.float32(threshold)
    probabilities[:, normal] = np.where(flagged, -1, 2)


class Supervised(BaseEstimator):
    """An estimator that learns from class labels."""

    def _training_data(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The checked rows, and each label's place in `classes_`."""
        X, y = validate_data(self, X, y, dtype=FLOATS)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return X, labels

    def _scored_data(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=FLOATS, reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class Classifier(ClassifierMixin, Supervised):
    """A classifier that predicts its most probable class."""

    @abstractmethod
    def predict_proba(self, X: np.ndarray) -> np.ndarray: ...

    def predict(self, X: np.ndarray) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class Selector(SelectorMixin, Supervised):
    """A feature selector whose `fit` sets the mask `support_`."""

    support_: np.ndarray

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_
