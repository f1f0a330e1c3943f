"""The five papers' methods: the settings of each, and the pipeline of estimators that it trains."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from scipy.special import entr
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from ids_daemon.features.extractor import RECORDS, SENSOR, Feature
from ids_daemon.methods.clusterers import (
    AntColonyCentroids,
    DensityCentroids,
    FuzzyCMeans,
    RankWeights,
    SeededKMeans,
    SwarmCentroids,
    WeightedKMeans,
)
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.encoding import ColumnEncoder, OrdinalColumns
from ids_daemon.methods.experts import AttackThreshold, BipolarNetwork, ClusterExperts
from ids_daemon.methods.export_pipeline import export_model
from ids_daemon.methods.reducers import CappedSampler, CopyRemover, PearsonReducer, ReducedClassifier
from ids_daemon.methods.selectors import BatCfsSelector, FeatureRemovalSelector, WindowDmiSelector
from ids_daemon.methods.trees import C45Classifier, ForestPAClassifier
from ids_daemon.model.clusters import MAX_CLUSTERS
from ids_daemon.model.experts import MAX_HIDDEN_UNITS
from ids_daemon.model.file import Model

Rows = Annotated[int, Meta(ge=100, le=10**9)]
Steps = Annotated[int, Meta(ge=1, le=100_000)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]

_WEIGHTED_DRAWS = 200_000


def _fit_and_export(fit: Callable[[np.ndarray, np.ndarray], Any], dataset: Dataset, seed: int) -> tuple[Any, Model]:
    """`fit` takes rows and labels, and returns the fitted estimator."""
    training = dataset if dataset.weights is None else dataset.take(_drawn_by_weight(dataset, seed))
    # One thread keeps the order of floating-point sums fixed, so the same seed gives the same model. The warning is
    # k-means reporting clusters that stay empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator = fit(training.rows, training.labels.astype(str))  # Objects sort slowly.
    return estimator, export_model(estimator, dataset)


def _unit_range_encoder(dataset: Dataset) -> ColumnEncoder:
    return ColumnEncoder(dataset.features, "frequency", log=True, scaling="min-max")


def _drawn_by_weight(dataset: Dataset, seed: int) -> np.ndarray:
    """The papers' methods take no row weights, so a heavier row is drawn more often. Every class keeps a row."""
    assert dataset.weights is not None
    chances = dataset.weights / dataset.weights.sum(dtype=float)
    drawn = np.random.default_rng(seed).choice(len(dataset), min(len(dataset), _WEIGHTED_DRAWS), p=chances)
    return np.sort(np.concatenate([drawn, np.unique(dataset.labels, return_index=True)[1]]))


class McrfsSvmSettings(Struct, frozen=True):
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


def train_mcrfs_svm(dataset: Dataset, settings: McrfsSvmSettings, seed: int) -> tuple[Any, Model]:
    """Mutual clustered redundancy feature selection with an SVM: drop duplicate records, then duplicate features."""
    classifier = ReducedClassifier(CappedSampler(settings.svm_rows, seed), SVC(C=settings.c))
    if settings.select:
        classifier = make_pipeline(WindowDmiSelector(settings.window, settings.dmi_threshold), classifier)
    if settings.reduce_rows:
        fuzzy = FuzzyCMeans(min(settings.clusters, len(dataset)), random_state=seed)
        clusterer = make_pipeline(FunctionTransformer(record_entropy), fuzzy)
        classifier = ReducedClassifier(PearsonReducer(clusterer, settings.duplicate_share), classifier)
    encoder = _unit_range_encoder(dataset)
    return _fit_and_export(make_pipeline(encoder, classifier).fit, dataset, seed)


Member = Literal["c45", "random-forest", "forest-pa"]
Trees = Annotated[int, Meta(ge=1, le=1000)]


class BiocfsEcSettings(Struct, frozen=True):
    select: bool = True
    bats: Annotated[int, Meta(ge=1, le=10_000)] = 30
    iterations: Steps = 200
    members: Annotated[tuple[Member, ...], Meta(min_length=1)] = ("c45", "random-forest", "forest-pa")
    confidence: Annotated[float, Meta(ge=1e-6, le=0.5)] = 0.25
    forest_trees: Trees = 100
    forest_pa_trees: Trees = 10


def train_biocfs_ec(dataset: Dataset, settings: BiocfsEcSettings, seed: int) -> tuple[Any, Model]:
    """Bat-searched correlation feature selection, then the average of C4.5, a random forest and Forest PA."""
    return _fit_and_export(partial(_fit_biocfs_ec, dataset.features, settings, seed), dataset, seed)


