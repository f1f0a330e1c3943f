"""Mutual clustered redundancy feature selection with an SVM: drop duplicate records, then duplicate features."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from scipy.special import entr
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.encoding import ColumnEncoder
from ids_daemon.training.papers.clusterers.fuzzy import FuzzyCMeans
from ids_daemon.training.papers.fitting import Positive, Rows, Share, fit_and_export
from ids_daemon.training.papers.reducers.pearson import PearsonReducer
from ids_daemon.training.papers.reducers.reduced import ReducedClassifier
from ids_daemon.training.papers.reducers.sample import CappedSampler
from ids_daemon.training.papers.selectors.window_dmi import WindowDmiSelector


class Settings(Struct, frozen=True):
    reduce_rows: bool = True
    clusters: Annotated[int, Meta(ge=1, le=100)] = 5
    duplicate_share: Share = 0.0
    select: bool = True
    window: Annotated[int, Meta(ge=1, le=1000)] = 5
    dmi_threshold: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0.0
    svm_rows: Rows = 40_000
    c: Positive = 100.0


def record_entropy(X: np.ndarray) -> np.ndarray:
    """A column of each row's entropy, where a feature's probability is its share of the row's sum."""
    sizes = np.abs(X)
    return entr(sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-30)).sum(axis=1, keepdims=True)


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[Any, Model]:
    classifier = ReducedClassifier(CappedSampler(settings.svm_rows, seed), SVC(C=settings.c))
    if settings.select:
        classifier = make_pipeline(WindowDmiSelector(settings.window, settings.dmi_threshold), classifier)
    if settings.reduce_rows:
        fuzzy = FuzzyCMeans(min(settings.clusters, len(dataset)), random_state=seed)
        clusterer = make_pipeline(FunctionTransformer(record_entropy), fuzzy)
        classifier = ReducedClassifier(PearsonReducer(clusterer, settings.duplicate_share), classifier)
    encoder = ColumnEncoder(dataset.features, "frequency", log=True, scaling="min-max")
    return fit_and_export(make_pipeline(encoder, classifier).fit, dataset, seed)
