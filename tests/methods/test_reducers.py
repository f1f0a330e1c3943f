import tracemalloc

import numpy as np
from sklearn.cluster import KMeans

from ids_daemon.methods.reducers import CappedSampler, CopyRemover, PearsonReducer, times_listed


def literal_times_listed(X):
    correlations = np.corrcoef(X)
    listed = correlations > correlations.mean()
    np.fill_diagonal(listed, False)
    return listed.sum(axis=0)


def test_the_tiled_count_equals_the_papers_matrix():
    random = np.random.default_rng(0)
    X, copies = random.random((1200, 9)) ** 3 + np.arange(9) / 9, random.integers(1, 4, 1200)
    literal = literal_times_listed(X.repeat(copies, axis=0))
    assert times_listed(X, copies, 10**9).repeat(copies).tolist() == literal.tolist()


def test_the_matrix_is_never_held():
    X = np.random.default_rng(0).random((6000, 9))
    times_listed(X[:10], np.ones(10), 100)  # Compiling takes memory too.
    tracemalloc.start()
    times_listed(X, np.ones(len(X)), 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2 / 4


def test_a_sample_of_listing_rows_ranks_almost_alike():
    X = np.random.default_rng(0).random((3000, 9)) + np.arange(9) / 9
    exact, estimated = (times_listed(X, np.ones(len(X)), pairs) for pairs in (3000**2, 3000 * 500))
    assert np.corrcoef(exact, estimated)[0, 1] > 0.99


def test_the_most_listed_rows_go_but_one_of_each_class_stays():
    random = np.random.default_rng(0)
    X, labels = random.random((400, 9)) + np.arange(9) / 9, random.integers(2, size=400)
    listed = literal_times_listed(X)
    kept = PearsonReducer(KMeans(1), share=0.25).fit(X, labels).kept_
    common = listed >= np.sort(listed)[300]
    assert set(np.flatnonzero(~common)) < set(kept)
    assert sorted(labels[kept[common[kept]]]) == [0, 1]


def test_a_copy_with_another_label_is_no_copy():
    assert CopyRemover().fit([[1, 2], [1, 2], [3, 4], [1, 2]], ["a", "a", "a", "b"]).kept_.tolist() == [0, 2, 3]


def test_the_sample_keeps_small_classes_whole():
    labels = np.repeat([0, 1, 2], [1000, 10, 500])
    kept = CappedSampler(210, random_state=0).fit(np.zeros((len(labels), 1)), labels).kept_
    assert np.bincount(labels[kept]).tolist() == [100, 10, 100]
