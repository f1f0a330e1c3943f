"""Training a classifier on the rows that reducers keep. A scikit-learn pipeline cannot drop rows."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.metaestimators import available_if

from ids_daemon.training.papers.base import Classifier


class ReducedClassifier(Classifier):
    """Fits `estimator` on the rows that `reducer` puts in its `kept_`. Scoring drops no row."""

    def __init__(self, reducer: BaseEstimator, estimator: BaseEstimator) -> None:
        self.reducer = reducer
        self.estimator = estimator

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        y = self.classes_[labels]
        self.reducer_ = clone(self.reducer).fit(X, y)
        self.estimator_ = clone(self.estimator).fit(X[self.reducer_.kept_], y[self.reducer_.kept_])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        X = self._scored_data(X)
        return self.estimator_.predict_proba(X)
