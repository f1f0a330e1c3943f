import numpy as np
import pytest

from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Feature
from ids_daemon.model.scorer import Scorer
from ids_daemon.model.transform import Input, Transform


def test_columns_and_categories_are_bound_by_name(model, dataset):
    size, service, count = dataset.rows.T
    features = [
        Feature("count", "", ""),
        Feature("unused", "", ""),
        Feature("service", "", "", ("tftp_u", "smtp", "http")),
        Feature("bytes", "", ""),
    ]
    shuffled = Scorer(model, features).score(np.column_stack([count, size * np.nan, 2 - service, size]))
    assert (shuffled.attack_score == Scorer(model, dataset.features).score(dataset.rows).attack_score).all()


def test_missing_columns_are_named_and_never_filled(model, dataset):
    with pytest.raises(UserError, match="not available here: bytes, count;"):
        Scorer(model, dataset.features[1:2])


def test_a_category_is_not_taken_for_a_number(model):
    with pytest.raises(UserError, match="whether service is a number"):
        Scorer(model, [Feature(name, "", "") for name in ("bytes", "service", "count")])


def test_unknown_and_impossible_categories_share_a_bucket():
    transform = Transform([Input("service", {"http": 5}, unknown=-1)], [Feature("service", "", "", ("tftp_u", "http"))])
    assert transform(np.array([[1], [0], [2], [-3], [np.nan], [1e30]])).tolist() == [[5, -1, -1, -1, -1, -1]]


def test_the_log_is_odd_monotone_and_close_to_log2():
    values = np.concatenate([[0, 1, 3], np.geomspace(4, 1e20, 5000)])[:, None]
    transform = Transform([Input("x", log=True)], [Feature("x", "", "")])
    logs = transform(values)[0]
    assert logs[:3].tolist() == [0, 1, 2]
    assert (np.diff(logs) > 0).all()
    assert abs(logs - np.log2(1 + values[:, 0])).max() < 0.087
    assert (transform(-values)[0] == -logs).all()


def test_wild_values_give_finite_verdicts(model, dataset):
    verdicts = Scorer(model, dataset.features).score(np.array([[np.inf, 0, np.nan], [-1e300, 1, 1e300]]))
    assert np.isfinite([verdicts.attack_score, verdicts.distance]).all()


@pytest.mark.parametrize("size", [0, 1, 65, 3000])
def test_a_row_scores_the_same_in_any_batch(model, dataset, size):
    scorer, chosen = Scorer(model, dataset.features), np.arange(size) % len(dataset)
    label, attack_score = scorer.flag(dataset.rows[chosen], scorer.thresholds)
    whole = scorer.score(dataset.rows)
    assert (label == whole.label[chosen]).all()
    assert (attack_score == whole.attack_score[chosen]).all()
