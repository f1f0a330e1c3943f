"""From the tracker's reports to incidents."""

import hashlib
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network

import numpy as np
from msgspec.structs import replace

from ids_daemon.capture.records import UDP, Record, ip_address
from ids_daemon.detect.explain import explain
from ids_daemon.detect.incident import Direction, Incident, Origin, SampleFlow, Source, Status, Victim
from ids_daemon.detect.sightings import ATTACKER, VICTIM
from ids_daemon.detect.tally import distinct_peers
from ids_daemon.model.classes import ClassSpec

Networks = Sequence[IPv4Network | IPv6Network]

_STATUSES: tuple[Status, ...] = ("opened", "updated", "closed")
_DIRECTIONS: dict[tuple[bool, ...], Direction] = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}
_SHOWN_PEERS = 5


def describe(
    case: Record, top: np.ndarray, spec: ClassSpec, model: str, home: Networks, earlier: Incident | None
) -> Incident:
    """`earlier` is this incident's previous report, whose identity it keeps."""
    order = np.argsort(-case["top_packets"][: case["top_used"]], kind="stable")
    lead = top[order[0]]
    flow = _sample(lead)
    at_home = tuple(any(ip_address(halves) in network for network in home) for halves in lead["address"])
    flows, packets = int(case["flows"]), int(case["packets"])
    peers = [
        Source(
            str(ip_address(top[place]["address"][case["peer_party"]])),
            int(case["top_flows"][place]),
            int(case["top_packets"][place]),
            bool(case["top_proven"][place]),
        )
        for place in order[:_SHOWN_PEERS]
    ]
    if many_victims := case["peer_party"] == VICTIM:
        sources = [Source(flow.src_ip, flows, packets, bool(case["proven"]))]
        victims = [Victim(peer.ip, peer.flows, peer.packets) for peer in peers]
    else:
        sources, victims = peers, [Victim(flow.dest_ip, flows, packets)]
    incident = Incident(
        incident_id=earlier.incident_id if earlier else _identifier(spec.name, lead),
        status=_STATUSES[case["status"]],
        time=int(case["seen"] + case["shift"]),
        start=int(case["start"]),
        last=int(case["last"]),
        label=spec.name,
        category=spec.category,
        attack_id=spec.attack_id,
        severity=spec.severity if at_home[ATTACKER] else spec.inbound_severity,
        confidence=round(float(case["score_sum"] / case["flags"]), 2),
        direction=_DIRECTIONS[at_home],
        origin=_origin(case, top, sources[0]),
        explanation="",
        model=model,
        flow=flow,
        flows=flows,
        packets=packets,
        payload_bytes=int(case["payload"]),
        failed_flows=int(case["failed"]),
        handshakes=int(case["proven"]),
        ports=int(case["ports"]),
        sources=1 if many_victims else distinct_peers(case),
        victims=distinct_peers(case) if many_victims else 1,
        top_sources=sources,
        top_victims=victims,
    )
    return replace(incident, explanation=explain(spec.explanation, incident))


def _sample(lead: Record) -> SampleFlow:
    return SampleFlow(
        src_ip=str(ip_address(lead["address"][ATTACKER])),
        src_port=int(lead["port"][ATTACKER]),
        dest_ip=str(ip_address(lead["address"][VICTIM])),
        dest_port=int(lead["port"][VICTIM]),
        **{name: int(lead[name]) for name in ("protocol", "icmp_code", "vlan", "interface", "start")},
    )


def _identifier(label: str, lead: Record) -> str:
    facts = f"{label} {lead['start']} {lead['zone']} {lead['address'].tolist()} {lead['port'].tolist()}"
    return hashlib.sha256(facts.encode()).hexdigest()[:12]


def _origin(case: Record, top: np.ndarray, busiest: Source) -> Origin:
    if busiest.handshake:
        return "proven"
    peers = top[: case["top_used"]]
    # Unrelated hosts that all send from one UDP port are servers that answer a forged request.
    one_service = (peers["protocol"] == UDP).all() and len(set(peers["port"][:, ATTACKER]) - {0}) == 1
    several_sources = case["peer_party"] == ATTACKER and len(peers) > 2
    return "reflected" if 2 * case["replies"] > case["flows"] or (several_sources and one_service) else "unproven"
