"""What the daemon reads: packets or flow records, behind one interface."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ids_daemon.addresses import AddressSet
from ids_daemon.config import Config
from ids_daemon.daemon.link_quality import mirror_faults
from ids_daemon.daemon.sensor import Sensor
from ids_daemon.decode.netflow.parser import SFLOW_REMEDY
from ids_daemon.decode.records import Batch
from ids_daemon.engine import Engine
from ids_daemon.sources.collector import BUFFER_REMEDY, Collector, listen
from ids_daemon.sources.interfaces import own_networks
from ids_daemon.sources.live import Link, LiveCapture, validate
from ids_daemon.sources.live_records import LiveRecords

log = logging.getLogger(__name__)

_MOST_EXPORTERS_SHOWN = 32


class Source(Protocol):
    def __iter__(self) -> Iterator[Batch]: ...

    def stop(self) -> None: ...


class Reading(NamedTuple):
    """Of one link, exporter or set of logs."""

    name: str
    state: str
    working: bool
    received: int
    flaws: Sequence[str] = ()
    """Each follows its name in a warning."""


class Input(ABC):
    """The capture thread iterates over `source`. All else is for the other threads."""

    source: Source

    @abstractmethod
    def __init__(self, config: Config, engine: Engine) -> None:
        """Open it."""

    @staticmethod
    @abstractmethod
    def validate(config: Config, running: Config | None = None) -> None:
        """Refuse what it could not start with, or could not change to from `running`. Nothing stays open."""

    @abstractmethod
    def configure(self, config: Config, engine: Engine) -> None:
        """Apply a reload."""

    @property
    @abstractmethod
    def title(self) -> str:
        """For the status line."""

    @abstractmethod
    def name_of(self, interface: int) -> str:
        """The `in_iface` of events."""

    @property
    def drops(self) -> int:
        return 0

    def processed(self) -> None:  # noqa: B027
        """Called after each batch of `source`, once the engine is done with it."""

    def readings(self, sensor: Sensor) -> list[Reading]:
        working, records = not self.faults(), sensor.engine.meter.counters()["flow_records"]
        return [Reading(self.title, "open" if working else "has a fault", working, records)]

    def gauges(self) -> Iterator[tuple[str, str, float]]:
        """Plain metrics: the name, meaning and value of each."""
        yield from ()

    def faults(self) -> list[str]:
        """Why /healthz fails."""
        return []

    def losses(self) -> Iterator[tuple[str, int, str]]:
        """Each kind of loss: its name, its total, and a warning with %s for a count."""
        yield from ()


class PacketInput(Input):
    source: LiveCapture

    def __init__(self, config: Config, engine: Engine) -> None:
        self._decoder = engine.new_decoder()
        self.source = LiveCapture(config.capture, self._decoder)

    @staticmethod
    def validate(config: Config, running: Config | None = None) -> None:
        validate(config.capture, already_open=running.capture.interfaces if running else ())

    def configure(self, config: Config, engine: Engine) -> None:
        self.source.configure(config.capture)
        self._decoder.set_home(engine.home)

    @property
    def links(self) -> list[Link]:
        return [link for link in self.source.links if link.wanted]

    @property
    def title(self) -> str:
        return ", ".join(link.name for link in self.links)

    def name_of(self, interface: int) -> str:
        return self.source.links[interface].name

    @property
    def drops(self) -> int:
        return sum(link.drops for link in self.source.links)

    def readings(self, sensor: Sensor) -> list[Reading]:
        readings = []
        for link in self.links:
            counts = sensor.quality.counts[link.number]
            flaws = list(mirror_faults(counts, sensor.config.flows.drop_duplicates)) if counts["packets"] else []
            readings.append(
                Reading(link.name, link.state or "not open", link.state == "up", int(counts["packets"]), flaws)
            )
        return readings

    def faults(self) -> list[str]:
        return [f"{link.name} is {link.state or 'not open yet'}" for link in self.links if link.state != "up"]

    def losses(self) -> Iterator[tuple[str, int, str]]:
        yield "drops", self.drops, "the kernel dropped %s packets; raise capture.ring_mb or narrow capture.filter"


_SKIP_WARNINGS = {
    "broken_datagram": "%s datagrams were broken; check that each exporter sends NetFlow v5, v9 or IPFIX",
    "sflow": f"%s datagrams were sFlow, which ids-daemon does not read; {SFLOW_REMEDY}",
    "no_addresses": "%s records had no source and destination address; add both to the exporter's template",
    "too_many_exporters": "%s datagrams came from more exporters than can be followed; run several daemons",
}
_EXPORTER_WARNINGS = {
    "unknown_templates": "%s sets of records came before their template, and wait for it; "
    "have exporters repeat their templates every minute",
    "sequence_gaps": "the exporters' sequence numbers had %s gaps, so records were lost on the way here",
    "late_records": "%s records came too late to show scans or floods; shorten the exporters' timeouts",
}


class NetflowInput(Input):
    """A silent exporter is no fault, since a quiet network has no flows to report."""

    def __init__(self, config: Config, engine: Engine) -> None:
        self._address = str(config.records.netflow)
        self.collector = Collector(self._address, _trusted(config))
        self.source = LiveRecords(self.collector)
        log.info("collecting NetFlow and IPFIX on %s", self._address)

    @staticmethod
    def validate(config: Config, running: Config | None = None) -> None:
        if not running:
            listen(str(config.records.netflow)).close()

    def configure(self, config: Config, engine: Engine) -> None:
        self.collector.trusted = _trusted(config)

    @property
    def title(self) -> str:
        return f"NetFlow on {self._address}"

    def name_of(self, interface: int) -> str:
        return self.collector.parser.exporters.by_number[interface].address

    @property
    def drops(self) -> int:
        return self.collector.drops

    def readings(self, sensor: Sensor) -> list[Reading]:
        exporters = self.collector.parser.exporters.by_number[:_MOST_EXPORTERS_SHOWN]
        heard = [Reading(one.address, "sends", True, one.counts["records"]) for one in exporters]
        return heard or super().readings(sensor)

    def losses(self) -> Iterator[tuple[str, int, str]]:
        collector, skipped = self.collector, self.collector.skipped
        yield "drops", self.drops, f"the kernel dropped %s datagrams; {BUFFER_REMEDY}"
        refusal = f"refused %s datagrams from outside the home networks, the latest from {collector.last_refused}"
        yield "refused", skipped["refused"], f"{refusal}; if that is your exporter, add it to records.exporters"
        yield from ((reason, skipped[reason], warning) for reason, warning in _SKIP_WARNINGS.items())
        totals = collector.parser.exporters.totals()
        yield from ((name, totals[name], warning) for name, warning in _EXPORTER_WARNINGS.items())


def _trusted(config: Config) -> AddressSet:
    listed = (network.range for network in config.records.exporters)
    return AddressSet.of([*config.detection.home(own_networks()), *listed])


def input_kind(config: Config) -> type[Input]:
    if config.records.follow:
        from ids_daemon.daemon.log_input import LogInput  # Polars takes time and memory that the others do not need.

        return LogInput
    return NetflowInput if config.records.netflow else PacketInput
