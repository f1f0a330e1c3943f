import pytest

from ids_daemon.features.meter import FEATURE_SETS
from tests.tools import feature_tables


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_each_feature_is_defined_once_and_in_full(name):
    features = FEATURE_SETS[name].columns.features
    assert len({feature.name for feature in features}) == len(features)
    assert all(feature.unit and feature.meaning for feature in features)


def test_the_manual_lists_todays_features():
    written = feature_tables.PAGE.read_text(encoding="utf-8")
    assert written == feature_tables.page(), "run python -m tests.tools.feature_tables"
