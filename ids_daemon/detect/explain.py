"""Why an incident was raised, in measured values."""

from string import Template

from ids_daemon.capture.records import ICMP, ICMP6, SECOND, protocol_name
from ids_daemon.detect.incident import Incident, Unusual
from ids_daemon.text import counted, duration


def explain(template: str, incident: Incident) -> str:
    """Fill a class's explanation. The keys below are its placeholders."""
    seconds = max(incident.last - incident.start, 0) / SECOND
    failed = incident.failed_flows * 100 // incident.flows
    phrases = {
        "flows": counted(incident.flows, "flow"),
        "connections": counted(incident.flows, "connection"),
        "packets": counted(incident.packets, "packet"),
        "sources": _several(incident.sources, "source"),
        "victims": _several(incident.victims, "host"),
        "ports": _ports(incident),
        "duration": duration(seconds),
        "rate": f"{incident.packets / max(seconds, 0.001):,.0f} packets/s",
        "size": counted(incident.payload_bytes // incident.flows, "byte"),
        "failed": f"{failed}% unanswered or aborted" if failed else "all answered",
        "unusual": ", ".join(map(_unusual, incident.unusual)) or "unlike the learned traffic",
    }
    return Template(template).safe_substitute(phrases)


def _unusual(value: Unusual) -> str:
    if value.normal_up_to is None:
        return f"port {value.value} was never served here before"
    return f"{value.feature} is {value.value:,} (normal: up to {value.normal_up_to:,})"


def _several(number: int, noun: str) -> str:
    return f"one {noun}" if number == 1 else counted(number, noun)


def _ports(incident: Incident) -> str:
    flow = incident.flow
    if incident.ports > 1:
        return counted(incident.ports, "port")
    if flow.protocol in (ICMP, ICMP6):
        return f"ICMP type {flow.src_port}"
    return f"{protocol_name(flow.protocol)} port {flow.dest_port}"
