"""Traffic together with the attacks that it is known to hold."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ids_daemon import simulation
from ids_daemon.addresses import AddressSet
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import SECOND, Batch
from ids_daemon.errors import UserError
from ids_daemon.sources.file import CaptureFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KnownAttack:
    label: str
    kind: str
    attackers: AddressSet
    victims: AddressSet
    start: float = -np.inf
    """Microseconds since 1970."""
    end: float = np.inf
    faint: bool = False
    """Too slight to require an alert."""

    def covers(self, updates: np.ndarray) -> np.ndarray:
        """Which updates belong to this attack."""
        row, originator = np.arange(len(updates)), updates["originator"]
        during = (updates["last"] + updates["clock_offset"] >= self.start) & (
            updates["start"] + updates["clock_offset"] <= self.end
        )
        senders, receivers = updates["address"][row, originator], updates["address"][row, 1 - originator]
        return during & self.attackers.contains(senders) & self.victims.contains(receivers)


@dataclass(frozen=True)
class LabelledTraffic:
    name: str
    source: str
    """Traffic from one source is held out together."""
    read: Callable[[], Iterable[Batch]]
    attacks: list[KnownAttack] = field(default_factory=list)
    path: Path | None = None
    """The file, if the traffic is just what that holds."""


def read_whole(path: Path, decoder: Decoder | None = None) -> Iterator[Batch]:
    capture = CaptureFile(str(path), decoder)
    yield from capture
    if capture.damage:
        raise UserError(f"{path} is damaged: {capture.damage}; copy it again, or take it out of the label table")
    if capture.cut_off:
        log.warning("%s is cut off in the middle of a packet; what comes before the cut is used", path)


def from_scenario(
    scenario: simulation.Scenario, source: str = "generated", snap_length: int | None = 128
) -> LabelledTraffic:
    def read() -> Iterable[Batch]:
        saved = io.BytesIO()
        simulation.write_pcap(saved, scenario, snap_length)
        saved.seek(0)
        return CaptureFile(scenario.name, stream=io.BufferedReader(saved))

    attacks = [
        KnownAttack(
            attack.label,
            attack.kind,
            AddressSet(attack.attackers, attack.attackers),
            AddressSet(attack.victims, attack.victims),
            start=(simulation.EPOCH + attack.start - 0.001) * SECOND,
        )
        for attack in scenario.attacks
    ]
    return LabelledTraffic(scenario.name, source, read, attacks)
