"""Scikit-learn transformers that turn a dataset's columns into a model's inputs."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from msgspec.structs import replace
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ids_daemon.features.extractor import Feature
from ids_daemon.model.transform import Input, Transform

MAX_ONE_HOT_CATEGORIES = 100


class ColumnEncoder(TransformerMixin, BaseEstimator):
    """Encode categories, take logs and scale, with the scorer's kernel, so that training sees the same numbers.

    Without `features`, every column is a number. One-hot inputs are not scaled. After `fit`, `inputs_` describes
    each output column; any selection of them can be exported.
    """

    def __init__(
        self,
        features: Sequence[Feature] | None = None,
        categorical: Literal["one-hot", "frequency"] = "one-hot",
        log: bool = False,
        scaling: Literal["standard", "min-max", "none"] = "standard",
    ) -> None:
        self.features = features
        self.categorical = categorical
        self.log = log
        self.scaling = scaling

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = validate_data(self, X, dtype=[np.float32, np.float64])
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64)
        if not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        self.features_ = list(self.features or (Feature(f"x{place}", "", "") for place in range(X.shape[1])))
        self.inputs_: list[Input] = []
        for place, feature in zip(range(X.shape[1]), self.features_, strict=True):
            self.inputs_ += self._inputs(feature, X[:, place : place + 1], weights)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=[np.float32, np.float64], reset=False)
        return Transform(self.inputs_, self.features_)(X).T

    def _inputs(self, feature: Feature, column: np.ndarray, weights: np.ndarray) -> list[Input]:
        if not feature.categories:
            return [self._scaled(Input(feature.name, log=self.log), feature, column, weights)]
        totals = np.bincount(column[:, 0].astype(np.intp), weights / weights.sum(), len(feature.categories))
        shares = {name: float(share) for name, share in sorted(zip(feature.categories, totals, strict=True)) if share}
        if self.categorical == "frequency":
            return [self._scaled(Input(feature.name, shares), feature, column, weights)]
        commonest = sorted(shares, key=lambda name: -shares[name])[:MAX_ONE_HOT_CATEGORIES]
        return [Input(feature.name, {name: 1.0}) for name in sorted(commonest)]

    def _scaled(self, unscaled: Input, feature: Feature, column: np.ndarray, weights: np.ndarray) -> Input:
        if self.scaling == "none":
            return unscaled
        values = Transform([unscaled], [feature])(column)[0].astype(np.float64)
        if self.scaling == "min-max":
            shift, spread = values[weights > 0].min(), np.ptp(values[weights > 0])
        else:
            shift = np.average(values, weights=weights)
            spread = np.sqrt(np.average((values - shift) ** 2, weights=weights))
        scale = 1 / spread if spread > 1e-9 * max(1, abs(shift)) else 1
        return replace(unscaled, shift=float(np.float32(shift)), scale=float(np.float32(scale)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class OrdinalColumns(ColumnEncoder):
    """Numbers each feature's categories from 1, rarest first. A category that training never saw becomes 0."""

    def __init__(self, features: Sequence[Feature] | None = None) -> None:
        super().__init__(features, categorical="frequency", scaling="none")

    def _inputs(self, feature: Feature, column: np.ndarray, weights: np.ndarray) -> list[Input]:
        (plain,) = super()._inputs(feature, column, weights)
        if plain.values is None:
            return [plain]
        ranked = sorted(plain.values, key=plain.values.__getitem__)
        return [Input(feature.name, {name: float(rank) for rank, name in enumerate(ranked, 1)})]
