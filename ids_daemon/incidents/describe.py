"""Turning a candidate's counters into an incident: its hosts, severity, ATT&CK technique and explanation."""

import hashlib
import ipaddress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ids_daemon.addresses import address_of, address_texts
from ids_daemon.decode.records import SECOND, TCP, UDP, Record, protocol_name
from ids_daemon.detectors.base import Observations
from ids_daemon.detectors.behaviour import Behaviour
from ids_daemon.detectors.registry import DetectorSet
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import TICK_LENGTH
from ids_daemon.incidents.candidates import LATEST, PEAK, SAMPLE_SIZE, Tables
from ids_daemon.incidents.extent import extent_of
from ids_daemon.incidents.familiarity import familiarity_of
from ids_daemon.incidents.flow_summary import ATTACKER, VICTIM, service_of
from ids_daemon.incidents.hosts import distinct_hosts
from ids_daemon.incidents.incident import Incident, LeadFlow, OpenPort, Origin, Rate, Source, Status, Victim, explain
from ids_daemon.incidents.rules.guessing import outcome_of
from ids_daemon.incidents.suppression import corrected_label
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.inventory.records import CHANNEL_KEY
from ids_daemon.model.manifest import BEACON, BRUTE_FORCE, FLOOD, HIGH, LOW, SCAN, SLOW_DOS, ClassSpec, named_class
from ids_daemon.model.site import AT_HOME, Direction, Unusual

_DIRECTIONS: dict[tuple[bool, ...], Direction] = {at_home: name for name, at_home in AT_HOME.items()}
_SHOWN_HOSTS = 5
_FIRST_ROW = np.zeros(1, np.int64)
_DOUBTFUL = 0.4  # Doubt multiplies the confidence by this.
_MINOR_SOURCE = 0.05  # A source with less than this share of the busiest one's packets is not named.
_SERVICE_DISCOVERY, _ACTIVE_SCANNING = "T1046", "T1595"
_NETWORK_DOS, _OS_EXHAUSTION_FLOOD, _SERVICE_EXHAUSTION_FLOOD = "T1498", "T1499.001", "T1499.002"


