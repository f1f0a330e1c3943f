"""A report of an incident, on its way to the store and the sinks."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ids_daemon.incidents.incident import Incident
from ids_daemon.model.manifest import MEDIUM

_LONGEST_WAIT_FOR_STORE = 1.0


@dataclass(eq=False)
class Notice:
    incident: Incident
    origin: dict[str, str]
    """Where it was seen: `host`, and `in_iface` or `pcap_filename`."""
    evidence: bytes | None = None
    """A pcap that replaces the incident's earlier one."""
    owed_to: Sequence[str] = ()
    """The sinks that must get it even if the daemon is killed first."""
    interrupted: bool = False
    """The incident is closed only because the daemon stopped."""
    stored: threading.Event = field(default_factory=threading.Event)
    _made: float = field(default_factory=time.monotonic)

    @property
    def is_alert(self) -> bool:
        return self.incident.is_alert

    @property
    def pages(self) -> bool:
        return self.is_alert and self.incident.severity <= MEDIUM

    def wait_for_store(self) -> None:
        """Whoever sees an alert should find it in the store, but a store that fails must not hold alerts back."""
        self.stored.wait(self._made + _LONGEST_WAIT_FOR_STORE - time.monotonic())


class Delivered(NamedTuple):
    """A sink has taken an alert, or has given it up."""

    sink: str
    incident_id: str
    alert_number: int
