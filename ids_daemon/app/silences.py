"""Making, previewing, listing and removing silences."""

from collections.abc import Sequence
from ipaddress import ip_network
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ids_daemon.app.times import now
from ids_daemon.app.triage import checked_note, decide
from ids_daemon.config import Domain
from ids_daemon.decode.records import ARP_PROTOCOL
from ids_daemon.errors import UsageError, UserError
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.silence import Cover, Silence, asked_name, service_port
from ids_daemon.model.site import ANOMALY
from ids_daemon.sinks.eve import timestamp
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.search import Query, indexed_part
from ids_daemon.store.sensor_status import Hits, read_status
from ids_daemon.store.silences import delete_silence, read_silences, save_silence
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.triage import CLOSED, Action
from ids_daemon.text import printable

MOST_SILENCES = 1_000
"""Each flagged flow is tried against each of them."""
MOST_PREVIEWED = 300


class Preview(NamedTuple):
    covered: list[tuple[Incident, Cover]]
    """The most severe first."""
    complete: bool
    """If not, only the most severe and latest of the scope's incidents were examined."""

    @property
    def whole(self) -> list[Incident]:
        return [incident for incident, cover in self.covered if cover == "whole"]


class ListedSilence(NamedTuple):
    silence: Silence
    expired: bool
    hits: Hits | None
    """None until a daemon has taken it up."""

    def record(self) -> dict[str, Any]:
        """For JSON, with times as events write them."""
        record = msgspec.to_builtins(self.silence) | {"expired": self.expired, "hits": self.hits and self.hits.flows}
        times = {
            "created": self.silence.created,
            "expires": self.silence.expires,
            "last_hit": self.hits and self.hits.last,
        }
        return record | {name: time and timestamp(time) for name, time in times.items()}


def drafted(
    attacker: str | None = None,
    victim: str | None = None,
    domain: str | None = None,
    port: int | None = None,
    label: str | None = None,
) -> Silence:
    """A silence's scope, from what someone typed."""
    try:
        return Silence(
            attacker=_network(attacker),
            victim=_network(victim),
            domain=Domain(domain).name if domain else None,
            port=port,
            label=printable(label) if label else None,
        )
    except ValueError as error:
        raise UsageError(str(error)) from error


def scopes_for(incident: Incident) -> dict[str, Silence]:
    """The scopes that suit an incident, the narrowest first. Each covers all of it, if any can."""
    flow, label = incident.flow, incident.renamed_from or incident.label
    attacker, victim = flow.src_ip, incident.prefix or flow.dest_ip
    port = service_port(incident) if incident.ports == 1 and flow.protocol != ARP_PROTOCOL else None
    scopes = {}
    if (name := asked_name(incident)) and (domain := _domain(incident.domain or name)):
        scopes["host-domain"] = Silence(attacker=attacker, domain=domain, label=label)
        scopes["domain"] = Silence(domain=domain, label=label)
    # Behind a name, the address may be a resolver's or a proxy's, and a silence on that would cover every name.
    if not (scopes and incident.behaviour):
        if port:
            scopes["service"] = Silence(attacker=attacker, victim=victim, port=port, label=label)
        scopes["pair"] = Silence(attacker=attacker, victim=victim, label=label)
    scopes["attacker"] = Silence(attacker=attacker, label=label)
    if not incident.behaviour:
        scopes["victim"] = Silence(victim=victim, port=port or None, label=label)
    scopes["host"] = Silence(attacker=attacker)
    return {name: scope for name, scope in scopes.items() if scope.cover_of(incident) == "whole"} or scopes


def scope_in_words(silence: Silence) -> str:
    parts = {"from": silence.attacker, "to": silence.victim, "for": silence.domain, "on port": silence.port}
    ends = (f"{word} {value}" for word, value in parts.items() if value is not None)
    return " ".join([silence.label or "everything", *ends])


def preview(state: StateDirectory, silence: Silence) -> Preview:
    """The stored incidents that it would have covered."""
    if not state.has_store:
        return Preview([], True)
    host = silence.attacker or silence.victim
    query = Query(
        classes=[silence.label, ANOMALY] if silence.label else (),
        network=ip_network(host) if host else None,
        name=silence.domain and indexed_part(silence.domain),
        limit=MOST_PREVIEWED,
    )
    with IncidentStore(state.path) as store:
        examined = [notice.incident for notice in store.find(query, most_severe=True)]
    covered = [(incident, cover) for incident in examined if (cover := silence.cover_of(incident))]
    return Preview(covered, len(examined) < MOST_PREVIEWED)


def add_silence(
    state: StateDirectory, action: Action, scope: Silence, reason: str, expires: int | None, close: Sequence[Incident]
) -> Silence:
    """It takes the action's id, so that an undo removes it and reopens the incidents that it closed."""
    state.require_writable()
    if not (reason := " ".join(checked_note(reason).split())):
        raise UsageError("give a reason, so that the next person knows why this is silent")
    if len(silences_in_force(state)) >= MOST_SILENCES:
        raise UserError(f"there are {MOST_SILENCES:,} silences already; remove some, or cover several by one prefix")
    silence = replace(scope, id=action.id, reason=reason, who=action.who, created=action.time, expires=expires)
    if close:
        decide(state, action, close, CLOSED)
    save_silence(state, silence)
    return silence


def silences_in_force(state: StateDirectory) -> list[Silence]:
    return [silence for silence in read_silences(state).silences if silence.holds_at(now())]


def listed_silences(state: StateDirectory) -> tuple[list[ListedSilence], dict[str, str]]:
    """The latest first, and the expired last; and by id, what is wrong with those that cannot be read."""
    state.require()
    stored, status = read_silences(state), read_status(state)
    hits = status.hits if status else {}
    listed = [ListedSilence(one, not one.holds_at(now()), hits.get(one.id)) for one in reversed(stored.silences)]
    return sorted(listed, key=lambda one: one.expired), stored.unreadable


def remove_silence(state: StateDirectory, silence_id: str) -> bool:
    """Returns whether there was one."""
    state.require_writable()
    return delete_silence(state, silence_id)


def _network(text: str | None) -> str | None:
    if not text:
        return None
    try:
        network = ip_network(text.strip().partition("%")[0], strict=False)
    except ValueError:
        raise ValueError(f"{text} is no address or prefix, such as 192.168.1.66 or 10.0.0.0/8") from None
    return str(network[0] if network.num_addresses == 1 else network)


def _domain(name: str) -> str | None:
    """A name from a packet may be no domain at all."""
    try:
        return Domain(name).name
    except ValueError:
        return None