class Describer:
    """Times that it is given are the engine's."""

    def __init__(self, detectors: DetectorSet, inventory: Inventory) -> None:
        self._detectors, self._inventory = detectors, inventory
        self.in_detail = True
        """The extent, the rate and the feature rows are much of a report's work, and no event shows them."""
        self._model, self._names = detectors.setup.model, np.array(detectors.setup.column_names, object)

    def alert(
        self,
        tables: Tables,
        slot: int,
        time: int,
        doubt: str | None,
        earlier: Incident | None,
        victim: int | None = None,
    ) -> Incident:
        """With `victim`, a place among the most active, the alert is about that host."""
        incident = self._measure(tables, slot, "escalated" if earlier else "opened", time, earlier, victim)
        severity, confidence = incident.severity, incident.confidence
        if doubt:
            severity, confidence = max(severity, LOW), round(confidence * _DOUBTFUL, 2)
        elif incident.outcome == "succeeded":
            severity = HIGH
        if earlier:
            severity, confidence = min(severity, earlier.severity), max(confidence, earlier.confidence)
        number = earlier.alert_number + 1 if earlier else 1
        return self._worded(
            tables, slot, incident, severity=severity, confidence=confidence, doubt=doubt, alert_number=number
        )

    def progress(self, tables: Tables, slot: int, status: Status, time: int, earlier: Incident) -> Incident:
        """A report between alerts. It keeps the judgement of the latest one."""
        incident = self._measure(tables, slot, status, time, earlier, None)
        confidence = max(earlier.confidence, 0 if earlier.doubt else incident.confidence)
        kept = {name: getattr(earlier, name) for name in ("severity", "doubt", "alert_number")}
        return self._worded(tables, slot, incident, confidence=confidence, **kept)

    def _worded(self, tables: Tables, slot: int, incident: Incident, **judged: Any) -> Incident:
        incident = replace(incident, attack_id=technique_of(incident), **judged)
        return replace(incident, explanation=explain(self._spec(tables, slot).explanation, incident))

    def _spec(self, tables: Tables, slot: int) -> ClassSpec:
        return self._detectors.classes[tables.candidates[slot]["label"]]

    def _measure(
        self, tables: Tables, slot: int, status: Status, time: int, earlier: Incident | None, victim_place: int | None
    ) -> Incident:
        candidate, rows, hosts = tables.candidates[slot], tables.rows[slot], tables.counters.hosts
        spec = self._spec(tables, slot)
        has_victims = spec.grouping == "source"
        in_detail = self.in_detail or self._model.parts.site is not None  # A site's verdicts are matched by the rows.
        source_flows, sources = self._top(tables, slot, ATTACKER)
        victim_flows, victims = self._top(tables, slot, VICTIM)
        lead = victim_flows[0] if has_victims else source_flows[0]
        if victim_place is not None:
            lead = hosts.top[slot, VICTIM, victim_place]
        if behaviour := self._detectors.setup.behaviours.get(int(candidate["behaviour"])):
            lead = tables.samples[slot, (candidate["samples"] - 1) % SAMPLE_SIZE]
            if spec.name == BEACON:
                known = familiarity_of(self._inventory, behaviour, lead)
                behaviour = replace(behaviour, summary=f"{behaviour.summary}; {known}")
        at_home = tuple(self._inventory.home.contains(lead["address"]).tolist())
        attacker = self._inventory.identify(lead["address"][ATTACKER], lead["zone"])
        victim = self._inventory.identify(lead["address"][VICTIM], lead["zone"], lead["address"][ATTACKER])
        flow, prefix = _lead_flow(lead), _victims_prefix(tables, slot) if spec.grouping == "prefix" else None
        start, seconds = _span(candidate, spec)
        incident = Incident(
            incident_id=earlier.incident_id if earlier else _identifier(spec.name, lead),
            status=status,
            time=int(time + candidate["latest"]["clock_offset"]),
            start=start,
            last=max(int(candidate["last"]), start),
            seconds=seconds,
            flows=int(candidate["flows"]),
            packets=int(candidate["packets"]),
            ports=int(candidate["ports"]),
            **_classified(spec, at_home[ATTACKER]),
            confidence=round(float(candidate["score_sum"] / candidate["findings"]), 2),
            direction=_DIRECTIONS[at_home],
            origin=_origin(candidate, source_flows, any(host.handshake for host in sources if host.ip == flow.src_ip)),
            explanation="",
            model=self._model.identity,
            flow=flow,
            src_name=attacker.name,
            dest_name=victim.name,
            src_mac=attacker.mac,
            prefix=str(prefix) if prefix else None,
            payload_bytes=int(candidate["payload"]),
            failed_flows=int(candidate["failed"]),
            handshakes=int(candidate["proven"]),
            sources=min(distinct_hosts(hosts.counts[slot, ATTACKER]), int(candidate["flows"])),
            victims=min(distinct_hosts(hosts.counts[slot, VICTIM]), int(candidate["flows"])),
            top_sources=sources,
            top_victims=[Victim(host.ip, host.flows, host.packets) for host in victims],
            # An alert's victims are no news in a later one.
            extent=extent_of(tables, slot, prefix) if in_detail or (has_victims and status == "opened") else None,
            rate=_rate(candidate) if in_detail and not behaviour else None,
            open_ports=_open_ports(tables, slot) if spec.name == SCAN else None,
            unusual=self._unusual(tables, slot) or (earlier.unusual if earlier else []),
            latest_row=self._by_name(rows[LATEST]) if in_detail else {},
            peak_row=self._by_name(rows[PEAK]) if in_detail else {},
        )
        if behaviour:
            incident = _with_behaviour(incident, behaviour, earlier)
        label = earlier.label if earlier else corrected_label(incident, self._model.parts.site)
        if label != spec.name:
            incident = replace(incident, renamed_from=spec.name, **_classified(named_class(label), at_home[ATTACKER]))
        if label == BRUTE_FORCE:  # Whoever has got in may use the password many times.
            incident = replace(
                incident, outcome="succeeded" if earlier and earlier.outcome == "succeeded" else outcome_of(candidate)
            )
        return incident

    def _top(self, tables: Tables, slot: int, role: int) -> tuple[np.ndarray, list[Source]]:
        """A flow of each of the most active hosts, the busiest first, and what the first few of them did."""
        hosts = tables.counters.hosts
        count = hosts.counts[slot, role]["top"]
        flows, activity = hosts.top[slot, role, :count], hosts.activity[slot, role, :count]
        if count > 1:
            order = (-activity["packets"]).argsort(kind="stable")
            flows, activity = flows.take(order), activity.take(order)
        if role == ATTACKER and count > 1 and self._spec(tables, slot).name in (FLOOD, SLOW_DOS):
            named = ~self._is_customer(tables.candidates[slot], flows, activity)
            flows, activity = (flows.compress(named), activity.compress(named)) if named.any() else (flows, activity)
        texts = address_texts(flows["address"][:_SHOWN_HOSTS, role])
        counts = (activity[name][:_SHOWN_HOSTS].tolist() for name in ("flows", "packets", "proven"))
        shown = zip(texts, *counts, strict=True)
        return flows, [Source(text, number, packets, bool(proven)) for text, number, packets, proven in shown]

    def _is_customer(self, candidate: Record, flows: np.ndarray, activity: np.ndarray) -> np.ndarray:
        """Which sources sent next to nothing, or have had real exchanges with the service and do not stand out."""
        contacts, ends = self._inventory.tables.contacts, flows["address"]
        service = service_of(flows, VICTIM)
        use = self._inventory.entries(
            contacts, CHANNEL_KEY, flows[0]["zone"], ends[:, ATTACKER], ends[:, VICTIM], service
        )
        known = (use["value"] > 0) & (
            (use["first"] < candidate["start"]) | (2 * candidate["failed"] > candidate["flows"])
        )
        minor = activity["packets"] < _MINOR_SOURCE * activity["packets"][0]
        return minor | (known & (activity["packets"] < _MINOR_SOURCE * candidate["packets"]))

    def _by_name(self, row: np.ndarray) -> dict[str, float]:
        shown = np.flatnonzero(row)
        return dict(zip(self._names[shown].tolist(), row[shown].astype(np.float64).round(3).tolist(), strict=True))

    def _unusual(self, tables: Tables, slot: int) -> list[Unusual]:
        evidence = Rows(tables.rows[slot, LATEST:PEAK], tables.candidates["latest"][slot : slot + 1], _FIRST_ROW)
        return self._detectors.unusual_values(int(tables.candidates[slot]["label"]), Observations(evidence))