def _fit_biocfs_ec(
    features: list[Feature], settings: BiocfsEcSettings, seed: int, X: np.ndarray, y: np.ndarray
) -> Pipeline:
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


class FeatureRemovalSettings(Struct, frozen=True):
    classifier: Literal["svm", "naive-bayes"] = "svm"
    select: bool = True
    features: Annotated[int, Meta(ge=1, le=10_000)] = 12
    ranking_rows: Rows = 6000
    training_rows: Rows = 30_000
    c: Positive = 100.0


def train_feature_removal(dataset: Dataset, settings: FeatureRemovalSettings, seed: int) -> tuple[Any, Model]:
    """Rank the features by leaving out one at a time, keep the best, and classify by an SVM or naive Bayes."""
    # Many features are constant within a class. Without smoothing, naive Bayes would rule the class out on any of them.
    classifier = SVC(C=settings.c) if settings.classifier == "svm" else GaussianNB(var_smoothing=1e-3)
    steps = [_unit_range_encoder(dataset), classifier]
    if settings.select:
        steps.insert(1, FeatureRemovalSelector(classifier, settings.features, settings.ranking_rows, seed))
    estimator = ReducedClassifier(CappedSampler(settings.training_rows, seed), make_pipeline(*steps))
    return _fit_and_export(estimator.fit, dataset, seed)


class WkmcAnnSettings(Struct, frozen=True):
    clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] = 20
    balance: Share = 1.0
    restarts: Steps = 3
    hidden: Annotated[int, Meta(ge=1, le=MAX_HIDDEN_UNITS)] = 16
    learning_rate: Annotated[float, Meta(gt=0, le=10)] = 0.1
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    epochs: Steps = 20
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5


def train_wkmc_ann(dataset: Dataset, settings: WkmcAnnSettings, seed: int) -> tuple[Any, Model]:
    """Weighted k-means, then a neural network for each cluster. The nearest cluster's network decides."""
    clusterer = WeightedKMeans(settings.clusters, settings.balance, settings.restarts, random_state=seed)
    network = BipolarNetwork(
        settings.hidden, settings.learning_rate, settings.momentum, settings.epochs, random_state=seed
    )
    classifier = make_pipeline(
        _unit_range_encoder(dataset),
        AttackThreshold(ClusterExperts(clusterer, network), settings.threshold),
    )
    return _fit_and_export(ReducedClassifier(CopyRemover(), classifier).fit, dataset, seed)


Fuzziness = Annotated[float, Meta(ge=1.05, le=10)]

_PAPER_CLUSTERS = 5
_SENSOR_CLUSTERS = 40  # With five, normal traffic is the majority in every cluster.


class AcorFcmSettings(Struct, frozen=True):
    clusterer: Literal["acor-fcm", "fcm++", "k-means", "pso-k-means", "ica-k-means", "dbscan"] = "acor-fcm"
    clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] | None = None
    iterations: Steps = 300
    rank_weights: RankWeights = "cdf"
    fuzziness: Annotated[tuple[Fuzziness, ...], Meta(min_length=1)] = (1.25, 1.5, 2.0, 2.5)


def train_acor_fcm(dataset: Dataset, settings: AcorFcmSettings, seed: int) -> tuple[Any, Model]:
    """An ant colony finds the first centres of fuzzy c-means, and each cluster takes the labels of its rows."""
    encoder = _unit_range_encoder(dataset)
    clusters = settings.clusters or (_SENSOR_CLUSTERS if dataset.feature_set in (SENSOR, RECORDS) else _PAPER_CLUSTERS)
    clusterer = _acor_fcm_clusterer(settings, min(clusters, len(dataset)), seed)
    return _fit_and_export(make_pipeline(encoder, ClusterExperts(clusterer)).fit, dataset, seed)


def _acor_fcm_clusterer(settings: AcorFcmSettings, clusters: int, seed: int) -> BaseEstimator:
    search: dict[str, Any] = {"iterations": settings.iterations, "random_state": seed}
    colony = AntColonyCentroids(rank_weights=settings.rank_weights, **search)
    return {
        "acor-fcm": FuzzyCMeans(clusters, settings.fuzziness, colony, random_state=seed),
        "fcm++": FuzzyCMeans(clusters, settings.fuzziness, random_state=seed),
        "k-means": SeededKMeans(clusters, random_state=seed),
        "pso-k-means": SeededKMeans(clusters, SwarmCentroids(optimiser="pso", **search), random_state=seed),
        "ica-k-means": SeededKMeans(clusters, SwarmCentroids(optimiser="ica", **search), random_state=seed),
        "dbscan": DensityCentroids(random_state=seed),
    }[settings.clusterer]
