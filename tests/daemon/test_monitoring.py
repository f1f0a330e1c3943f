import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from ids_daemon.files import packaged
from tests.exports import send, v5
from tests.rig import CLIENT, METRICS_PORT, SERVER, Daemon, eventually, fetch
from tests.traffic import MACS, udp

RULES = packaged("config/prometheus-rules.yaml")
RULE_TESTS = Path(__file__).with_name("prometheus-rules-test.yaml")


@pytest.fixture(autouse=True)
def prometheus_installed(need):
    need(shutil.which("prometheus") and shutil.which("promtool"), "prometheus")


def rules_by_group():
    return {group["name"]: group["rules"] for group in yaml.safe_load(RULES.read_text())["groups"]}


def series_in(group):
    return [name for rule in rules_by_group()[group] for name in re.findall(r"ids_\w+(?:{.*?})?", rule["expr"])]


def test_every_rule_passes_a_unit_test():
    subprocess.run(["promtool", "test", "rules", RULE_TESTS], check=True)
    alerts = {rule["alert"] for rules in rules_by_group().values() for rule in rules}
    assert set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())) == alerts


def test_a_collector_has_every_series_that_the_rules_on_flow_records_read(pair, tmp_path):
    settings = {"capture": {"interfaces": []}, "records": {"netflow": "127.0.0.1:2055", "exporters": ["127.0.0.1"]}}
    with Daemon(pair.server, tmp_path, **settings) as daemon:
        with pair.server.entered():
            send("127.0.0.1:2055", v5())
        wanted = set(series_in("ids-daemon-records"))
        assert eventually(lambda: wanted <= set(re.findall(r"(?m)^ids_\w+", daemon.get("/metrics")[1])))


def test_prometheus_scrapes_the_daemon_and_every_dashboard_query_has_data(pair, tmp_path):
    scrape = {"job_name": "ids-daemon", "static_configs": [{"targets": [f"127.0.0.1:{METRICS_PORT}"]}]}
    settings = {"global": {"scrape_interval": "250ms"}, "rule_files": [str(RULES)], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:9090"]

    def has_data(expression):
        for variable, value in {"$instance": ".+", "$__rate_interval": "1m", "$__range": "1h"}.items():
            expression = expression.replace(variable, value)
        status, body = fetch(pair.server, 9090, "/api/v1/query?" + urlencode({"query": expression})) or (0, "")
        return status == 200 and any(series["value"][1] != "NaN" for series in json.loads(body)["data"]["result"])

    with pair.server.entered():
        server = subprocess.Popen(["prometheus", *options], cwd=tmp_path)
    try:
        with Daemon(pair.server, tmp_path) as daemon:
            pair.scan()
            wrapped = IP(src=CLIENT, dst=SERVER) / UDP(sport=5_000, dport=9_999) / (b"\7" + udp(0).ip())
            pair.send_frames([Ether(MACS + b"\x08\0") / wrapped])
            daemon.alert_for(CLIENT)
            exposition = daemon.get("/metrics")[1]
            subprocess.run(["promtool", "check", "metrics"], input=exposition, text=True, check=True)
            assert all(line.startswith(("#", "ids_")) for line in exposition.splitlines())
            assert eventually(lambda: has_data('ids_incidents_total{class="scan"} == 1'))
            panels = json.loads(packaged("config/grafana-dashboard.json").read_text())["panels"]
            queries = [target["expr"] for panel in panels for target in panel["targets"]]
            for query in queries + series_in("ids-daemon"):
                print(query)  # pytest shows it if this fails.
                eventually(lambda query=query: has_data(query))
    finally:
        server.kill()
        server.wait()
