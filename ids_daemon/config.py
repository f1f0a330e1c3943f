"""The config file. `config/ids-daemon.yaml` explains every key."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ids_daemon.detect.settings import DetectionSettings, Network
from ids_daemon.errors import UserError
from ids_daemon.flows.settings import FlowSettings


class Config(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    model: str = "default"
    detection: DetectionSettings = DetectionSettings()
    flows: FlowSettings = FlowSettings()


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    import yaml  # Slow to import, and most replays have no config.

    try:
        text = path.read_bytes()
        return msgspec.convert(yaml.safe_load(text) or {}, Config, dec_hook=_decode)
    except OSError as error:
        raise UserError(f"cannot read the config {path}: {error.strerror}; check the path") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}") from error


def _decode(kind: type, value: Any) -> Any:
    return Network(value)
