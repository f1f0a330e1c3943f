import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

from ids_daemon.features.extractor import Feature
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.encoding import ColumnEncoder
from ids_daemon.methods.nearest_cluster import NearestClusterClassifier, budget_threshold
from ids_daemon.model.file import save_model
from ids_daemon.model.scorer import Scorer
from ids_daemon.training.fitting import fit_method, train_model

SMALL = {"clusters": 3, "trees": 12, "leaf_size": 3, "normal_clusters": 16}


@pytest.fixture(scope="module")
def halves():
    rows, codes = make_classification(8000, 8, n_informative=5, n_classes=3, flip_y=0, random_state=0)
    features = [Feature(f"n{place}", "", "") for place in range(8)]
    dataset = Dataset("test", features, rows, np.array(["normal", "flood", "scan"])[codes])
    return dataset.take(np.arange(4000)), dataset.take(np.arange(4000, 8000))


@parametrize_with_checks([NearestClusterClassifier(clusters=2, trees=6), ColumnEncoder()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_model_gives_the_estimators_predictions(halves):
    train, test = halves
    estimator, model = fit_method(train, settings=SMALL)
    verdicts = Scorer(model, test.features).score(test.rows)
    assert (np.array(model.manifest.class_names)[verdicts.label] == estimator.predict(test.rows)).all()
    np.testing.assert_allclose(verdicts.attack_score, 1 - estimator.predict_proba(test.rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize("thresholds", [(0, 0.5, 0.5), (0, 0.9, 0.2), (0, 0.999, 0.999), (0, 0, 0), (0, np.inf, 0.7)])
@pytest.mark.parametrize("novelty", [0, 0.3])
def test_flag_stops_early_without_changing_a_label(halves, thresholds, novelty):
    train, test = halves
    scorer = Scorer(train_model(train, settings=SMALL | {"novelty": novelty}), test.features)
    label, attack_score = scorer.flag(test.rows.astype(np.float32), np.array(thresholds, np.float32))
    scorer.thresholds[:] = thresholds
    verdicts = scorer.score(test.rows)
    assert label.any()
    assert (label == verdicts.label).all()
    assert (attack_score[label > 0] == verdicts.attack_score[label > 0]).all()


@pytest.mark.parametrize("budget", [0.02, 0.1])
def test_false_alarms_on_new_rows_follow_the_budget(halves, budget):
    train, test = halves
    estimator, _ = fit_method(train, settings=SMALL | {"trees": 48, "false_alarms": budget})
    assert budget / 3 < (estimator.predict(test.rows[test.labels == "normal"]) != "normal").mean() < budget * 1.4


def test_holding_out_groups_shows_what_a_new_group_would_cost():
    # Normal groups and attacks alternate along one column, so a group's own rows are all that vouches for it.
    place = np.random.default_rng(0).uniform(0, 12, 3000)
    groups = place.astype(int)
    labels = np.where(groups % 2, "scan", "normal")
    by_row = NearestClusterClassifier(clusters=1, trees=6, novelty=0).fit(place[:, None], labels)
    by_group = NearestClusterClassifier(clusters=1, trees=6, novelty=0).fit(place[:, None], labels, groups=groups)
    assert by_row.held_out_scores_[labels == "normal"].mean() < 0.05
    assert by_group.held_out_scores_[labels == "normal"].mean() > 0.9


def test_novelty_flags_what_lies_far_beyond_the_normal_rows():
    random = np.random.default_rng(0)
    rows = np.concatenate([random.uniform(100, 200, 900), random.uniform(1, 5, 100)])[:, None]
    labels = ["normal"] * 900 + ["scan"] * 100
    for novelty, expected in ((0, ["normal", "normal"]), (0.3, ["normal", "scan"])):
        estimator = NearestClusterClassifier(trees=6, novelty=novelty, normal_clusters=4).fit(rows, labels)
        assert estimator.predict([[150], [1e6]]).tolist() == expected


def test_the_seed_decides_the_file(halves, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        save_model(train_model(halves[0], settings=SMALL, seed=seed), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


@pytest.mark.parametrize(("budget", "threshold"), [(0, 0.9), (0.1, 0.6), (0.2, 0.6), (0.3, 0.2), (1, 0.2)])
def test_the_threshold_spends_no_more_than_the_budget(budget, threshold):
    assert budget_threshold(np.array([0, 0.4, 0.8]), np.array([7.0, 2, 1]), budget) == pytest.approx(threshold)
