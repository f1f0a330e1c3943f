"""Giving an incident the class that the operator gave to one like it."""

from ids_daemon.capture.records import ICMP, ICMP6
from ids_daemon.detect.incident import Incident
from ids_daemon.detect.silence import ceilings_of
from ids_daemon.model.classes import class_spec
from ids_daemon.model.site import Site
from ids_daemon.model.verdict import AT_HOME, FALSE, TRUE, Scope, Verdict


def corrected_label(incident: Incident, site: Site | None) -> str:
    """Alike means the same class and kind of flow, and not far larger in any way."""
    for verdict in reversed(site.verdicts) if site else ():
        if (
            site
            and verdict.said not in (TRUE, FALSE)
            and verdict.label == incident.label
            and _reaches(verdict, incident)
            and all((name in verdict.latest_row) == (name in incident.latest_row) for name in site.kind_columns)
            and all(incident.peak_row.get(name, 0) <= most for name, most in ceilings_of(verdict, site).items())
        ):
            return verdict.said
    return incident.label


def _reaches(verdict: Verdict, incident: Incident) -> bool:
    """A less severe class can keep an alert from its sinks, so it holds only within the verdict's scope."""
    scope, flow = verdict.covered, incident.flow
    if _within(scope, incident):
        return True
    same_attacker = scope.attackers is not None and flow.src_ip in scope.attackers
    severity = class_spec(verdict.said).severity_from(AT_HOME[incident.direction][0])
    return severity <= incident.severity and (same_attacker or scope.ports == [(flow.dest_port, flow.dest_port)])


def _within(scope: Scope, incident: Incident) -> bool:
    flow = incident.flow
    port = 0 if flow.protocol in (ICMP, ICMP6) else flow.dest_port
    ends = (scope.attackers, incident.top_sources), (scope.victims, incident.top_victims)
    return (
        all(
            all(host.ip in listed for host in hosts) if listed else scope.direction in (None, incident.direction)
            for listed, hosts in ends
        )
        and (scope.protocols is None or flow.protocol in scope.protocols)
        and (scope.ports is None or any(first <= port <= last for first, last in scope.ports))
    )
