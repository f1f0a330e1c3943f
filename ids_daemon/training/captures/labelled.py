"""Traffic together with the attacks that it is known to hold."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address
from pathlib import Path

import numpy as np

from ids_daemon import simulation as scenarios
from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.records import SECOND, Batch, address_halves
from ids_daemon.detect.parties import ranges_of
from ids_daemon.errors import UserError

log = logging.getLogger(__name__)


def _sortable(halves: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(halves, ">u8").reshape(-1, 2).view("S16")[:, 0]


class Hosts:
    """A set of addresses, as ranges, which may overlap."""

    def __init__(self, first: np.ndarray, last: np.ndarray) -> None:
        self._first, self._last = np.sort(_sortable(first)), np.sort(_sortable(last))

    @classmethod
    def any(cls) -> "Hosts":
        return cls(np.zeros(2, np.uint64), ~np.zeros(2, np.uint64))

    @classmethod
    def of(cls, networks: list[IPv4Network | IPv6Network]) -> "Hosts":
        ranges = ranges_of(networks)
        return cls(ranges[:, 0], ranges[:, 1])

    def hold(self, halves: np.ndarray) -> np.ndarray:
        wanted = _sortable(halves)
        return np.searchsorted(self._first, wanted, "right") > np.searchsorted(self._last, wanted, "left")

    def __contains__(self, address: str) -> bool:
        return bool(self.hold(np.array(address_halves(ip_address(address)), np.uint64))[0])


@dataclass(frozen=True)
class KnownAttack:
    label: str
    kind: str
    attackers: Hosts
    victims: Hosts
    start: float = -np.inf
    """Microseconds since 1970."""
    end: float = np.inf
    faint: bool = False
    """Too slight to require an alert."""

    def covers(self, looks: np.ndarray) -> np.ndarray:
        """Which looks belong to this attack."""
        row, actor = np.arange(len(looks)), looks["actor"]
        during = (looks["last"] + looks["shift"] >= self.start) & (looks["start"] + looks["shift"] <= self.end)
        addresses = looks["address"]
        return during & self.attackers.hold(addresses[row, actor]) & self.victims.hold(addresses[row, 1 - actor])


@dataclass(frozen=True)
class LabelledTraffic:
    name: str
    source: str
    """Traffic from one source is held out together."""
    read: Callable[[], Iterable[Batch]]
    attacks: list[KnownAttack] = field(default_factory=list)
    path: Path | None = None


def read_whole(path: Path) -> Iterator[Batch]:
    capture = CaptureFile(str(path))
    yield from capture
    if capture.damage:
        raise UserError(f"{path} is damaged: {capture.damage}; copy it again, or take it out of the label table")
    if capture.cut_off:
        log.warning("%s is cut off in the middle of a packet; what comes before the cut is used", path)


def from_scenario(
    scenario: scenarios.Scenario, source: str = "generated", snap_length: int | None = 128
) -> LabelledTraffic:
    def read() -> Iterable[Batch]:
        saved = io.BytesIO()
        scenarios.write_pcap(saved, scenario, snap_length)
        saved.seek(0)
        return CaptureFile(scenario.name, stream=io.BufferedReader(saved))

    attacks = [
        KnownAttack(
            attack.label,
            attack.kind,
            Hosts(attack.attackers, attack.attackers),
            Hosts(attack.victims, attack.victims),
            start=(scenarios.EPOCH + attack.start - 0.001) * SECOND,
        )
        for attack in scenario.attacks
    ]
    return LabelledTraffic(scenario.name, source, read, attacks)
