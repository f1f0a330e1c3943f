"""Compiled scoring gives what the fitted estimators give, for every kind of expert, through the file."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from ids_daemon.features.extractor import Feature
from ids_daemon.methods import export
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.encoding import ColumnEncoder
from ids_daemon.model.file import load_model, save_model
from ids_daemon.model.scorer import Scorer

ESTIMATORS = [
    DecisionTreeClassifier(random_state=0),
    RandomForestClassifier(12, random_state=0),
    MLPClassifier(6, activation="tanh", max_iter=20, random_state=0),
    SVC(),
    SVC(kernel="linear"),
    LinearSVC(),
    GaussianNB(),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def encoded(classes):
    numbers, codes = make_classification(2500, 6, n_informative=4, n_classes=classes, flip_y=0.1, random_state=1)
    features = [Feature(f"n{place}", "", "") for place in range(6)] + [Feature("service", "", "", ("a", "b", "c"))]
    rows = np.column_stack([numbers * 100, np.arange(len(codes)) % 3])
    dataset = Dataset("test", features, rows, np.array(["normal", "dos", "probe", "r2l"])[codes])
    encoder = ColumnEncoder(features, log=True).fit(rows)
    return dataset, encoder.inputs_, encoder.transform(rows)


def scored(model, dataset, tmp_path):
    save_model(model, tmp_path / "m.model")
    verdicts = Scorer(load_model(tmp_path / "m.model"), dataset.features).score(dataset.rows)
    return verdicts, np.array(model.manifest.class_names)[verdicts.label]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_exported_expert_agrees_with_its_estimator(estimator, classes, tmp_path):
    dataset, inputs, points = encoded(classes)
    estimator.fit(points[:900], dataset.labels[:900])
    model = export.assemble(dataset, inputs, [export.expert_from_sklearn(estimator)])
    verdicts, names = scored(model, dataset, tmp_path)
    assert (names == estimator.predict(points)).all()
    if hasattr(estimator, "predict_proba"):
        order = np.argsort(model.manifest.class_names)
        np.testing.assert_allclose(verdicts.probabilities[:, order], estimator.predict_proba(points), atol=1e-5)


def test_each_cluster_asks_its_own_kind_of_expert(tmp_path):
    dataset, inputs, points = encoded(4)
    clusters = KMeans(3, random_state=0).fit(points)
    bayes, forest = GaussianNB().fit(points, dataset.labels), ESTIMATORS[1].fit(points, dataset.labels)
    experts = [export.expert_from_sklearn(bayes), export.label_expert("r2l"), export.expert_from_sklearn(forest)]
    verdicts, names = scored(export.assemble(dataset, inputs, experts, clusters.cluster_centers_), dataset, tmp_path)
    assert (verdicts.cluster == clusters.labels_).all()
    np.testing.assert_allclose(verdicts.distance, clusters.transform(points).min(axis=1), rtol=1e-4)
    assert (names == np.choose(clusters.labels_, [bayes.predict(points), "r2l", forest.predict(points)])).all()


def test_tree_weights_set_the_average(tmp_path):
    dataset, inputs, points = encoded(2)
    trees = [DecisionTreeClassifier(max_depth=depth, random_state=0).fit(points, dataset.labels) for depth in (1, 7)]
    expert = export.trees_expert([export.tree_from_sklearn(tree) for tree in trees], trees[0].classes_, [1, 3])
    verdicts, _ = scored(export.assemble(dataset, inputs, [expert]), dataset, tmp_path)
    expected = 0.25 * trees[0].predict_proba(points)[:, 0] + 0.75 * trees[1].predict_proba(points)[:, 0]
    np.testing.assert_allclose(verdicts.attack_score, expected, atol=1e-6)


def test_bipolar_network_with_one_output(tmp_path):
    dataset, inputs, points = encoded(2)
    random = np.random.default_rng(0)
    hidden, output = (random.normal(size=(9, 4)), random.normal(size=4)), (random.normal(size=(4, 1)), np.ones(1))
    expert = export.network_expert(hidden, output, ["normal", "dos"], "bipolar")
    verdicts, _ = scored(export.assemble(dataset, inputs, [expert], threshold=0.5), dataset, tmp_path)
    units = 2 / (1 + np.exp(-(points @ hidden[0] + hidden[1]))) - 1
    np.testing.assert_allclose(verdicts.attack_score, 1 / (1 + np.exp(-(units @ output[0] + 1)))[:, 0], atol=1e-6)
