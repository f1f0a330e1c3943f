"""Incidents as EVE JSON, the event format of Suricata."""

import hashlib
import zlib
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from ids_daemon.capture.records import ICMP, ICMP6, SCTP, TCP, UDP, protocol_name
from ids_daemon.detect.incident import Incident, SampleFlow
from ids_daemon.output.community_id import community_id

_LOCAL_SIGNATURES = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def timestamp(microseconds: int) -> str:
    return moment(microseconds).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


def utc(microseconds: int) -> str:
    """For people."""
    return f"{moment(microseconds):%Y-%m-%d %H:%M:%S} UTC"


def incident_event(incident: Incident, origin: dict[str, str]) -> dict[str, Any]:
    """`origin` says where it was seen: `host`, and `in_iface` or `pcap_filename`."""
    return {
        "timestamp": timestamp(incident.time),
        "event_type": "alert" if incident.status == "opened" else "incident",
        **origin,
        **flow_fields(incident.flow),
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _LOCAL_SIGNATURES + zlib.crc32(incident.label.encode()) % _LOCAL_SIGNATURES,
            "rev": 1,
            "signature": f"ids-daemon: {incident.label}",
            "category": incident.category,
            "severity": incident.severity,
            "metadata": {"mitre_technique_id": [incident.attack_id]} if incident.attack_id else {},
        },
        "ids": {
            "incident_id": incident.incident_id,
            "class": incident.label,
            "start": timestamp(incident.start),
            "last": timestamp(incident.last),
            **{name: getattr(incident, name) for name in _DETAILS},
        },
    }


_DETAILS = (
    *("status", "explanation", "severity", "confidence", "direction", "origin", "attack_id", "model"),
    *("flows", "packets", "payload_bytes", "failed_flows", "handshakes", "ports"),
    *("sources", "victims", "top_sources", "top_victims", "unusual"),
)


def flow_fields(flow: SampleFlow) -> dict[str, Any]:
    community = community_id(flow)
    digest = hashlib.sha256(f"{community} {flow.start}".encode()).digest()
    fields: dict[str, Any] = {
        "flow_id": int.from_bytes(digest[:6]),  # Small enough for JavaScript's numbers.
        "src_ip": flow.src_ip,
        "dest_ip": flow.dest_ip,
        "proto": protocol_name(flow.protocol),
        "community_id": community,
    }
    if flow.protocol in (TCP, UDP, SCTP):
        fields |= {"src_port": flow.src_port, "dest_port": flow.dest_port}
    elif flow.protocol in (ICMP, ICMP6):
        fields |= {"icmp_type": flow.src_port, "icmp_code": flow.icmp_code}
    if flow.vlan:
        fields["vlan"] = [flow.vlan]
    return fields


def event_line(event: dict[str, Any]) -> bytes:
    return msgspec.json.encode(event) + b"\n"
