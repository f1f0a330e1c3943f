import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from ids_daemon.errors import UserError
from ids_daemon.methods.clusterers import (
    AntColonyCentroids,
    DensityCentroids,
    FuzzyCMeans,
    SeededKMeans,
    SwarmCentroids,
    WeightedKMeans,
    rank_chances,
)

X, BLOBS = make_blobs(300, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)


@pytest.mark.parametrize(
    "search",
    [
        AntColonyCentroids(3, iterations=100, random_state=0),
        AntColonyCentroids(3, iterations=100, rank_weights="pdf", random_state=0),
        SwarmCentroids(3, "pso", iterations=60, random_state=0),
        SwarmCentroids(3, "ica", iterations=60, random_state=0),
    ],
)
def test_a_search_nears_the_k_means_optimum(search):
    search.fit(X)
    cost = cdist(X, search.cluster_centers_, "sqeuclidean").min(axis=1).mean()
    assert search.curve_[-1] == pytest.approx(cost)
    assert cost < 1.1 * KMeans(3, random_state=0).fit(X).inertia_ / len(X) < search.curve_[0]


def test_cdf_weights_favour_the_best_less_than_the_original_ones():
    smooth, steep = (rank_chances(20, 0.1, shape) for shape in ("cdf", "pdf"))
    assert (np.diff(smooth) < 0).all()
    assert smooth[5] / smooth[0] > 0.95
    assert steep[5] / steep[0] < 0.05


def test_fuzzy_centres_are_a_fixed_point_of_bezdeks_update():
    centres = FuzzyCMeans(3, random_state=0).fit(X).cluster_centers_
    nearness = 1 / cdist(X, centres, "sqeuclidean")
    weights = (nearness / nearness.sum(axis=1, keepdims=True)) ** 2
    assert centres == pytest.approx(weights.T @ X / weights.sum(axis=0)[:, None], abs=1e-3)


def test_davies_bouldin_chooses_the_fuzziness():
    uniform = np.random.default_rng(0).random((300, 6))
    fuzzy = FuzzyCMeans(4, fuzziness=(6.0, 1.2, 4.0), random_state=0).fit(uniform)
    assert fuzzy.fuzziness_ == 1.2
    assert fuzzy.davies_bouldin_[1] < min(fuzzy.davies_bouldin_[[0, 2]])


@pytest.mark.parametrize("refiner", [FuzzyCMeans, SeededKMeans])
def test_the_start_gives_the_first_centres(refiner):
    refined = refiner(3, start=AntColonyCentroids(iterations=30, random_state=0), random_state=0).fit(X)
    assert cdist(refined.cluster_centers_, refined.start_.cluster_centers_).argmin(axis=1).tolist() == [0, 1, 2]


def test_weights_give_a_rare_class_a_centroid():
    points = np.concatenate([np.linspace(0, 10, 2000), [14, 14.1]])[:, None]
    weighted, plain = (
        WeightedKMeans(2, balance, max_rows=500, random_state=0).fit(points, points[:, 0] > 12) for balance in (1, 0)
    )
    assert weighted.cluster_centers_.max() > 13
    assert plain.cluster_centers_.max() < 8


def test_dbscan_finds_the_number_of_clusters():
    assert adjusted_rand_score(BLOBS, DensityCentroids(random_state=0).fit_predict(X)) == 1


def test_the_baselines_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "mealpy", None)
    with pytest.raises(UserError, match="baselines"):
        SwarmCentroids(3).fit(X)
