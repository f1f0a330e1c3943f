"""Inputs for trees: numbers as they are, and one number for each category."""

from collections.abc import Sequence

import numpy as np

from ids_daemon.features.definition import Feature
from ids_daemon.model.transform import Input
from ids_daemon.training.encoding import ColumnEncoder


class OrdinalColumns(ColumnEncoder):
    """Numbers each feature's categories from 1, rarest first. One that training lacks is 0."""

    def __init__(self, features: Sequence[Feature] | None = None) -> None:
        super().__init__(features, categorical="frequency", scaling="none")

    def _inputs(self, feature: Feature, column: np.ndarray, weights: np.ndarray) -> list[Input]:
        (plain,) = super()._inputs(feature, column, weights)
        if plain.values is None:
            return [plain]
        ranked = sorted(plain.values, key=plain.values.__getitem__)
        return [Input(feature.name, {name: float(rank) for rank, name in enumerate(ranked, 1)})]
