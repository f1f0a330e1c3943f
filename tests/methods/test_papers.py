from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ids_daemon.engine import Engine
from ids_daemon.features.extractor import Feature
from ids_daemon.methods.clusterers import FuzzyCMeans
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.encoding import ColumnEncoder
from ids_daemon.methods.experts import ClusterExperts
from ids_daemon.methods.export_pipeline import export_model
from ids_daemon.methods.papers import record_entropy
from ids_daemon.methods.reducers import PearsonReducer, ReducedClassifier
from ids_daemon.methods.selectors import BatCfsSelector
from ids_daemon.methods.trees import C45Classifier
from ids_daemon.model.file import model_bytes
from ids_daemon.model.scorer import Scorer
from ids_daemon.sources.file import CaptureFile
from ids_daemon.training.captures.rows import labelled_rows
from ids_daemon.training.fitting import DEFAULT_METHOD, METHODS, fit_method
from ids_daemon.training.tables.reader import read_dataset

PAPER_METHODS = [method for method in METHODS if method != DEFAULT_METHOD]
VARIANTS = [
    *((method, {}) for method in PAPER_METHODS),
    ("biocfs-ec", {"select": False, "members": "c45"}),
    ("feature-removal", {"classifier": "naive-bayes"}),
    ("wkmc-ann", {"threshold": 0.05}),
    ("acor-fcm", {"clusterer": "dbscan"}),
]


@pytest.fixture(scope="module")
def halves(shared):
    """Rows to train on, and others that hold services which those lack."""
    dataset = read_dataset([shared / "data/tables/nsl-kdd/KDDTrain+_20Percent.txt.gz"])
    return dataset.take(np.arange(1500)), dataset.take(np.arange(1500, 6000))


@pytest.fixture(scope="module")
def captured_rows(shared):
    """Some rows of the labelled captures, without the source of the scan that is replayed."""
    dataset = labelled_rows([shared / "data/captures/labels.tsv"], "sensor", seed=0)
    return dataset.take(np.flatnonzero(dataset.groups != "chrissanders/packets")[::8])


def exported_predictions(model, dataset):
    return np.array(model.manifest.class_names)[Scorer(model, dataset.features).score(dataset.rows).label]


@pytest.mark.parametrize(("method", "settings"), VARIANTS)
def test_the_model_learns_and_predicts_as_its_estimator(halves, method, settings):
    training, test = halves
    estimator, model = fit_method(training, method, settings)
    predicted = exported_predictions(model, test)
    assert predicted.tolist() == estimator.predict(test.rows).tolist()
    assert ((predicted == "normal") == (test.labels == "normal")).mean() > 0.8  # Always saying normal scores 0.53.


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_a_seed_gives_one_file(halves, method):
    first, second = (model_bytes(fit_method(halves[0].take(np.arange(400)), method, seed=7)[1]) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("method", PAPER_METHODS)
@pytest.mark.parametrize("rows", [[[0.0], [1.0]], [[3.0, 3.0]] * 4])
def test_tiny_and_constant_tables_train(method, rows):
    features = [Feature(f"x{place}", "", "") for place in range(len(rows[0]))]
    dataset = Dataset("cic", features, np.array(rows), np.resize(["normal", "dos"], len(rows)))
    assert set(exported_predictions(fit_method(dataset, method)[1], dataset)) <= {"normal", "dos"}


def test_row_weights_count(halves):
    training, test = halves
    heavy_probes = replace(training, weights=np.where(training.labels == "probe", 100.0, 1.0))
    plain, weighted = (exported_predictions(fit_method(data, "acor-fcm")[1], test) for data in (training, heavy_probes))
    assert (weighted == "probe").sum() > 2 * (plain == "probe").sum()


@pytest.mark.parametrize("expert", [C45Classifier(), GaussianNB(), RandomForestClassifier(5, random_state=0)])
def test_parts_of_different_papers_combine_and_export(halves, expert):
    training, test = halves
    estimator = make_pipeline(
        ColumnEncoder(training.features, log=True),
        BatCfsSelector(iterations=20, random_state=0),
        ReducedClassifier(
            PearsonReducer(FuzzyCMeans(2, random_state=0)), ClusterExperts(FuzzyCMeans(3, random_state=0), expert)
        ),
    ).fit(training.rows, training.labels)
    assert (
        exported_predictions(export_model(estimator, training), test).tolist() == estimator.predict(test.rows).tolist()
    )


def test_a_step_that_a_model_cannot_hold_is_refused(halves):
    training, _ = halves
    estimator = make_pipeline(ColumnEncoder(training.features), StandardScaler(), GaussianNB())
    with pytest.raises(TypeError, match="StandardScaler"):
        export_model(estimator.fit(training.rows, training.labels), training)


def test_record_entropy_is_zero_for_one_feature_and_highest_for_even_shares():
    assert record_entropy(np.array([[0, 0, 0], [5, 0, 0], [2, 2, 2]]))[:, 0] == pytest.approx([0, 0, np.log(3)])


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_trained_on_captures_it_reports_a_real_scan(shared, captured_rows, method):
    model = fit_method(captured_rows, method)[1]
    alerts = list(Engine(model).run(CaptureFile(str(shared / "data/captures/scan/sanders-syn.pcapng"))))
    assert (alerts[0].label, alerts[0].flow.src_ip) == ("scan", "172.16.0.8")
