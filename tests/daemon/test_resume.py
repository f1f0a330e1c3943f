import pytest

from ids_daemon.daemon.resume import Resumption
from ids_daemon.model.manifest import class_spec
from ids_daemon.model.site import ANOMALY_SPECS
from tests.samples import notice


@pytest.mark.parametrize(
    ("facts", "seconds_later", "source", "continues"),
    [
        ({}, 1_000, "192.0.2.1", True),
        ({}, 2_000, "192.0.2.1", False),
        ({"label": "audit", "renamed_from": "scan"}, 1_000, "192.0.2.1", True),
        ({"label": "anomaly"}, 100, "192.0.2.1", True),
        ({"label": "anomaly"}, 100, "192.0.2.9", False),
    ],
)
def test_only_the_same_attack_continues_an_earlier_incident(facts, seconds_later, source, continues):
    earlier = notice(0, **facts)
    resumption = Resumption([earlier], [class_spec("scan"), *ANOMALY_SPECS])
    whole = resumption.continued(notice(seconds_later, source, **facts).incident)
    assert (whole and (whole.incident_id, whole.flows)) == ((earlier.incident.incident_id, 600) if continues else None)
