import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from ids_daemon.features.extractor import Feature
from ids_daemon.methods.dataset import Dataset
from ids_daemon.model.manifest import SourceFile
from ids_daemon.training.benchmark.plan import Request
from ids_daemon.training.benchmark.report import benchmark_page
from ids_daemon.training.benchmark.runs import run_benchmark, score_errors, summarise

MARKUP = "<script>alert(1)</script> $\\frac{ \u6f22"


def table(kinds, places):
    """Fifty rows of each kind, around its place on a line."""
    kinds = np.repeat(kinds, 50)
    rows = np.repeat(places, 50)[:, None] + np.random.default_rng(0).random((len(kinds), 2))
    features = [Feature(MARKUP, "", ""), Feature("y", "", "")]
    labels = np.where(kinds == "normal", "normal", MARKUP)
    return Dataset("cic", features, rows.astype(np.float32), labels, kinds, files=[SourceFile(MARKUP, "")])


@pytest.fixture(scope="module")
def benchmark():
    training, test = table(["normal", "old"], [0, 9]), table(["normal", "old", "new"], [0, 9, 0])
    return run_benchmark(Request({"acor-fcm": {"iterations": 5}}, seeds=[0, 1]), training, [test])


def test_known_and_new_attacks_are_counted_apart(benchmark):
    paper, official = (result["mean"] for result in benchmark["results"])
    assert (paper["accuracy"], paper["test_rows_in_training"]) == (1, 0)
    assert (official["known_attacks_detected"], official["new_attacks_detected"]) == (1, 0)
    assert official["accuracy"] == pytest.approx(2 / 3)
    assert benchmark["test_scorings"] == {MARKUP: 2}


def test_text_from_files_stays_text_in_the_page_and_its_charts(benchmark):
    page = benchmark_page(benchmark).decode()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    images = re.findall('src="([^"]*)"', page)
    charts = [
        ElementTree.fromstring(base64.b64decode(url.removeprefix("data:image/svg+xml;base64,"))) for url in images
    ]
    assert any(MARKUP in "".join(chart.itertext()) for chart in charts)
    assert not any(element.tag.endswith("script") for chart in charts for element in chart.iter())


def test_folds_are_averaged_before_the_spread_between_seeds():
    runs = [{"seed": seed, "accuracy": accuracy} for seed, accuracy in [(0, 0.0), (0, 1.0), (1, 0.6), (1, 0.8)]]
    result = summarise("method", "protocol", "", runs)
    assert result["mean"] == pytest.approx({"accuracy": 0.6})
    assert result["spread"] == pytest.approx({"accuracy": 0.1 * 2**0.5})


def test_the_errors_of_the_attack_score():
    errors = score_errors(np.array([True, False]), np.array([0.6, 0.2]))
    assert errors == pytest.approx({"mse": 0.1, "rmse": 0.1**0.5, "mad": 0.3, "mape": 0.4})
