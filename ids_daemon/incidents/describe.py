"""Turning a candidate's counters into an incident: its hosts, severity, ATT&CK technique and explanation."""

import hashlib
from typing import Any

import numpy as np
from msgspec.structs import replace

from ids_daemon.addresses import address_of
from ids_daemon.decode.records import TCP, UDP, Record
from ids_daemon.detectors.base import Observations
from ids_daemon.detectors.registry import DetectorSet
from ids_daemon.features.extractor import Rows
from ids_daemon.incidents.candidates import LATEST, PEAK, Tables
from ids_daemon.incidents.counters import distinct_peers
from ids_daemon.incidents.extent import extent_of
from ids_daemon.incidents.flow_summary import ATTACKER, VICTIM
from ids_daemon.incidents.incident import Incident, LeadFlow, Origin, Source, Status, Victim, explain
from ids_daemon.incidents.suppression import corrected_label
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.model.manifest import ClassSpec, class_spec
from ids_daemon.model.site import AT_HOME, Direction, Unusual

_STATUSES: tuple[Status, ...] = ("opened", "updated", "closed")
_DIRECTIONS: dict[tuple[bool, ...], Direction] = {at_home: name for name, at_home in AT_HOME.items()}
_SHOWN_PEERS = 5
_SERVICE_DISCOVERY, _ACTIVE_SCANNING = "T1046", "T1595"
_NETWORK_DOS, _OS_EXHAUSTION_FLOOD, _SERVICE_EXHAUSTION_FLOOD = "T1498", "T1499.001", "T1499.002"


class Describer:
    def __init__(self, detectors: DetectorSet, inventory: Inventory) -> None:
        self._detectors, self._inventory = detectors, inventory
        self._model, self._names = detectors.setup.model, detectors.setup.column_names

    def describe(self, tables: Tables, slot: int, status: int, time: int, earlier: Incident | None) -> Incident:
        """`time` is the engine's. `earlier` is this incident's previous report, whose id and class it keeps."""
        candidate, rows, top = tables.candidates[slot], tables.rows[slot], tables.counters.top[slot]
        peers, ports = tables.counters.peers[slot], tables.counters.sketches[slot]["ports"]
        spec = self._detectors.classes[candidate["label"]]
        order = np.argsort(-candidate["top_packets"][: candidate["top_used"]], kind="stable")
        lead = top[order[0]]
        flow, at_home = _lead_flow(lead), tuple(self._inventory.home.contains(lead["address"]).tolist())
        sources, victims = _top_hosts(candidate, top, order[:_SHOWN_PEERS], flow)
        attacker = self._inventory.identify(lead["address"][ATTACKER], lead["zone"])
        victim = self._inventory.identify(lead["address"][VICTIM], lead["zone"], lead["address"][ATTACKER])
        many_victims = candidate["peer_role"] == VICTIM
        incident = Incident(
            incident_id=earlier.incident_id if earlier else _identifier(spec.name, lead),
            status=_STATUSES[status],
            time=int(time + candidate["latest"]["clock_offset"]),
            start=int(candidate["start"]),
            last=int(candidate["last"]),
            flows=int(candidate["flows"]),
            packets=int(candidate["packets"]),
            ports=int(candidate["ports"]),
            **_classified(spec, at_home[ATTACKER]),
            confidence=round(float(candidate["score_sum"] / candidate["findings"]), 2),
            direction=_DIRECTIONS[at_home],
            origin=_origin(candidate, top, sources[0]),
            explanation="",
            model=self._model.identity,
            flow=flow,
            src_name=attacker.name,
            dest_name=victim.name,
            src_mac=attacker.mac,
            payload_bytes=int(candidate["payload"]),
            failed_flows=int(candidate["failed"]),
            handshakes=int(candidate["proven"]),
            sources=1 if many_victims else distinct_peers(candidate),
            victims=distinct_peers(candidate) if many_victims else 1,
            top_sources=sources,
            top_victims=victims,
            extent=extent_of(candidate, peers, ports, flow.src_ip, flow.dest_ip),
            unusual=self._unusual(candidate, rows[LATEST:PEAK]) or (earlier.unusual if earlier else []),
            latest_row=self._by_name(rows[LATEST]),
            peak_row=self._by_name(rows[PEAK]),
        )
        label = earlier.label if earlier else corrected_label(incident, self._model.parts.site)
        if label != spec.name:
            incident = replace(incident, renamed_from=spec.name, **_classified(class_spec(label), at_home[ATTACKER]))
        return replace(incident, attack_id=technique_of(incident), explanation=explain(spec.explanation, incident))

    def _by_name(self, row: np.ndarray) -> dict[str, float]:
        return {name: round(value, 3) for name, value in zip(self._names, row.tolist(), strict=True) if value}

    def _unusual(self, candidate: Record, latest: np.ndarray) -> list[Unusual]:
        evidence = Rows(latest, np.array([candidate["latest"]]), np.zeros(1, np.int64))
        return self._detectors.unusual_values(int(candidate["label"]), Observations(evidence))


