"""From the tracker's reports to incidents."""

import hashlib
from typing import Any

import numpy as np
from msgspec.structs import replace

from ids_daemon.addresses import address_of
from ids_daemon.decode.records import TCP, UDP, Record
from ids_daemon.detectors.base import Unusual
from ids_daemon.features.endpoints import endpoints_of
from ids_daemon.features.extractor import Rows
from ids_daemon.incidents.candidates import LATEST, PEAK, Report
from ids_daemon.incidents.counters import distinct_peers
from ids_daemon.incidents.extent import extent_of
from ids_daemon.incidents.flow_summary import ATTACKER, VICTIM
from ids_daemon.incidents.incident import Incident, LeadFlow, Origin, Source, Status, Victim, explain
from ids_daemon.incidents.judge import Judge
from ids_daemon.incidents.suppression import corrected_label
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import ClassSpec, class_spec
from ids_daemon.model.site import AT_HOME, Direction

_STATUSES: tuple[Status, ...] = ("opened", "updated", "closed")
_DIRECTIONS: dict[tuple[bool, ...], Direction] = {at_home: name for name, at_home in AT_HOME.items()}
_SHOWN_PEERS = 5


class Describer:
    def __init__(self, model: Model, judge: Judge, names: list[str]) -> None:
        self._model, self._judge, self._names = model, judge, names

    def describe(self, report: Report, earlier: Incident | None) -> Incident:
        """`earlier` is this incident's previous report, whose identity it keeps."""
        case, top, rows, peers, ports = report
        spec = self._judge.specs[case["label"]]
        order = np.argsort(-case["top_packets"][: case["top_used"]], kind="stable")
        lead = top[order[0]]
        flow, at_home = _sample(lead), tuple(self._judge.home.contains(lead["address"]).tolist())
        sources, victims = _endpoints(case, top, order[:_SHOWN_PEERS], flow)
        many_victims = case["peer_party"] == VICTIM
        incident = Incident(
            incident_id=earlier.incident_id if earlier else _identifier(spec.name, lead),
            status=_STATUSES[case["status"]],
            time=int(case["seen"] + case["shift"]),
            start=int(case["start"]),
            last=int(case["last"]),
            flows=int(case["flows"]),
            packets=int(case["packets"]),
            ports=int(case["ports"]),
            **_classified(spec, at_home[ATTACKER]),
            confidence=round(float(case["score_sum"] / case["flags"]), 2),
            direction=_DIRECTIONS[at_home],
            origin=_origin(case, top, sources[0]),
            explanation="",
            model=self._model.identity,
            flow=flow,
            payload_bytes=int(case["payload"]),
            failed_flows=int(case["failed"]),
            handshakes=int(case["proven"]),
            sources=1 if many_victims else distinct_peers(case),
            victims=distinct_peers(case) if many_victims else 1,
            top_sources=sources,
            top_victims=victims,
            extent=extent_of(case, peers, ports, flow.src_ip, flow.dest_ip),
            unusual=self._unusual(case, rows[LATEST:PEAK]) or (earlier.unusual if earlier else []),
            latest_row=self._by_name(rows[LATEST]),
            peak_row=self._by_name(rows[PEAK]),
        )
        label = earlier.label if earlier else corrected_label(incident, self._model.parts.site)
        if label != spec.name:
            incident = replace(incident, renamed_from=spec.name, **_classified(class_spec(label), at_home[ATTACKER]))
        return replace(incident, attack_id=technique_of(incident), explanation=explain(spec.explanation, incident))

    def _by_name(self, row: np.ndarray) -> dict[str, float]:
        return {name: round(value, 3) for name, value in zip(self._names, row.tolist(), strict=True) if value}

    def _unusual(self, case: Record, latest: np.ndarray) -> list[Unusual]:
        view = case["label"] - self._judge.first_anomaly
        if view < 0 or not self._judge.site:
            return []
        update = np.array([case["look"]])
        return self._judge.site.unusual(endpoints_of(Rows(latest, update, np.zeros(1, np.int64))), latest, view)


def _classified(spec: ClassSpec, from_home: bool) -> dict[str, Any]:
    severity = spec.severity_from(from_home)
    return {"label": spec.name, "category": spec.category, "attack_id": spec.attack_id, "severity": severity}


def _endpoints(case: Record, top: np.ndarray, shown: np.ndarray, flow: LeadFlow) -> tuple[list[Source], list[Victim]]:
    flows, packets = int(case["flows"]), int(case["packets"])
    peers = [
        Source(
            str(address_of(top[place]["address"][case["peer_party"]])),
            int(case["top_flows"][place]),
            int(case["top_packets"][place]),
            bool(case["top_proven"][place]),
        )
        for place in shown
    ]
    if case["peer_party"] == ATTACKER:
        return peers, [Victim(flow.dest_ip, flows, packets)]
    victims = [Victim(peer.ip, peer.flows, peer.packets) for peer in peers]
    return [Source(flow.src_ip, flows, packets, bool(case["proven"]))], victims


def _sample(lead: Record) -> LeadFlow:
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


def _origin(case: Record, top: np.ndarray, busiest: Source) -> Origin:
    if busiest.handshake:
        return "proven"
    peers = top[: case["top_used"]]
    # Unrelated hosts that all send from one UDP port are servers that answer a forged request.
    one_service = (peers["protocol"] == UDP).all() and len(set(peers["port"][:, ATTACKER]) - {0}) == 1
    several_sources = case["peer_party"] == ATTACKER and len(peers) > 2
    return "reflected" if 2 * case["replies"] > case["flows"] or (several_sources and one_service) else "unproven"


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
