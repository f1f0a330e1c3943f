"""The Prometheus metrics.

No label holds an address or a name from the network but those of the first exporters, so the series are bounded.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ids_daemon.daemon.health import Health
from ids_daemon.daemon.inputs import NetflowInput, PacketInput
from ids_daemon.daemon.sensor import MAX_BATCHES
from ids_daemon.decode.names.events import problems_by_reason
from ids_daemon.decode.records import SECOND
from ids_daemon.decode.tunnels import wrapper_name
from ids_daemon.sources.live import wall_clock
from ids_daemon.text import printable

_ENGINE_COUNTERS = {
    "packets": ("packets", "Frames read, or the packets that flow records report."),
    "flows": ("flows", "Flows begun."),
    "payload_bytes": ("payload_bytes", "Transport payload in flows."),
    "oversize_packets": ("oversize_packets", "Packets larger than a jumbo frame, which an offload has merged."),
    "out_of_order": ("out_of_order_packets", "Packets with an earlier time than one before them."),
}
_LINK_COUNTERS = {
    "packets": ("packets", "IP packets."),
    "bytes": ("bytes", "Bytes of IP packets, with their link headers."),
    "broadcasts": ("broadcast_packets", "Broadcast and multicast IP packets."),
    "tested": ("sampled_packets", "Packets that were tested for being a copy."),
    "duplicates": ("duplicate_packets", "Tested packets that were a copy of another."),
    "connections": ("connections", "TCP connections that both ends took part in."),
    "one_way": ("one_way_connections", "Those of the connections of which only one direction was seen."),
}
_EXPORTER_COUNTERS = {
    "datagrams": "NetFlow and IPFIX datagrams.",
    "records": "Flow records.",
    "sequence_gaps": "Times that a sequence number showed datagrams to be missing.",
    "late_records": "Records that came too late to be put in order.",
    "unknown_templates": "Sets of records that came before their template.",
    "broken_datagrams": "Datagrams that could not be read.",
}
_MOST_WRAPPERS, _MOST_EXPORTERS = 4, 64
_DELAY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    def __init__(self, health: Health) -> None:
        self._health, self._version = health, version("ids-daemon")
        disable_created_metrics()
        self.registry = CollectorRegistry()
        self.delay = Histogram(
            "ids_scoring_delay_seconds",
            "From reading a batch of packets to having scored the flows that were due in it.",
            buckets=_DELAY_BUCKETS,
            registry=self.registry,
        )
        ProcessCollector(namespace="ids", registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        for group in (
            self._input,
            self._engine,
            self._inventory,
            self._incidents,
            self._site,
            self._sinks,
            self._service,
        ):
            yield from group()

    def _input(self) -> Iterator[Metric]:
        health, engine = self._health, self._health.sensor.engine
        yield _gauge("capture_queue_fill_ratio", "Batches that wait for the engine.", health.feed.backlog / MAX_BATCHES)
        if engine.takes_records:
            counters = engine.meter.counters()
            yield _counter("flow_records", "Flow records that reached the engine.", counters["flow_records"])
            yield _counter("late_records", "Those of them that could not be put in order.", counters["late_records"])
        yield from (_gauge(*gauge) for gauge in health.input.gauges())
        if isinstance(health.input, PacketInput):
            yield from self._capture(health.input)
        elif isinstance(health.input, NetflowInput):
            yield from self._netflow(health.input)

    def _netflow(self, netflow: NetflowInput) -> Iterator[Metric]:
        table, refused = netflow.collector.parser.exporters, netflow.collector.skipped["refused"]
        yield _counter("netflow_drops", "Datagrams that the kernel dropped because its buffer was full.", netflow.drops)
        yield _counter("netflow_refused", "Datagrams from neither a home network nor a listed exporter.", refused)
        yield _counter("netflow_evictions", "Entries that a full table had to give up.", table.evictions(), "table")
        yield _gauge("netflow_held_sets", "Sets of records that wait for their template.", table.held)
        named, others = table.by_number[:_MOST_EXPORTERS], table.by_number[_MOST_EXPORTERS:]
        for name, meaning in _EXPORTER_COUNTERS.items():
            counts = {exporter.address: exporter.counts[name] for exporter in named}
            rest = {"other": sum(exporter.counts[name] for exporter in others)} if others else {}
            yield _counter(f"exporter_{name}", meaning, counts | rest, "exporter")
        silences = {exporter.address: (wall_clock() - exporter.heard) / SECOND for exporter in named}
        yield _gauge("exporter_silence_seconds", "The time since its latest datagram.", silences, "exporter")
        offsets = {exporter.address: exporter.clock.offset / SECOND for exporter in named}
        yield _gauge("exporter_clock_offset_seconds", "What is added to its times.", offsets, "exporter")

    def _capture(self, capture: PacketInput) -> Iterator[Metric]:
        health, links = self._health, {printable(link.name): link for link in capture.links}
        yield _counter("capture_drops", "Packets that the kernel dropped because a ring was full.", capture.drops)
        up = {name: link.state == "up" for name, link in links.items()}
        yield _gauge("link_up", "Whether the interface is up and being captured.", up, "interface")
        outages = {name: link.outages for name, link in links.items()}
        yield _counter("link_outages", "Times that the interface was lost.", outages, "interface")
        for field, (metric, meaning) in _LINK_COUNTERS.items():
            counts = {name: health.sensor.quality.counts[field][link.number] for name, link in links.items()}
            yield _counter(f"link_{metric}", meaning, counts, "interface")

    def _engine(self) -> Iterator[Metric]:
        engine = self._health.sensor.engine
        counters = engine.meter.counters()
        for name, (metric, meaning) in _ENGINE_COUNTERS.items():
            yield _counter(metric, meaning, counters[name])
        yield _counter(
            "skipped_packets", "Frames, records or lines that are in no flow.", engine.meter.skipped(), "reason"
        )
        yield _counter("scored_rows", "Times that the model scored a flow.", engine.rows_scored)
        yield _gauge("open_flows", "Flows in the table.", counters["open_flows"])
        fill = counters["open_flows"] / engine.meter.table.capacity
        yield _gauge("flow_table_fill_ratio", "Open flows over the table's capacity.", fill)
        yield _counter("evictions", "Entries that a full table had to give up.", engine.evictions(), "table")
        # Anyone can send an unknown wrapper, so only the commonest get a series.
        commonest = Counter(dict(engine.meter.wrappers)).most_common(_MOST_WRAPPERS)
        unread = {wrapper_name(code): count for code, count in commonest}
        yield _counter("unread_packets", "Packets in a wrapper that cannot be read.", unread, "wrapper")
        yield _counter("shed", "Optional work left undone under overload.", self._health.sensor.shed, "work")

    def _inventory(self) -> Iterator[Metric]:
        engine = self._health.sensor.engine
        inventory, problems = engine.inventory, problems_by_reason(engine.meter.name_problems)
        yield _gauge("inventory_entries", "Entries in each table of the inventory.", inventory.sizes, "table")
        given_up = "Entries that a full table of the inventory gave up or turned away."
        yield _counter("inventory_evictions", given_up, inventory.evictions, "table")
        yield _counter("inventory_save_failures", "Times that it could not be saved.", self._health.keeper.failures)
        homeless = inventory.flow_counts["homeless_flows"]
        yield _counter("homeless_flows", "Flows with neither end in the home networks.", homeless)
        yield _counter("name_problems", "Messages with names that were not read to their end.", problems, "reason")

    def _incidents(self) -> Iterator[Metric]:
        sensor = self._health.sensor
        model = sensor.engine.model
        by_class = {spec.name: 0 for spec in sensor.engine.detectors.classes} | dict(sensor.by_class)
        yield _counter("incidents", "Incidents opened.", by_class, "class")
        yield _counter("incidents_by_severity", "Incidents opened or escalated.", sensor.by_severity, "severity")
        yield _gauge("open_incidents", "Incidents that are going on.", len(sensor.engine.tracker.open_incidents))
        yield _gauge("model_info", "The model in use, as events name it.", {model.identity: 1}, "model")

    def _site(self) -> Iterator[Metric]:
        sensor = self._health.sensor
        engine, site = sensor.engine, sensor.engine.model.parts.site
        fits = {name: engine.detectors.counter(name) for name in ("familiar", "unfamiliar")}
        silenced = "Flagged flows that an allow-list entry, a silence or a verdict of false silenced."
        yield _counter("silenced_flows", silenced, engine.suppressor.counts, "by")
        yield _counter("site_flows", "Ordinary flows, by whether they fit the learned site.", fits, "fit")
        expected = site.unfamiliar_share if site else 0
        yield _gauge("site_expected_unfamiliar_ratio", "The unfamiliar share in held-out learning traffic.", expected)
        yield _counter("sample_periods_lost", "Periods of the traffic sample not saved.", sensor.sample.lost_periods)

    def _sinks(self) -> Iterator[Metric]:
        outputs = self._health.sensor.outputs

        def by_sink(attribute: str) -> dict[str, int]:
            return {worker.name: getattr(worker, attribute) for worker in outputs.workers}

        yield _counter("sink_delivered", "Items that the sink took.", by_sink("delivered"), "sink")
        yield _counter("sink_failures", "Failed attempts to deliver.", by_sink("failures"), "sink")
        yield _counter("sink_lost", "Items that were pushed out of a full queue.", by_sink("lost"), "sink")
        yield _gauge(
            "sink_failing", "Whether the latest attempt failed, or refused alerts wait.", by_sink("failing"), "sink"
        )
        yield _gauge("sink_waiting", "Items that wait for the sink.", by_sink("waiting"), "sink")
        yield _gauge("sink_refused", "Those of them that it refused. A reload sends them.", by_sink("refused"), "sink")
        yield _counter("store_resets", "Damaged incident stores that were set aside.", outputs.store.resets)
        yield _counter("evidence_failures", "Evidence pcaps that could not be saved.", outputs.store.unsaved_evidence)

    def _service(self) -> Iterator[Metric]:
        health = self._health
        reloads = {"applied": health.reloads, "refused": health.refused_reloads}
        yield _counter("reloads", "Reloads of the config and model.", reloads, "result")
        yield _gauge("last_reload_refused", "Whether the files differ from what runs.", bool(health.refusal))
        yield _counter("clock_steps", "Times that the system clock was set by over a second.", health.clock_steps)
        yield _gauge("healthy", "Whether /healthz passes.", not health.capture_faults())
        yield _gauge("build_info", "The version of ids-daemon.", {self._version: 1}, "version")


def _counter(name: str, meaning: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    return _filled(CounterMetricFamily(f"ids_{name}", meaning, labels=[label] if label else []), values)


def _gauge(name: str, meaning: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    return _filled(GaugeMetricFamily(f"ids_{name}", meaning, labels=[label] if label else []), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: float | Mapping[str, float]) -> Metric:
    for key, value in list(values.items()) if isinstance(values, Mapping) else [("", values)]:
        family.add_metric([key], float(value))
    return family
