"""What the daemon needs at its start and at each reload: its settings, and an engine with nothing left to compile."""

import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ids_daemon.addresses import PRIVATE_ADDRESSES
from ids_daemon.app.promotion import model_in_use
from ids_daemon.config import ANY, Config, FlowSettings, InventorySettings, load_config
from ids_daemon.daemon.link_quality import LinkQuality
from ids_daemon.decode.links import LINKTYPE_RAW
from ids_daemon.decode.records import FRAME, SECOND, UDP
from ids_daemon.detectors.base import FINDING, Observations
from ids_daemon.engine import Engine
from ids_daemon.incidents.evidence import rehearse_evidence
from ids_daemon.inventory.records import NO_ADDRESS
from ids_daemon.sources.interfaces import default_interface, own_networks
from ids_daemon.sources.ring import find_frames
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.traffic_sample import TrafficSampler

Section = TypeVar("Section", bound=Struct)

# `any` shows a packet on each port of a bridge, and both inside and outside its VLAN or tunnel.
_ON_EVERY_INTERFACE = {"drop_duplicates": True, "separate_vlans": False}
_MOST_NETWORKS_SHOWN = 8
_EMPTY_DATAGRAM = struct.pack(">BxH5xB2x8xHHH2x", 0x45, 28, UDP, 1, 2, 8)


@dataclass(frozen=True)
class Options:
    """The command line's options, which win over the config file."""

    config_path: Path | None = None
    interfaces: tuple[str, ...] = ()
    model: str | None = None
    eve: str | None = None
    metrics: str | None = None
    state_dir: str | None = None

    def config(self) -> Config:
        """Reads the file anew at each call."""
        config = load_config(self.config_path)
        interfaces = list(self.interfaces) or config.capture.interfaces or [default_interface()]
        return _with(
            config,
            capture=_with(config.capture, interfaces=interfaces),
            flows=replace(config.flows, **_ON_EVERY_INTERFACE) if ANY in interfaces else config.flows,
            eve=_with(config.eve, file=self.eve, enabled=bool(self.eve)),
            metrics=_with(config.metrics, address=self.metrics, enabled=bool(self.metrics)),
            model=self.model,
            state_dir=self.state_dir,
        )


def keep_startup_settings(new: Config, running: Config) -> tuple[Config, list[str]]:
    """Some keys need a restart. Returns the new config with their running values, and the names of those changed."""
    fixed = {"capture": ("promiscuous", "ring_mb"), "evidence": ("packets", "payload_bytes"), "inventory": ("names",)}
    changed = [name for name in ("state_dir", "metrics") if getattr(new, name) != getattr(running, name)]
    kept: dict[str, Any] = {name: getattr(running, name) for name in changed}
    for section, names in fixed.items():
        wanted, current = getattr(new, section), getattr(running, section)
        changed += [f"{section}.{name}" for name in names if getattr(wanted, name) != getattr(current, name)]
        kept[section] = replace(wanted, **{name: getattr(current, name) for name in names})
    return replace(new, **kept), changed


def _with(section: Section, **options: Any) -> Section:
    return replace(section, **{name: value for name, value in options.items() if value})


def prepare_engine(config: Config) -> Engine:
    model = model_in_use(StateDirectory.of(config), config)
    engine = Engine(model, config, own_networks(), keep_evidence=True)
    flows = FlowSettings(capacity=64, window_capacity=64)
    inventory = InventorySettings(names=config.inventory.names, host_capacity=64, destination_capacity=64)
    _warm_up(Engine(model, replace(config, flows=flows, inventory=inventory), keep_evidence=True))
    return engine


def default_home_in_words() -> str:
    own = [network.removesuffix("/32").removesuffix("/128") for network in own_networks()]
    shown = [network for network in own if network.partition("/")[0] not in PRIVATE_ADDRESSES]
    listed = ", ".join([*shown[:_MOST_NETWORKS_SHOWN], *(["..."] if len(shown) > _MOST_NETWORKS_SHOWN else [])])
    return f"the private ranges{', ' if shown else ''}{listed} and what the link's routers advertise"


def _warm_up(engine: Engine) -> None:
    """Send one packet through every kernel, so that none is compiled or loaded while packets wait."""
    frames = np.zeros(1, FRAME)
    find_frames(np.zeros(64, np.uint8), frames, True, 0)
    frames["time"], frames["captured"], frames["link"] = SECOND, len(_EMPTY_DATAGRAM), LINKTYPE_RAW
    decoder, quality = engine.new_decoder(), LinkQuality()
    decoder.add(np.frombuffer(_EMPTY_DATAGRAM, np.uint8).copy(), frames)
    batch = decoder.take()
    rehearse_evidence()
    quality.count_packets(batch)
    sampler = TrafficSampler(lambda period: None)
    engine.observers += [quality.count_flows, partial(sampler.add_rows, engine)]
    engine.observers.append(partial(_warm_up_suppression, engine))
    list(engine.run([batch]))
    engine.inventory.identify(NO_ADDRESS)
    engine.inventory.destination_name(0)
    engine.inventory.expire(0)
    engine.inventory.is_router(NO_ADDRESS, 0)
    engine.inventory.clear()
    engine.tracker.rehearse()
    engine.observers.clear()  # They refer back to the engine, and such a cycle would keep its tables after each reload.


def _warm_up_suppression(engine: Engine, observed: Observations) -> None:
    """These kernels would otherwise wait for the first attack."""
    engine.suppressor.silence(observed, np.zeros(min(len(observed.endpoints), 1), FINDING))
