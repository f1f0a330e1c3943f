"""The rules that judge a flood."""

import numpy as np

from ids_daemon.addresses import address_of
from ids_daemon.decode.records import FIRST_USER_PORT, SECOND, TCP, UDP
from ids_daemon.incidents.facts import Facts
from ids_daemon.incidents.flow_summary import ATTACKER
from ids_daemon.incidents.judgement import DISMISS, MOST, NEARLY_ALL, SURE, WAIT, Judgement, doubt, most
from ids_daemon.model.manifest import DGA, TUNNEL

_CLIENT_PACKETS_PER_SECOND = 25  # One ordinary client sends a service that fails no more than this.
_HARMLESS_PACKETS_PER_SECOND, _HARMLESS_IF_REFUSED = 20, 100
_START_SECONDS = 2  # For this long, connections from before the sensor started are still turning up.
_CROWD_PACKETS_PER_SECOND = 2_000  # Beyond this, even ordinary clients are worth a word.
_SEVERAL_HOSTS, _DOWNLOAD_PACKETS_PER_SECOND = 5, 20_000
_USUAL_LOAD_FACTOR, _USUAL_LOAD_SECONDS = 3, 120
_FEW_FLOWS, _LONGEST_ANSWER = 2, 20_000
_SAMPLED_FLOWS, _SAMPLED_ANSWERS = 20, 0.25
_BROWSER_CONNECTIONS, HOLDING_SECONDS = 30, 10


def carries_a_tunnel(facts: Facts) -> Judgement | None:
    """The look-ups or pings of a busy tunnel, or of generated names, have an incident already. So has their relay."""
    if not (carriers := facts.open_incidents(TUNNEL) + facts.open_incidents(DGA)) or facts.sources > 1:
        return None
    ends = [str(address_of(hosts[0])) for hosts in (facts.attackers, facts.targets)]
    for flow in (incident.flow for incident in carriers):
        same_service = facts.is_protocol(flow.protocol) & ((facts.port == flow.dest_port) | (flow.protocol != UDP))
        relayed = flow.protocol == UDP and ends[0] == flow.dest_ip
        if (relayed or ends == [flow.src_ip, flow.dest_ip]) and most(same_service):
            return DISMISS
    return None


def sampled(facts: Facts) -> Judgement | None:
    """In a sample, a question and its answer seldom meet, and a rate needs enough packets to be believed."""
    if not facts.is_sampled:
        return None
    carries_data = facts.is_protocol(TCP) & ~facts.sample["failed"] & (facts.feature("sent_bytes") > 0)
    if most(carries_data, 1 - MOST):
        return DISMISS
    packets, needed_seconds = facts.counts["packets"], 1 if facts.flows >= _SAMPLED_FLOWS else HOLDING_SECONDS
    if facts.seconds < needed_seconds or packets / facts.seconds < _CROWD_PACKETS_PER_SECOND * facts.scale:
        return WAIT
    if most(facts.is_protocol(UDP)) and facts.sent_by_target(UDP) > _SAMPLED_ANSWERS * packets:
        return DISMISS
    return SURE if facts.flows >= _SAMPLED_FLOWS else doubt("a stream whose answers were not sampled looks the same")


def one_way_view(facts: Facts) -> Judgement | None:
    """Real connections whose other direction is out of view are unanswered only as far as the sensor can tell."""
    if not most(facts.sample["stream"]):
        return None
    harmless = not most(facts.to_home) and _packet_rate(facts) < _DOWNLOAD_PACKETS_PER_SECOND
    return DISMISS if harmless else doubt("these may be real connections, seen in one direction")


def answers_of_a_service(facts: Facts) -> Judgement | None:
    """One home service answers a poller whose questions take another path. Reflection needs many such services."""
    from_service = facts.is_protocol(UDP) & (facts.sample["port"][:, ATTACKER] < FIRST_USER_PORT)
    to_client = facts.from_home & facts.to_home & (facts.port >= FIRST_USER_PORT)
    few = facts.sources <= _FEW_FLOWS and facts.flows <= _FEW_FLOWS and facts.counts["packets"] < _LONGEST_ANSWER
    if few and most(from_service & to_client) and facts.sample["port"][:, ATTACKER].all():
        return doubt("these may be a service's answers to questions that are out of view")
    return None


