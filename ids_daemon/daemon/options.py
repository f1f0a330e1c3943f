"""The daemon's settings: its config file, with the command line's options on top."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ids_daemon.config import ANY, Config, load_config
from ids_daemon.sources.interfaces import default_interface

Section = TypeVar("Section", bound=Struct)

# `any` shows a packet on each port of a bridge, and both inside and outside its VLAN or tunnel.
_ON_EVERY_INTERFACE = {"drop_duplicates": True, "separate_vlans": False}


@dataclass(frozen=True)
class Options:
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
    """The new config with what only a restart can change put back, and the names of those keys."""
    fixed = {"capture": ("promiscuous", "ring_mb"), "evidence": ("packets", "payload_bytes")}
    changed = [name for name in ("state_dir", "metrics") if getattr(new, name) != getattr(running, name)]
    kept: dict[str, Any] = {name: getattr(running, name) for name in changed}
    for section, names in fixed.items():
        wanted, current = getattr(new, section), getattr(running, section)
        changed += [f"{section}.{name}" for name in names if getattr(wanted, name) != getattr(current, name)]
        kept[section] = replace(wanted, **{name: getattr(current, name) for name in names})
    return replace(new, **kept), changed


def _with(section: Section, **options: Any) -> Section:
    return replace(section, **{name: value for name, value in options.items() if value})