def _with_behaviour(incident: Incident, behaviour: Behaviour, earlier: Incident | None) -> Incident:
    """The detector has counted far more than its few findings."""
    flow, count = incident.flow, behaviour.count
    # The totals are shared out among the victims as the reports were.
    reports, packets = incident.flows, behaviour.packets
    # A spoofer may be at another's address, and one that answers for names has been given one of those.
    is_own_name = behaviour.mac in (None, incident.src_mac) and (incident.src_name or "?") not in behaviour.summary
    return replace(
        incident,
        incident_id=earlier.incident_id if earlier else _digest(f"{incident.incident_id} {behaviour.topic}"),
        behaviour=behaviour,
        start=behaviour.start,
        seconds=max(incident.last - behaviour.start, 0) / SECOND,
        flows=count,
        packets=behaviour.packets,
        payload_bytes=behaviour.payload_bytes,
        failed_flows=behaviour.failed,
        dest_name=behaviour.name or incident.dest_name,
        src_mac=behaviour.mac or incident.src_mac,
        src_name=incident.src_name if is_own_name else None,
        sources=1,
        top_sources=[Source(flow.src_ip, count, behaviour.packets, False)],
        top_victims=[
            Victim(one.ip, count * one.flows // reports, packets * one.flows // reports) for one in incident.top_victims
        ],
    )


def _rate(candidate: Record) -> Rate:
    packets = candidate["rate"][: max(np.flatnonzero(candidate["rate"]), default=0) + 1]
    start = candidate["rate_origin"] + candidate["start"] - candidate["engine_start"]
    return Rate(int(start), TICK_LENGTH << int(candidate["rate_doublings"]), packets.tolist())


def _span(candidate: Record, spec: ClassSpec) -> tuple[int, float]:
    """Its start, and its length in seconds."""
    start, first, last = (int(candidate[name]) for name in ("start", "engine_start", "engine_last"))
    if spec.hold_seconds:  # A connection may have been ordinary for hours before it became an anomaly.
        late = max(int(candidate["first_change"]) - first, 0)
        start, first = start + late, first + late
    if spec.name == SLOW_DOS:  # Connections are held between their packets too.
        last = max(last, int(candidate["latest"]["time"]))
    return start, max(last - first, 0) / SECOND


def _classified(spec: ClassSpec, from_home: bool) -> dict[str, Any]:
    severity = spec.severity_from(from_home)
    return {"label": spec.name, "category": spec.category, "attack_id": spec.attack_id, "severity": severity}


def _victims_prefix(tables: Tables, slot: int) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    """The smallest that holds them all."""
    counts = tables.counters.hosts.counts[slot, VICTIM]
    first, last = address_of(counts["lowest"]), address_of(counts["highest"])
    return ipaddress.ip_network((first, first.max_prefixlen - (int(first) ^ int(last)).bit_length()), strict=False)


def _open_ports(tables: Tables, slot: int) -> list[OpenPort]:
    found = np.sort(
        tables.counters.open_ports[slot, : tables.candidates[slot]["open_ports"]], order="port", kind="stable"
    )
    return [
        OpenPort(str(address_of(one["address"])), int(one["port"]), protocol_name(one["protocol"])) for one in found
    ]


def _lead_flow(lead: Record) -> LeadFlow:
    source, destination = address_texts(lead["address"])
    return LeadFlow(
        src_ip=source,
        src_port=int(lead["port"][ATTACKER]),
        dest_ip=destination,
        dest_port=int(lead["port"][VICTIM]),
        **{name: int(lead[name]) for name in ("protocol", "icmp_code", "vlan", "interface", "start")},
    )


def _identifier(label: str, lead: Record) -> str:
    return _digest(f"{label} {lead['start']} {lead['zone']} {lead['address'].tolist()} {lead['port'].tolist()}")


def _digest(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:12]


def _origin(candidate: Record, sources: np.ndarray, proven: bool) -> Origin:
    if proven:
        return "proven"
    # Unrelated hosts that all send from one UDP port are servers that answer a forged request.
    one_service = (sources["protocol"] == UDP).all() and len(set(sources["port"][:, ATTACKER]) - {0}) == 1
    return (
        "reflected"
        if 2 * candidate["replies"] > candidate["flows"] or (len(sources) > 2 and one_service)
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