def popular_destination(facts: Facts) -> Judgement | None:
    """Many home hosts use one outside service, and the mirror may not show its answers."""
    outbound = facts.from_home & ~facts.to_home & facts.is_protocol(TCP)
    if facts.sources < _SEVERAL_HOSTS or not most(outbound) or _packet_rate(facts) >= 2 * _CROWD_PACKETS_PER_SECOND:
        return None
    if facts.counts["latest"]["time"] < _START_SECONDS * SECOND:
        return WAIT
    return doubt("many home hosts each send a little, as to a popular service") if most(_is_modest(facts)) else None


def held_connections(facts: Facts) -> Judgement | None:
    """Requests that stay unanswered on open connections are for the class slow-dos to report."""
    unanswered = (facts.feature("received_bytes") == 0) & facts.sample["proven"]
    for_long = facts.feature("duration") > HOLDING_SECONDS / 2
    held = most(unanswered & (for_long | (facts.feature("waiting") > 0)))
    held &= facts.seconds < HOLDING_SECONDS or bool(for_long.any())
    return WAIT if held and _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND else None


def usual_load(facts: Facts) -> Judgement | None:
    """The service answers, and has been about as busy for as long as the inventory has known it."""
    service = facts.services[0]
    age = (facts.counts["start"] - service["first"]) / SECOND
    if not service["value"] or age < _USUAL_LOAD_SECONDS or most(facts.sample["failed"], 1 - MOST):
        return None
    usual = max(float(service["value"]) - facts.flows, 0) / age
    within = usual >= 1 and facts.latest("service_flows_2s") / 2 <= _USUAL_LOAD_FACTOR * usual
    return DISMISS if within and most(_is_modest(facts)) else doubt("this is its usual load") if within else None


def answers_everything(facts: Facts) -> Judgement | None:
    answered = facts.is_protocol(UDP) & facts.sample["accepted"] & _is_modest(facts)
    keeps_up = facts.latest("destination_failed_share_2s") < 1 - NEARLY_ALL
    return doubt("the service answers all of it") if keeps_up and most(answered, NEARLY_ALL) else None


def outage(facts: Facts) -> Judgement | None:
    """The service's usual clients retry while it is down, and catch up when it is back."""
    recovered = facts.sample["proven"] & (facts.feature("channel_flows_2s") / 2 < _CLIENT_PACKETS_PER_SECOND)
    was_down = 2 * facts.counts["failed"] > facts.flows or most(facts.sample["failed"])
    if was_down and most(_is_modest(facts) | recovered) and most(facts.used_service_before):
        return doubt("its usual clients may be retrying during an outage")
    return None


def ordinary_clients(facts: Facts) -> Judgement | None:
    """Their UDP is blocked, or its answers are out of view, while their TCP works."""
    if not (most(facts.is_protocol(UDP) & _is_modest(facts)) and facts.sources > 2 and most(facts.is_client)):
        return None
    return DISMISS if _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND else doubt("its sources are ordinary clients")


def too_small(facts: Facts) -> Judgement | None:
    nobody_listens = most((facts.feature("refused") > 0) & ~facts.sample["accepted"], NEARLY_ALL)
    if _packet_rate(facts) < (_HARMLESS_IF_REFUSED if nobody_listens else _HARMLESS_PACKETS_PER_SECOND):
        return doubt("this is too little to do harm, and may be a program that retries")
    page_load = facts.flows < _BROWSER_CONNECTIONS and most(facts.sample["proven"] & ~facts.to_home)
    if page_load and facts.seconds < 10 and _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND:
        return doubt("a browser that loads a page does the same")
    return None


def _is_modest(facts: Facts) -> np.ndarray:
    return facts.feature("pair_packets_2s") / 2 < _CLIENT_PACKETS_PER_SECOND


def _packet_rate(facts: Facts) -> float:
    """Over the latest seconds, or over its whole life if that is more."""
    return max(facts.latest("destination_packets_2s") / 2, float(facts.counts["packets"]) / max(facts.seconds, 0.25))


RULES = (
    carries_a_tunnel,
    sampled,
    one_way_view,
    answers_of_a_service,
    popular_destination,
    held_connections,
    usual_load,
    answers_everything,
    ordinary_clients,
    outage,
    too_small,
)
