from dataclasses import replace
from functools import partial

import numpy as np

from ids_daemon.engine import Engine
from ids_daemon.simulation import merge, office, ordinary
from ids_daemon.store import traffic_sample
from ids_daemon.store.traffic_sample import TrafficSampler
from ids_daemon.training.captures.labelled import from_scenario
from ids_daemon.training.site.ordinary import all_rows
from tests import attacks
from tests.attacks import default_model, in_order
from tests.traffic import capture, pcap, udp


def periods_of(batches, rows_per_period=100):
    periods, engine = [], Engine(default_model())
    sampler = TrafficSampler(periods.append, rows_per_period)
    engine.observers.append(partial(sampler.add_rows, engine))
    list(engine.run(batches))
    sampler.end_period()
    return periods


def test_a_crowd_does_not_push_a_rare_host_out_of_a_full_sample():
    crowd, rare = ordinary("public-udp-server", 2, 40, 60_000), office.new_service(1, 0)
    periods = periods_of(from_scenario(merge(crowd, replace(rare, packets=rare.packets[:40]))).read())
    assert max(len(period.values) for period in periods) == 100
    assert 4444 in all_rows(periods).endpoints["port"]


def test_flagged_flows_are_counted_and_not_kept():
    (period,) = periods_of(capture(pcap(attacks.scan(200))))
    assert period.flows == 200
    assert period.flagged_flows > 150
    assert period.values[:, period.columns.index("pair_ports_10m")].max() < 50


def test_the_batch_size_changes_no_row_when_the_buffer_overflows(monkeypatch):
    monkeypatch.setattr(traffic_sample, "_BUFFER_ROWS", 2_200)
    hosts = enumerate(attacks.strangers(6_000))
    queries = [udp(n * 1_500, src=f"10.2.{n // 200}.{n % 200}", dst=host) for n, host in hosts]
    content = pcap(in_order(queries, [query.reply(query.time + 400, payload=90) for query in queries]))
    small, large = (all_rows(periods_of(capture(content, batch))) for batch in (50, 10_000))
    assert len(small.values) >= 100
    assert np.array_equal(small.endpoints, large.endpoints)
