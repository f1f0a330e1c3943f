"""Giving a verdict on an incident, and working out what it covers."""

import re
from collections.abc import Sequence

from ids_daemon.addresses import AddressSet
from ids_daemon.app.classes import known_class
from ids_daemon.config import Config
from ids_daemon.decode.records import ICMP, ICMP6
from ids_daemon.errors import UsageError
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.site import FALSE, TRUE, Scope, Verdict, protocols_in
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.triage import Action
from ids_daemon.store.verdicts import save_verdicts

_MEANT = dict.fromkeys(("no", "fp", "normal", "benign", "false-positive"), "false") | {"yes": "true", "tp": "true"}


def mark(
    state: StateDirectory,
    config: Config,
    action: Action,
    incidents: Sequence[Incident],
    said: str,
    new_class: bool = False,
) -> list[Verdict]:
    """Store a verdict on each: false, true, or a class. A class that nothing has yet needs `new_class`."""
    state.require_writable()
    if (said := checked_verdict(said)) not in (TRUE, FALSE) and not new_class:
        try:
            said = known_class(state, config, said, [FALSE, TRUE, *(incident.label for incident in incidents)])
        except UsageError as error:
            raise UsageError(f"{error}; --new-class makes a class of it") from error
    save_verdicts(state, verdicts := [verdict_on(incident, said) for incident in incidents], action)
    return verdicts


def checked_verdict(said: str) -> str:
    said = said.strip().lower()
    if said in _MEANT:
        raise UsageError(f"{said} is no verdict; did you mean {_MEANT[said]}?")
    if not re.fullmatch(r"[\w-]{1,40}", said):
        raise UsageError("say false, true, or a class name of letters, digits and hyphens")
    return said


def verdict_on(incident: Incident, said: str) -> Verdict:
    return Verdict(
        incident_id=incident.incident_id,
        said=said,
        label=incident.renamed_from or incident.label,
        latest_row=incident.latest_row,
        peak_row=incident.peak_row,
        scope=scope_of(incident),
    )


def scope_of(incident: Incident) -> Scope:
    if incident.domain:  # Its address may change, or be that of a resolver or proxy through which all else goes too.
        return Scope(AddressSet.from_texts([incident.flow.src_ip]), None, None, None, None, incident.domain)
    if extent := incident.extent:
        attackers, victims = extent.attackers, extent.victims
        protocols: list[int] | None = extent.protocols
        ports: list[tuple[int, int]] | None = extent.ports
    else:  # Release 0.1 stored it, with only the most active hosts and one flow.
        flow = incident.flow
        attackers = (
            [host.ip for host in incident.top_sources] if incident.sources <= len(incident.top_sources) else None
        )
        victims = [host.ip for host in incident.top_victims] if incident.victims <= len(incident.top_victims) else None
        protocols = [flow.protocol] if incident.ports == 1 else protocols_in(incident.peak_row)
        ports = [(flow.dest_port,) * 2] if incident.ports == 1 and flow.protocol not in (ICMP, ICMP6) else None
    attacker_set, victim_set = (AddressSet.from_texts(texts) if texts else None for texts in (attackers, victims))
    return Scope(attacker_set, victim_set, protocols, ports, incident.direction)
