import json

import pytest
from msgspec.structs import replace

from ids_daemon.decode.records import ICMP, TCP
from ids_daemon.incidents.incident import LeadFlow
from ids_daemon.sinks.eve import community_id, notice_line
from tests.samples import HOSTILE, notice, validate


def test_community_id_matches_the_specification_in_both_directions():
    there = LeadFlow("128.232.110.120", 34855, "66.35.250.204", 80, TCP, 0, 0, 0, 0)
    back = LeadFlow("66.35.250.204", 80, "128.232.110.120", 34855, TCP, 0, 0, 0, 0)
    assert community_id(there) == community_id(back) == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


@pytest.mark.parametrize(
    "changes", [{}, {"protocol": ICMP, "src_port": 8, "dest_port": 0}, {"protocol": 47, "vlan": 7}]
)
def test_an_event_is_one_valid_line_whatever_its_text(changes):
    origin = {"host": HOSTILE, "in_iface": HOSTILE}
    line = notice_line(notice(origin=origin, flow=replace(notice().incident.flow, **changes), attack_id=None))
    assert line.count(b"\n") == 1 and b"\x1b" not in line
    validate([event := json.loads(line)])
    assert (event["timestamp"], event["in_iface"]) == ("2023-11-14T22:13:22.000000+0000", HOSTILE)


def test_a_replay_writes_valid_events_that_wazuh_can_hold(cli, office_capture, tmp_path):
    def fields(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
        return 1 if children is None else sum(map(fields, children))

    (tmp_path / "config.yaml").write_text("sensor_name: gate\neve: {flows: true}")
    done = cli("replay", office_capture, "-c", tmp_path / "config.yaml", "--eve", "-", "--summary", tmp_path / "totals")
    events, totals = (
        [json.loads(line) for line in done.stdout.splitlines()],
        json.loads((tmp_path / "totals").read_text()),
    )
    flows = [event["flow"] for event in events if event["event_type"] == "flow"]
    assert len(flows) == totals["flows"]
    assert sum(flow["pkts_toserver"] + flow["pkts_toclient"] for flow in flows) == totals["packets"]
    validate(list({(event["event_type"], event["proto"], str(event.get("ids"))): event for event in events}.values()))
    assert max(map(fields, events)) < 256
    assert {event["host"] for event in events} == {"gate"}
