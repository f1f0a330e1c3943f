import numpy as np
import pytest

from ids_daemon.features.extractor import Feature
from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.fitting import train_model


@pytest.fixture(scope="session")
def dataset():
    random = np.random.default_rng(0)
    features = [Feature("bytes", "", ""), Feature("service", "", "", ("http", "smtp")), Feature("count", "", "")]
    rows = np.column_stack([random.exponential(500, 400), random.integers(2, size=400), random.integers(99, size=400)])
    labels = np.where(rows[:, 2] > 70, "scan", np.where((rows[:, 1] == 1) & (rows[:, 0] > 400), "flood", "normal"))
    return Dataset("kdd", features, rows, labels)


@pytest.fixture(scope="session")
def model(dataset):
    return train_model(dataset, settings={"clusters": 2, "trees": 3, "normal_clusters": 4}, name="small")
