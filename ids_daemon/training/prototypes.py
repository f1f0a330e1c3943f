"""Clusters that stand for a weighted table, and the novelty part that is made of them."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from ids_daemon.model.clusters import MAX_CLUSTERS, Clusters
from ids_daemon.model.novelty import Novelty
from ids_daemon.training.sampling import inclusion_chances

_ROWS_FOR_CENTROIDS = 50_000
_CLUSTERS_PER_ATTACK_CLASS = 24
_NORMAL_ROWS_WITHIN_RADIUS = 0.99


def find_clusters(points: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator) -> Clusters:
    """Weighted k-means on a sample of the rows."""
    chances = inclusion_chances(weights, _ROWS_FOR_CENTROIDS)
    drawn = random.random(len(points)) < chances
    search = KMeans(min(count, drawn.sum()), n_init=1, max_iter=50, random_state=random.integers(2**31))
    # On one thread the sums have one order, so a seed gives one model.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        search.fit(points[drawn], sample_weight=(weights / chances)[drawn])
    return _evenly_weighted(search.cluster_centers_)


def fit_novelty(
    points: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    normal_label: int,
    normal_clusters: int,
    weight: float,
    random: np.random.Generator,
) -> Novelty:
    normal = labels == normal_label
    clusters = find_clusters(points[normal], weights[normal], normal_clusters, random)
    squares = clusters.nearest(np.ascontiguousarray(points[normal].T))[1]
    edge = np.quantile(squares, _NORMAL_ROWS_WITHIN_RADIUS, weights=weights[normal], method="inverted_cdf")
    attack_labels = np.unique(labels[~normal])
    each = min(_CLUSTERS_PER_ATTACK_CLASS, MAX_CLUSTERS // len(attack_labels))
    found = [find_clusters(points[labels == code], weights[labels == code], each, random) for code in attack_labels]
    attacks = _evenly_weighted(np.vstack([one.centroids for one in found]))
    owners = np.repeat(attack_labels, [len(one.centroids) for one in found]).astype(np.int16)
    return Novelty(clusters, max(float(edge) ** 0.5, 0.1), weight, attacks, owners)


def _evenly_weighted(centroids: np.ndarray) -> Clusters:
    return Clusters(centroids.astype(np.float32), np.ones(centroids.shape[1], np.float32))
