"""An incident in brief, as the log, Slack, the terminal and the report all word and rank it."""

from collections.abc import Iterable

from ids_daemon.config import SEVERITY_NAMES
from ids_daemon.incidents.incident import Incident
from ids_daemon.store.notice import Notice
from ids_daemon.text import printable

_CAVEATS = {"proven": "", "unproven": "; addresses may be forged", "reflected": "; the sources are likely reflectors"}


def headline(incident: Incident) -> str:
    """An incident in one sentence."""
    attacker, victim = endpoints(incident)
    what = f"{SEVERITY_NAMES[incident.severity]} {incident.label} from {attacker} to {victim}"
    return printable(f"{what}: {explanation(incident)} (incident {incident.incident_id})")


def endpoints(incident: Incident) -> tuple[str, str]:
    return _and_others(incident.flow.src_ip, incident.sources), _and_others(incident.flow.dest_ip, incident.victims)


def explanation(incident: Incident) -> str:
    """With a warning where the attackers' addresses should not be trusted."""
    doubtful = incident.sources > 1 or incident.origin == "reflected"
    return incident.explanation + (_CAVEATS[incident.origin] if doubtful else "")


def importance(incident: Incident) -> tuple[int, int]:
    """A sort key that puts the most severe first."""
    return incident.severity, incident.start


def most_important(notices: Iterable[Notice], count: int) -> list[Notice]:
    return sorted(notices, key=lambda notice: importance(notice.incident))[:count]


def _and_others(address: str, count: int) -> str:
    return address if count == 1 else f"{address} +{count - 1:,}"
