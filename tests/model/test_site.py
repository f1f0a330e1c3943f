import numpy as np
import pytest
from msgspec.structs import replace

from ids_daemon.errors import UserError
from ids_daemon.model.file import load_model, model_bytes
from ids_daemon.model.site import Site
from ids_daemon.model.site_scorer import KIND_COLUMNS, empty_views

SENDING, RECEIVING = empty_views()
ONE_CLUSTER = replace(SENDING, owners=np.zeros(1, np.int64), ceilings=np.ones((1, len(SENDING.columns)), np.float32))


def saved(view=ONE_CLUSTER, threshold=3.0):
    keys = {"services": SENDING.steady, "steady_servers": SENDING.steady}
    site = Site(kind_columns=KIND_COLUMNS, views=(view, RECEIVING), threshold=threshold, **keys)
    return model_bytes(load_model("nsl-kdd").with_site(site))


@pytest.mark.parametrize(
    "change",
    [
        {"owners": np.array(0)},
        {"owners": np.array([-1])},
        {"steady": np.array([5, 3])},
        {"floors": SENDING.floors * np.float32(1e-40)},
        {"ceilings": ONE_CLUSTER.ceilings * -200},
        {"ceilings": ONE_CLUSTER.ceilings * 200},
    ],
)
def test_a_view_that_no_learning_could_give_is_refused(change):
    with pytest.raises(UserError, match="the site's"):
        saved(replace(ONE_CLUSTER, **change))


def test_a_threshold_that_would_overflow_is_refused():
    assert saved()
    with pytest.raises(UserError, match="threshold"):
        saved(threshold=1e300)
