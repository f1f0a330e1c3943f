"""The MITRE ATT&CK technique of an incident. A class names a general one, which the incident's facts may refine."""

from ids_daemon.capture.records import TCP
from ids_daemon.detect.incident import Incident

_SERVICE_DISCOVERY, _ACTIVE_SCANNING = "T1046", "T1595"
_NETWORK_DOS, _OS_EXHAUSTION_FLOOD, _SERVICE_EXHAUSTION_FLOOD = "T1498", "T1499.001", "T1499.002"


def technique_of(incident: Incident) -> str | None:
    if incident.attack_id == _SERVICE_DISCOVERY and incident.direction in ("inbound", "external"):
        return _ACTIVE_SCANNING
    if incident.attack_id == _NETWORK_DOS and incident.flow.protocol == TCP and incident.origin != "reflected":
        # An overwhelmed server leaves many of a request flood's connections unanswered.
        makes_requests = incident.payload_bytes and incident.failed_flows < 0.8 * incident.flows
        return _SERVICE_EXHAUSTION_FLOOD if makes_requests else _OS_EXHAUSTION_FLOOD
    return incident.attack_id
