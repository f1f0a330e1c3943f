"""Continuing the incidents that were open when the daemon last stopped, so that a restart raises no second alert."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from msgspec.structs import replace

from ids_daemon.addresses import AddressSet
from ids_daemon.decode.records import ARP_PROTOCOL, SECOND
from ids_daemon.incidents.counters import MAX_OPEN_PORTS
from ids_daemon.incidents.extent import joined
from ids_daemon.incidents.incident import Incident, explain
from ids_daemon.model.manifest import BRUTE_FORCE, FLOOD, ClassSpec
from ids_daemon.store.notice import Notice

_SUMMED = ("flows", "packets", "payload_bytes", "failed_flows", "handshakes")
_DISTINCT = ("ports", "sources", "victims")  # The two runs may have seen the same ones, so the larger count stands.


@dataclass
class _Resumed:
    earlier: Incident
    alerts: int
    """How many it has had in both runs."""


class Resumption:
    def __init__(self, unfinished: Sequence[Notice], classes: Sequence[ClassSpec]) -> None:
        self._classes = classes
        self._waiting = sorted(unfinished, key=lambda notice: self._deadline(notice.incident))
        self._by_subject = {self._subject(notice.incident): notice for notice in self._waiting}
        self._resumed: dict[str, _Resumed] = {}

    def continued(self, incident: Incident) -> Incident | None:
        """If the report continues an incident of the earlier run, the two added up under the earlier id."""
        notice = self._by_subject.pop(self._subject(incident), None) if incident.status == "opened" else None
        if notice and incident.start <= self._deadline(notice.incident):
            self._waiting.remove(notice)
            self._resumed[incident.incident_id] = _Resumed(notice.incident, notice.incident.alert_number)
        if not (resumed := self._resumed.get(incident.incident_id)):
            return None
        if incident.status == "closed":
            del self._resumed[incident.incident_id]
        if incident.is_alert:
            incident = replace(incident, status="escalated" if _is_news(incident, resumed.earlier) else "updated")
            resumed.alerts += incident.is_alert
        whole = _added_up(resumed.earlier, resumed.alerts, incident)
        return replace(whole, explanation=explain(self._spec(whole).explanation, whole))

    def ended(self, now: int) -> list[Notice]:
        """The earlier incidents that can no longer go on, each as it was last reported."""
        ended = []
        while self._waiting and self._deadline(self._waiting[0].incident) < now:
            ended.append(notice := self._waiting.pop(0))
            if self._by_subject.get(subject := self._subject(notice.incident)) is notice:
                del self._by_subject[subject]
        return ended

    def _spec(self, incident: Incident) -> ClassSpec:
        name = incident.renamed_from or incident.label
        specs = [spec for spec in self._classes if spec.name == name] or [ClassSpec(incident.label)]
        if specs[0].hold_seconds:  # An anomaly is by source or by victim. It does not say which, so both must match.
            return replace(specs[0], grouping="pair")
        # Floods over a prefix and ARP sweeps have a spec of their own, which comes after the model's.
        return specs[-1] if incident.prefix or incident.flow.protocol == ARP_PROTOCOL else specs[0]

    def _deadline(self, incident: Incident) -> int:
        return incident.last + int(self._spec(incident).quiet_seconds * SECOND)

    def _subject(self, incident: Incident) -> tuple[str, int, bool, str, str]:
        grouping, flow = self._spec(incident).grouping, incident.flow
        if incident.behaviour:
            return incident.label, flow.vlan, False, incident.behaviour.topic, ""
        source = flow.src_ip if grouping in ("source", "pair") else ""
        victim = "" if grouping == "source" else flow.dest_ip
        if ":" in source and incident.label == BRUTE_FORCE:
            source = str(ip_network((source, 64), strict=False))
        if grouping == "prefix":
            victim = str(ip_network((victim, 48 if ":" in victim else 16), strict=False))
        return incident.label, flow.vlan, flow.protocol == ARP_PROTOCOL, source, victim


def _is_news(incident: Incident, earlier: Incident) -> bool:
    alerted_victims = earlier.extent.victims if earlier.extent else None
    sweeps = incident.status == "opened" and incident.victims > len(incident.top_victims)
    has_victims = incident.label != FLOOD and not incident.behaviour
    new_victim = (
        has_victims
        and alerted_victims
        and not sweeps
        and incident.flow.dest_ip not in AddressSet.from_texts(alerted_victims)
    )
    return incident.severity < earlier.severity or bool(new_victim)


def _added_up(earlier: Incident, alerts: int, incident: Incident) -> Incident:
    open_ports = list(dict.fromkeys([*(earlier.open_ports or ()), *(incident.open_ports or ())]))[:MAX_OPEN_PORTS]
    return replace(
        incident,
        incident_id=earlier.incident_id,
        alert_number=alerts,
        confidence=max(earlier.confidence, incident.confidence),
        severity=min(earlier.severity, incident.severity),
        doubt=earlier.doubt and incident.doubt,
        outcome="succeeded" if earlier.outcome == "succeeded" else incident.outcome,
        open_ports=open_ports or incident.open_ports,
        extent=joined(earlier.extent, incident.extent) if earlier.extent and incident.extent else incident.extent,
        start=min(earlier.start, incident.start),
        seconds=None,
        # A behaviour's detector has kept counting through the restart.
        **{name: getattr(earlier, name) + getattr(incident, name) for name in _SUMMED if not incident.behaviour},
        **{name: max(getattr(earlier, name), getattr(incident, name)) for name in _DISTINCT},
    )
