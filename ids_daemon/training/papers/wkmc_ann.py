"""Weighted k-means, then a neural network for each cluster. The nearest cluster's network decides."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from sklearn.pipeline import make_pipeline

from ids_daemon.model.clusters import MAX_CLUSTERS
from ids_daemon.model.experts import MAX_HIDDEN_UNITS
from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.encoding import ColumnEncoder
from ids_daemon.training.papers.clusterers.weighted_kmeans import WeightedKMeans
from ids_daemon.training.papers.experts.clustered import ClusterExperts
from ids_daemon.training.papers.experts.network import BipolarNetwork
from ids_daemon.training.papers.experts.threshold import AttackThreshold
from ids_daemon.training.papers.fitting import Share, Steps, fit_and_export
from ids_daemon.training.papers.reducers.distinct import CopyRemover
from ids_daemon.training.papers.reducers.reduced import ReducedClassifier


class Settings(Struct, frozen=True):
    clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] = 20
    balance: Share = 1.0
    restarts: Steps = 3
    hidden: Annotated[int, Meta(ge=1, le=MAX_HIDDEN_UNITS)] = 16
    learning_rate: Annotated[float, Meta(gt=0, le=10)] = 0.1
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    epochs: Steps = 20
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[Any, Model]:
    clusterer = WeightedKMeans(settings.clusters, settings.balance, settings.restarts, random_state=seed)
    network = BipolarNetwork(
        settings.hidden, settings.learning_rate, settings.momentum, settings.epochs, random_state=seed
    )
    classifier = make_pipeline(
        ColumnEncoder(dataset.features, "frequency", log=True, scaling="min-max"),
        AttackThreshold(ClusterExperts(clusterer, network), settings.threshold),
    )
    return fit_and_export(ReducedClassifier(CopyRemover(), classifier).fit, dataset, seed)
