"""Giving an incident the class that the operator gave to one like it."""

from ids_daemon.detect.incident import Incident
from ids_daemon.detect.silence import ceilings_of
from ids_daemon.model.site import FALSE, TRUE, Site


def corrected_label(incident: Incident, site: Site | None) -> str:
    """Alike means the same class and kind of flow, the same attacker or port, and not far larger in any way."""
    for verdict in reversed(site.verdicts) if site else ():
        if (
            site
            and verdict.said not in (TRUE, FALSE)
            and verdict.label == incident.label
            and (incident.flow.src_ip in verdict.attackers or incident.flow.dest_port == verdict.port)
            and all((name in verdict.latest_row) == (name in incident.latest_row) for name in site.kind_columns)
            and all(incident.peak_row.get(name, 0) <= most for name, most in ceilings_of(verdict, site).items())
        ):
            return verdict.said
    return incident.label
