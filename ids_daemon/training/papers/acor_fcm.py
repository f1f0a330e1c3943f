"""An ant colony finds the first centres of fuzzy c-means, and each cluster takes the labels of its rows."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from ids_daemon.model.clusters import MAX_CLUSTERS
from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.encoding import ColumnEncoder
from ids_daemon.training.papers.clusterers.ant_colony import AntColonyCentroids, RankWeights
from ids_daemon.training.papers.clusterers.density import DensityCentroids
from ids_daemon.training.papers.clusterers.fuzzy import FuzzyCMeans
from ids_daemon.training.papers.clusterers.seeded_kmeans import SeededKMeans
from ids_daemon.training.papers.clusterers.swarms import SwarmCentroids
from ids_daemon.training.papers.experts.clustered import ClusterExperts
from ids_daemon.training.papers.fitting import Steps, fit_and_export

Fuzziness = Annotated[float, Meta(ge=1.05, le=10)]

_PAPER_CLUSTERS = 5
_SENSOR_CLUSTERS = 40  # Normal traffic is so varied that it has the majority in each of five.


class Settings(Struct, frozen=True):
    clusterer: Literal["acor-fcm", "fcm++", "k-means", "pso-k-means", "ica-k-means", "dbscan"] = "acor-fcm"
    clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] | None = None
    iterations: Steps = 300
    rank_weights: RankWeights = "cdf"
    fuzziness: Annotated[tuple[Fuzziness, ...], Meta(min_length=1)] = (1.25, 1.5, 2.0, 2.5)


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[Any, Model]:
    encoder = ColumnEncoder(dataset.features, "frequency", log=True, scaling="min-max")
    clusters = settings.clusters or (_SENSOR_CLUSTERS if dataset.feature_set == "sensor" else _PAPER_CLUSTERS)
    clusterer = _clusterer(settings, min(clusters, len(dataset)), seed)
    return fit_and_export(make_pipeline(encoder, ClusterExperts(clusterer)).fit, dataset, seed)


def _clusterer(settings: Settings, clusters: int, seed: int) -> BaseEstimator:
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
