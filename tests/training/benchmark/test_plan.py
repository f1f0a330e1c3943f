import sys

import numpy as np
import pytest

from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Feature
from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.benchmark.plan import Request, paper_splits, plan_jobs, settings_by_method
from ids_daemon.training.tables.reader import read_dataset


def table(feature_set="kdd", **rows_by_class):
    labels = np.repeat(list(rows_by_class), list(rows_by_class.values()))
    return Dataset(feature_set, [Feature("x", "", "")], np.zeros((len(labels), 1), np.float32), labels)


DATA = table(normal=1000, dos=500, r2l=20, u2r=3)


def test_the_two_draws_overlap_and_the_halves_do_not():
    draws, halves = paper_splits("biocfs-ec", DATA, [], 0)
    assert draws.training_rows.mean() == pytest.approx(72_900 / 125_973, abs=0.01)
    assert draws.training_rows[draws.test_rows].mean() == pytest.approx(72_900 / 125_973, abs=0.04)
    assert (halves.training_rows ^ halves.test_rows).all()


def test_each_attack_has_ten_stratified_folds_with_the_normal_rows():
    splits = paper_splits("feature-removal", DATA, [], 0)
    assert len(splits) == 20
    folds = [split for split in splits if "r2l" in split.name]
    assert sum(fold.test_rows for fold in folds).tolist() == np.isin(DATA.labels, ["normal", "r2l"]).tolist()
    for fold in folds:
        assert DATA.take(fold.test_rows).rows_by_class == {"normal": 100, "r2l": 2}
        assert not (fold.training_rows & fold.test_rows).any()


def test_the_ddos_experiment_takes_24_columns_and_two_classes(shared):
    data = read_dataset([shared / "data/tables/cicids2017/cicids2017_sample.csv.gz"])
    (split,) = paper_splits("acor-fcm", data, [], 0)
    assert len(data.with_columns(split.columns).features) == 24
    assert set(data.labels[split.training_rows | split.test_rows]) == {"normal", "ddos"}


def test_protocols_that_train_on_everything_share_a_training():
    (job,) = plan_jobs(Request({"mcrfs-svm": {}}), DATA, [table(normal=40, dos=40)])
    paper, official = job.splits
    assert (paper.test_rows.sum(), official.test_rows) == (60, None)


def test_rivals_that_repeat_the_method_or_lack_their_columns_are_left_out():
    jobs = plan_jobs(Request({"wkmc-ann": {}, "biocfs-ec": {}}, compare=True), DATA, [])
    names = {job.variant.name for job in jobs}
    assert {"20 clusters, plain", "c45 alone"} <= names
    assert not names & {"20 clusters, weighted", "the paper's 10 features"}


@pytest.mark.parametrize(
    ("method", "data", "tests", "message"),
    [
        ("feature-removal", table(normal=50, dos=3), [], "10 rows"),
        ("wkmc-ann", table(normal=1, dos=1), [], "too few rows"),
        ("wkmc-ann", DATA, [table("cic", normal=5)], "one kind"),
    ],
)
def test_data_that_cannot_be_split_is_refused(method, data, tests, message):
    with pytest.raises(UserError, match=message):
        plan_jobs(Request({method: {}}), data, tests)


def test_a_setting_goes_to_its_method():
    assert settings_by_method(["wkmc-ann"], ["clusters=3"]) == {"wkmc-ann": {"clusters": "3"}}
    both = ["wkmc-ann", "acor-fcm"]
    assert settings_by_method(both, ["acor-fcm.clusters=3"]) == {"wkmc-ann": {}, "acor-fcm": {"clusters": "3"}}
    with pytest.raises(UserError, match=r"METHOD\.NAME"):
        settings_by_method(both, ["clusters=3"])


def test_without_mealpy_its_baselines_are_left_out_before_any_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "mealpy", None)
    names = {job.variant.name for job in plan_jobs(Request({"acor-fcm": {}}, compare=True), DATA, [])}
    assert names == {"", "original rank weights", "k-means", "fcm++", "dbscan"}
