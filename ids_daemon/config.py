"""The config file. `config/ids-daemon.yaml` explains every key."""

import os
import socket
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ids_daemon.capture.settings import CaptureSettings
from ids_daemon.detect.settings import DetectionSettings
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.output.settings import (
    EveSettings,
    EvidenceSettings,
    FileName,
    MetricsSettings,
    StoreSettings,
    SyslogSettings,
    WebhookSettings,
)

INSTALLED_CONFIG = Path("/etc/ids-daemon/ids-daemon.yaml")


class Config(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    capture: CaptureSettings = CaptureSettings()
    detection: DetectionSettings = DetectionSettings()
    model: FileName | None = None
    sensor_name: Annotated[str, Meta(min_length=1, max_length=255)] | None = None
    state_dir: FileName | None = None
    eve: EveSettings = EveSettings()
    syslog: SyslogSettings = SyslogSettings()
    webhook: WebhookSettings = WebhookSettings()
    metrics: MetricsSettings = MetricsSettings()
    store: StoreSettings = StoreSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    flows: FlowSettings = FlowSettings()

    @property
    def host(self) -> str:
        """The name that events carry."""
        return self.sensor_name or socket.gethostname()


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    from ids_daemon.typed_yaml import read_yaml  # Slow to import, and most replays have no config.

    return read_yaml(path, Config)


def installed_config() -> Path | None:
    """The service's config, if there is one that this user may read."""
    return INSTALLED_CONFIG if os.access(INSTALLED_CONFIG, os.R_OK) else None
