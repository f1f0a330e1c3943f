from itertools import product

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score
from sklearn.naive_bayes import GaussianNB

from ids_daemon.methods.selectors import (
    BatCfsSelector,
    FeatureRemovalSelector,
    WindowDmiSelector,
    description_length_cuts,
    mutual_information,
)


def noisy_copies(labels, noise, random):
    return np.column_stack([labels ^ (random.random(len(labels)) < share) for share in noise])


def test_mutual_information_is_scikit_learns():
    random = np.random.default_rng(0)
    X, labels = random.integers(4, size=(200, 3)), random.integers(3, size=200)
    found = mutual_information(X, labels, np.ones(3, bool))
    assert found.between[0, 2] == pytest.approx(mutual_info_score(X[:, 0], X[:, 2]) / np.log(2))
    assert found.with_class[1] == pytest.approx(mutual_info_score(X[:, 1], labels) / np.log(2))


def test_cuts_fall_where_the_class_changes_and_not_in_noise():
    assert description_length_cuts(np.array([[20, 0], [19, 1], [0, 20], [1, 19], [20, 0]])) == [2, 4]
    assert description_length_cuts(np.array([[11, 9], [9, 11], [12, 8], [10, 10]])) == []


def test_cfs_merit_is_halls_formula():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=500)
    X = noisy_copies(labels, [0.1, 0.2], random)
    first, second, between = (
        normalized_mutual_info_score(*pair) for pair in [(X[:, 0], labels), (X[:, 1], labels), X.T]
    )
    merit = BatCfsSelector(nominal=[0, 1], iterations=1).fit(X, labels).merit(np.array([True, True]))
    assert merit == pytest.approx((first + second) / np.sqrt(2 + 2 * between))


def test_the_bats_find_the_best_of_all_subsets():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=2000)
    selector = BatCfsSelector(random_state=0).fit(noisy_copies(labels, np.linspace(0.1, 0.5, 14), random), labels)
    subsets = np.array(list(product([False, True], repeat=14)))
    assert selector.support_.tolist() == subsets[selector.merit(subsets).argmax()].tolist()
    assert selector.curve_ == sorted(selector.curve_)
    assert selector.curve_[-1] > selector.curve_[0]


def test_dmi_starts_from_the_dependent_windows_and_regains_what_is_new():
    random = np.random.default_rng(0)
    high, low = random.integers(2, size=(2, 2000))
    noise = random.random(2000)
    X = np.column_stack([high, high, noise, low, noise[::-1], high, high, noisy_copies(high, [0.1], random)])
    selector = WindowDmiSelector(window=2).fit(X, 2 * high + low)
    assert selector.windows_.tolist() == [[0, 1], [5, 6]]
    assert selector.get_support(indices=True).tolist() == [0, 1, 3, 5, 6]


def test_feature_removal_keeps_what_is_missed_over_what_has_a_twin():
    random = np.random.default_rng(0)
    high, low = random.integers(2, size=(2, 600))
    X = np.column_stack([random.random(600), high, high, low]) + random.normal(0, 0.05, (600, 4))
    selector = FeatureRemovalSelector(GaussianNB(), n_features=3, random_state=0).fit(X, 2 * high + low)
    assert selector.accuracy_without_[:3].tolist() == [1, 1, 1]
    assert selector.ranking_[0] == 3
    assert selector.get_support(indices=True).tolist() == [1, 2, 3]
