import numpy as np
import pytest

from ids_daemon.methods.trees import C45Classifier, ForestPAClassifier, flatten

# Quinlan's weather table: outlook (sunny, overcast, rain), temperature, humidity, windy, play.
WEATHER = np.array(
    [
        [0, 85, 85, 0, 0], [0, 80, 90, 1, 0], [1, 83, 86, 0, 1], [2, 70, 96, 0, 1], [2, 68, 80, 0, 1],
        [2, 65, 70, 1, 0], [1, 64, 65, 1, 1], [0, 72, 95, 0, 0], [0, 69, 70, 0, 1], [2, 75, 80, 0, 1],
        [0, 75, 70, 1, 1], [1, 72, 90, 1, 1], [1, 81, 75, 0, 1], [2, 71, 91, 1, 0],
    ]
)  # fmt: skip


def size(tree):
    return sum(1 for _ in tree.walk())


def test_c45_grows_quinlans_weather_tree():
    tree = C45Classifier(nominal=[0, 3]).fit(WEATHER[:, :4], WEATHER[:, 4]).tree_
    sunny, overcast, rain = tree.children
    assert (tree.feature, sunny.feature, sunny.threshold, rain.feature) == (0, 2, 75, 3)
    assert not overcast.children
    assert size(tree) == 8


def test_gain_ratio_passes_over_a_column_of_many_categories():
    labels = np.repeat([0, 1], 40)
    pairs, nearly_the_label = np.arange(80) // 2, np.where(np.arange(80) % 40 == 0, 1 - labels, labels)
    X = np.column_stack([pairs, nearly_the_label, np.arange(80) % 2])
    assert C45Classifier(nominal=[0, 1, 2]).fit(X, labels).tree_.feature == 1


def test_pruning_removes_branches_that_fit_noise():
    random = np.random.default_rng(0)
    X = random.integers(3, size=(1500, 7))
    labels = (X[:, 0] == 0) ^ (random.random(len(X)) < 0.1)
    pruned, whole = (C45Classifier(range(7), confidence).fit(X, labels) for confidence in (0.25, None))
    assert size(pruned.tree_) == 4
    assert size(whole.tree_) > 30


def test_an_unknown_category_gets_the_shares_of_its_node():
    tree = C45Classifier(nominal=[0, 3]).fit(WEATHER[:, :4], WEATHER[:, 4])
    assert tree.predict_proba([[7, 70, 70, 0]])[0] == pytest.approx([5 / 14, 9 / 14])


@pytest.mark.parametrize("outlook", [-1, 0, 0.5, 1, 2, 3])
def test_the_flat_tree_agrees_on_known_and_unknown_categories(outlook):
    tree = C45Classifier(nominal=[0, 3]).fit(WEATHER[:, :4], WEATHER[:, 4])
    flat = flatten(tree.tree_)
    for row in np.column_stack([np.full(len(WEATHER), outlook), WEATHER[:, 1:4]]):
        node = 0
        while flat.left[node] >= 0:
            node = (flat.left if row[flat.feature[node]] <= flat.threshold[node] else flat.right)[node]
        assert flat.value[node] / flat.value[node].sum() == pytest.approx(tree.predict_proba([row])[0])


def test_forest_pa_penalises_the_last_root_and_then_forgives_it():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=300)
    X = labels[:, None] + random.random((300, 2)) / 2  # Either column alone separates the classes.
    forest = ForestPAClassifier(n_estimators=6, random_state=0).fit(X, labels)
    assert [tree.feature for tree in forest.trees_] == [0, 1, 0, 1, 0, 1]
    for tree, weights in zip(forest.trees_, forest.feature_weights_[1:], strict=False):
        assert weights[tree.feature] <= np.exp(-1)
        assert weights[1 - tree.feature] == pytest.approx(1)