def _classified(spec: ClassSpec, from_home: bool) -> dict[str, Any]:
    severity = spec.severity_from(from_home)
    return {"label": spec.name, "category": spec.category, "attack_id": spec.attack_id, "severity": severity}


def _top_hosts(
    candidate: Record, top: np.ndarray, shown: np.ndarray, flow: LeadFlow
) -> tuple[list[Source], list[Victim]]:
    flows, packets = int(candidate["flows"]), int(candidate["packets"])
    peers = [
        Source(
            str(address_of(top[place]["address"][candidate["peer_role"]])),
            int(candidate["top_flows"][place]),
            int(candidate["top_packets"][place]),
            bool(candidate["top_proven"][place]),
        )
        for place in shown
    ]
    if candidate["peer_role"] == ATTACKER:
        return peers, [Victim(flow.dest_ip, flows, packets)]
    victims = [Victim(peer.ip, peer.flows, peer.packets) for peer in peers]
    return [Source(flow.src_ip, flows, packets, bool(candidate["proven"]))], victims


def _lead_flow(lead: Record) -> LeadFlow:
    return LeadFlow(
        src_ip=str(address_of(lead["address"][ATTACKER])),
        src_port=int(lead["port"][ATTACKER]),
        dest_ip=str(address_of(lead["address"][VICTIM])),
        dest_port=int(lead["port"][VICTIM]),
        **{name: int(lead[name]) for name in ("protocol", "icmp_code", "vlan", "interface", "start")},
    )


def _identifier(label: str, lead: Record) -> str:
    facts = f"{label} {lead['start']} {lead['zone']} {lead['address'].tolist()} {lead['port'].tolist()}"
    return hashlib.sha256(facts.encode()).hexdigest()[:12]


def _origin(candidate: Record, top: np.ndarray, busiest: Source) -> Origin:
    if busiest.handshake:
        return "proven"
    peers = top[: candidate["top_used"]]
    # Unrelated hosts that all send from one UDP port are servers that answer a forged request.
    one_service = (peers["protocol"] == UDP).all() and len(set(peers["port"][:, ATTACKER]) - {0}) == 1
    several_sources = candidate["peer_role"] == ATTACKER and len(peers) > 2
    return (
        "reflected"
        if 2 * candidate["replies"] > candidate["flows"] or (several_sources and one_service)
        else "unproven"
    )


def technique_of(incident: Incident) -> str | None:
    """A class names a general ATT&CK technique, which the incident's facts may refine."""
    if incident.attack_id == _SERVICE_DISCOVERY and incident.direction in ("inbound", "external"):
        return _ACTIVE_SCANNING
    if incident.attack_id == _NETWORK_DOS and incident.flow.protocol == TCP and incident.origin != "reflected":
        # An overwhelmed server leaves many of a request flood's connections unanswered.
        makes_requests = incident.payload_bytes and incident.failed_flows < 0.8 * incident.flows
        return _SERVICE_EXHAUSTION_FLOOD if makes_requests else _OS_EXHAUSTION_FLOOD
    return incident.attack_id
