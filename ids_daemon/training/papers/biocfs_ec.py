"""Bat-searched correlation feature selection, then the average of C4.5, a random forest and Forest PA."""

from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from ids_daemon.features.definition import Feature
from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.papers.fitting import Steps, fit_and_export
from ids_daemon.training.papers.ordinal import OrdinalColumns
from ids_daemon.training.papers.selectors.bat_cfs import BatCfsSelector
from ids_daemon.training.papers.trees.c45 import C45Classifier
from ids_daemon.training.papers.trees.forest_pa import ForestPAClassifier

Member = Literal["c45", "random-forest", "forest-pa"]
Trees = Annotated[int, Meta(ge=1, le=1000)]


class Settings(Struct, frozen=True):
    select: bool = True
    bats: Annotated[int, Meta(ge=1, le=10_000)] = 30
    iterations: Steps = 200
    members: Annotated[tuple[Member, ...], Meta(min_length=1)] = ("c45", "random-forest", "forest-pa")
    confidence: Annotated[float, Meta(ge=1e-6, le=0.5)] = 0.25
    forest_trees: Trees = 100
    forest_pa_trees: Trees = 10


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[Any, Model]:
    return fit_and_export(partial(_fit, dataset.features, settings, seed), dataset, seed)


def _fit(features: list[Feature], settings: Settings, seed: int, X: np.ndarray, y: np.ndarray) -> Pipeline:
    # Step by step, because C4.5 must be told which of the chosen columns hold categories.
    nominal = np.array([bool(feature.categories) for feature in features])
    steps: list[Any] = [OrdinalColumns(features)]
    X = steps[-1].fit_transform(X)
    if settings.select:
        steps.append(BatCfsSelector(np.flatnonzero(nominal).tolist(), settings.bats, settings.iterations, seed))
        X = steps[-1].fit_transform(X, y)
        nominal = nominal[steps[-1].support_]
    members = {
        "c45": C45Classifier(np.flatnonzero(nominal).tolist(), settings.confidence),
        "random-forest": RandomForestClassifier(settings.forest_trees, criterion="entropy", random_state=seed),
        "forest-pa": ForestPAClassifier(settings.forest_pa_trees, random_state=seed),
    }
    ensemble = VotingClassifier([member for member in members.items() if member[0] in settings.members], voting="soft")
    return make_pipeline(*steps, ensemble.fit(X, y))
