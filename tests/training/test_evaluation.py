import numpy as np
import pytest
from sklearn.metrics import f1_score

from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.evaluation import classification_metrics
from ids_daemon.training.unseen_attacks import leave_kinds_out


def test_figures_of_a_worked_example():
    truth = np.array(["normal"] * 4 + ["dos"] * 3 + ["r2l"] * 3)
    predicted = np.array(["normal"] * 3 + ["dos"] * 3 + ["r2l", "r2l", "normal", "normal"])
    metrics = classification_metrics(truth, predicted, kdd_cost=True)
    assert metrics["classes"] == ["normal", "dos", "r2l"]
    assert metrics["confusion"] == [[3, 1, 0], [0, 2, 1], [2, 0, 1]]
    assert (metrics["accuracy"], metrics["binary_accuracy"], metrics["false_alarm_rate"]) == (0.6, 0.7, 0.25)
    assert metrics["cost"] == (2 + 2 + 4 + 4) / 10
    assert metrics["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_each_attack_type_is_unseen_once_and_whole():
    kinds = np.repeat(["normal", *"abcdef"], 30)
    dataset = Dataset("kdd", [], np.zeros((210, 0)), np.where(kinds == "normal", "normal", "dos"), kinds)
    folds = list(leave_kinds_out(dataset, 0))
    assert (sum(unseen for unseen, _ in folds) == (kinds != "normal")).all()
    assert all(not set(kinds[unseen]) & set(kinds[~unseen]) for unseen, _ in folds)
