"""The second stage: named rules that judge a candidate as a whole. docs/detection.md lists them.

A rule lets a candidate off only for a fact that an attack does not show. For less than that it casts doubt, and the
incident is raised quietly. The thresholds of these rules stand here, and those about one flow in `screening.py`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import ARP_PROTOCOL, SECOND, TCP, UDP, Record
from ids_daemon.incidents.facts import Facts
from ids_daemon.incidents.flow_summary import ATTACKER
from ids_daemon.incidents.incident import Outcome
from ids_daemon.model.manifest import BRUTE_FORCE, FLOOD, SCAN, SLOW_DOS


class Action(Enum):
    RAISE = auto()
    WAIT = auto()
    """Go on gathering, and judge again."""
    WAIT_BRIEFLY = auto()
    """The same, but forget it as soon as it pauses."""
    DISMISS = auto()
    """Forget its flows, so that they become no part of a later attack."""


class Judgement(NamedTuple):
    action: Action
    doubt: str | None = None
    """The innocent explanation, as the alert words it."""


SURE, WAIT, DISMISS = Judgement(Action.RAISE), Judgement(Action.WAIT), Judgement(Action.DISMISS)
Rule = Callable[[Facts], Judgement | None]

_MOST, _NEARLY_ALL = 0.7, 0.9  # Shares of the sample.

_TRACEROUTE_SHARE, _TRACEROUTE_PORTS = 0.3, (33_000, 35_000)
_FEW_PROBES, _MANY_HOSTS = 20, 100
_WEB_AND_NAME_PORTS = (53, 80, 123, 443, 853)
_FIRST_USER_PORT = 1_024
# Services above 1023 that scanners and worms look for, and on which no peer-to-peer program listens.
_SERVER_PORTS = (
    *(1_433, 1_521, 1_883, 1_900, 2_222, 2_323, 2_375, 3_306, 3_389, 5_060, 5_432, 5_555, 5_900, 5_985, 5_986, 6_379),
    *(7_547, 8_000, 8_080, 8_081, 8_443, 8_888, 9_200, 11_211, 27_017, 37_215, 52_869),
)

_CLIENT_PACKETS_PER_SECOND = 25  # One ordinary client sends a service that fails no more than this.
_HARMLESS_PACKETS_PER_SECOND, _HARMLESS_IF_REFUSED = 20, 100
_START_SECONDS = 2  # For this long, connections from before the sensor started are still turning up.
_CROWD_PACKETS_PER_SECOND = 2_000  # Beyond this, even ordinary clients are worth a word.
_SEVERAL_HOSTS, _DOWNLOAD_PACKETS_PER_SECOND = 5, 20_000
_USUAL_LOAD_FACTOR, _USUAL_LOAD_SECONDS = 3, 120
_BROWSER_CONNECTIONS, _HOLDING_SECONDS = 30, 10
_POOL_SIZE, _CLIENT_CONNECTIONS = 150, 20
_TRICKLE_BYTES = 200

_GUESSES, _SIP_GUESSES = 10, 50
_FLAGGED_SESSIONS, _PHONE_RETRY_SECONDS = 3, 5
_REFUSALS_PER_LOGIN, _RARE_LOGIN = 2.5, 20  # A challenge takes up to two refusals, and a guesser needs far more.
_FAST_SESSIONS_PER_SECOND = 3
_LOGIN_PORTS = (21, 22, 23, 110, 143, 465, 587, 993, 995, 3_389, 5_900)


def judge(label: str, facts: Facts) -> Judgement:
    """The first rule that applies decides."""
    return next(filter(None, (rule(facts) for rule in RULES.get(label, ()))), SURE)


def _doubt(reason: str) -> Judgement:
    return Judgement(Action.RAISE, reason)


def _most(flags: np.ndarray, share: float = _MOST) -> bool:
    return bool(np.count_nonzero(flags) >= share * len(flags))


def arp_by_router(facts: Facts) -> Judgement | None:
    """A router asks for every address that others send to, and a server for the hosts that it knows."""
    if facts.sample[0]["protocol"] != ARP_PROTOCOL:
        return None
    if _most(facts.target_is_known_host) or facts.inventory.is_router(facts.attackers[0], facts.zone):
        return DISMISS
    return _doubt("the sender may be a router") if int(facts.attackers[0, 1]) & 255 in (1, 254) else SURE


def traceroute(facts: Facts) -> Judgement | None:
    if not _most(facts.sample["expired"], _TRACEROUTE_SHARE):
        return None
    usual_ports = facts.is_protocol(UDP) & (facts.port >= _TRACEROUTE_PORTS[0]) & (facts.port < _TRACEROUTE_PORTS[1])
    return DISMISS if _most(usual_ports, _NEARLY_ALL) else _doubt("routers answered, as they do a traceroute")


def late_answers(facts: Facts) -> Judgement | None:
    """A slow resolver's answers come when their flows have ended, each to another port of its client."""
    from_a_service = facts.is_protocol(UDP) & (facts.sample["port"][:, ATTACKER] < _FIRST_USER_PORT)
    return DISMISS if _most(from_a_service, _NEARLY_ALL) and _most(facts.serves_target, _NEARLY_ALL) else None


def known_targets(facts: Facts) -> Judgement | None:
    """A monitor or client whose usual servers have gone silent discovers nothing."""
    if not _most(facts.to_home) and not _most(facts.from_home):
        return None
    checked_before = facts.service_answered_before & (facts.feature("channel_flows_10m") > 1.5)
    return DISMISS if _most(facts.used_service_before | checked_before, _NEARLY_ALL) else None


def data_connections(facts: Facts) -> Judgement | None:
    """Passive FTP and RPC take a new port of their server for each transfer."""
    transfers = facts.sample["accepted"] & (facts.feature("sent_bytes") + facts.feature("received_bytes") > 0)
    return DISMISS if facts.victims == 1 and _most(transfers & (facts.port >= _FIRST_USER_PORT), _NEARLY_ALL) else None


def all_open(facts: Facts) -> Judgement | None:
    """Whoever finds only open ports knew them already. Wait for a closed one."""
    none_failed = _most(facts.sample["accepted"], 1) or not facts.counts["failed"]
    none_failed |= facts.flows < _FEW_PROBES and _most(facts.sample["accepted"])
    if not none_failed or facts.counts["open_ports"] < min(facts.flows, _MANY_HOSTS) / 2:
        return None
    if facts.flows < _MANY_HOSTS:
        return Judgement(Action.WAIT_BRIEFLY)
    return _doubt("every port was open, as in a health check")


def client_without_uplink(facts: Facts) -> Judgement | None:
    if not (_most(facts.from_home) and _most(np.isin(facts.port, _WEB_AND_NAME_PORTS) & ~facts.to_home)):
        return None
    if _most(facts.target_was_looked_up):
        return DISMISS
    like_a_client = facts.victims < _MANY_HOSTS and not _most(facts.feature("reused_source_port") > 0)
    return _doubt("a client that is cut off from the Internet does the same") if like_a_client else None


def peer_to_peer(facts: Facts) -> Judgement | None:
    """Peers are scattered, listen on high ports, and some of them answer."""
    if not _most(facts.from_home) or facts.flows > 3 * facts.victims * (1 + facts.seconds / 30):
        return None
    high_port = (facts.port >= _FIRST_USER_PORT) & ~np.isin(facts.port, _SERVER_PORTS)
    networks = np.where(facts.targets[:, 0], facts.targets[:, 0] >> 16, facts.targets[:, 1] >> 8)
    hosts = len(np.unique(facts.targets, axis=0))
    scattered = hosts > 2 and len(set(networks.tolist())) >= _MOST * hosts
    has_peers = (facts.feature("sweep_failed_share_10m") < _NEARLY_ALL) | (
        facts.feature("sweep_part_of_source_10m") < _MOST
    )
    if _most(high_port) and scattered and (_most(has_peers) or _most(facts.sample["port"][:, ATTACKER] == facts.port)):
        return _doubt("a peer-to-peer program does the same")
    return None


def one_way_view(facts: Facts) -> Judgement | None:
    """Real connections whose other direction is out of view are unanswered only as far as the sensor can tell."""
    if not _most(facts.sample["stream"]):
        return None
    harmless = not _most(facts.to_home) and _packet_rate(facts) < _DOWNLOAD_PACKETS_PER_SECOND
    return DISMISS if harmless else _doubt("these may be real connections, seen in one direction")


def popular_destination(facts: Facts) -> Judgement | None:
    """Many home hosts use one outside service, and the mirror may not show its answers."""
    outbound = facts.from_home & ~facts.to_home & facts.is_protocol(TCP)
    if facts.sources < _SEVERAL_HOSTS or not _most(outbound) or _packet_rate(facts) >= 2 * _CROWD_PACKETS_PER_SECOND:
        return None
    if facts.counts["latest"]["time"] < _START_SECONDS * SECOND:
        return WAIT
    return _doubt("many home hosts each send a little, as to a popular service") if _most(_is_modest(facts)) else None


def held_connections(facts: Facts) -> Judgement | None:
    """Requests that stay unanswered on open connections are for the class slow-dos to report."""
    unanswered = (facts.feature("received_bytes") == 0) & facts.sample["proven"]
    for_long = facts.feature("duration") > _HOLDING_SECONDS / 2
    held = _most(unanswered & (for_long | (facts.feature("waiting") > 0)))
    held &= facts.seconds < _HOLDING_SECONDS or bool(for_long.any())
    return WAIT if held and _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND else None


def usual_load(facts: Facts) -> Judgement | None:
    """The service answers, and has been about as busy for as long as the inventory has known it."""
    service = facts.services[0]
    age = (facts.counts["start"] - service["first"]) / SECOND
    if not service["value"] or age < _USUAL_LOAD_SECONDS or _most(facts.sample["failed"], 1 - _MOST):
        return None
    usual = max(float(service["value"]) - facts.flows, 0) / age
    within = usual >= 1 and facts.latest("service_flows_2s") / 2 <= _USUAL_LOAD_FACTOR * usual
    return DISMISS if within and _most(_is_modest(facts)) else _doubt("this is its usual load") if within else None


def answers_everything(facts: Facts) -> Judgement | None:
    answered = facts.is_protocol(UDP) & facts.sample["accepted"] & _is_modest(facts)
    keeps_up = facts.latest("destination_failed_share_2s") < 1 - _NEARLY_ALL
    return _doubt("the service answers all of it") if keeps_up and _most(answered, _NEARLY_ALL) else None


def outage(facts: Facts) -> Judgement | None:
    """The service's usual clients retry while it is down, and catch up when it is back."""
    recovered = facts.sample["proven"] & (facts.feature("channel_flows_2s") / 2 < _CLIENT_PACKETS_PER_SECOND)
    was_down = 2 * facts.counts["failed"] > facts.flows or _most(facts.sample["failed"])
    if was_down and _most(_is_modest(facts) | recovered) and _most(facts.used_service_before):
        return _doubt("its usual clients may be retrying during an outage")
    return None


def ordinary_clients(facts: Facts) -> Judgement | None:
    """Their UDP is blocked, or its answers are out of view, while their TCP works."""
    if not (_most(facts.is_protocol(UDP) & _is_modest(facts)) and facts.sources > 2 and _most(facts.is_client)):
        return None
    return DISMISS if _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND else _doubt("its sources are ordinary clients")


def too_small(facts: Facts) -> Judgement | None:
    nobody_listens = _most((facts.feature("refused") > 0) & ~facts.sample["accepted"], _NEARLY_ALL)
    if _packet_rate(facts) < (_HARMLESS_IF_REFUSED if nobody_listens else _HARMLESS_PACKETS_PER_SECOND):
        return _doubt("this is too little to do harm, and may be a program that retries")
    page_load = facts.flows < _BROWSER_CONNECTIONS and _most(facts.sample["proven"] & ~facts.to_home)
    if page_load and facts.seconds < 10 and _packet_rate(facts) < _CROWD_PACKETS_PER_SECOND:
        return _doubt("a browser that loads a page does the same")
    return None


def _is_modest(facts: Facts) -> np.ndarray:
    return facts.feature("pair_packets_2s") / 2 < _CLIENT_PACKETS_PER_SECOND


def _packet_rate(facts: Facts) -> float:
    """Over the latest seconds, or over its whole life if that is more."""
    return max(facts.latest("destination_packets_2s") / 2, float(facts.counts["packets"]) / max(facts.seconds, 0.25))


def idle_pool(facts: Facts) -> Judgement | None:
    """Connections on which nothing was asked hold no worker, unless they are very many."""
    unused = _most((facts.sample["payload"] == 0) & facts.from_home, _NEARLY_ALL)
    return WAIT if unused and facts.flows < _POOL_SIZE * facts.scale else None


def stalled_server(facts: Facts) -> Judgement | None:
    if _most(facts.feature("channel_open") < _CLIENT_CONNECTIONS) and _most(facts.used_service_before):
        return _doubt("its usual clients may be waiting for a server that has stalled")
    return None


def answers_out_of_view(facts: Facts) -> Judgement | None:
    """Not even the handshakes' answers are seen, and the connections are young or carry whole requests."""
    ordinary = (facts.feature("duration") < _HOLDING_SECONDS) | (facts.feature("sent_size") > _TRICKLE_BYTES)
    unseen = (facts.feature("received_packets") == 0) & ordinary
    return _doubt("the server's answers are out of view") if _most(unseen, _NEARLY_ALL) else None


def also_logs_in(facts: Facts) -> Judgement | None:
    """HTTP and SIP refuse each first request, and people mistype. Both get in about as often as they fail."""
    logins, tries = facts.counts["logins"], _tries(facts.counts)
    if logins * _REFUSALS_PER_LOGIN >= tries or (logins and not facts.counts["refusals"]):
        return DISMISS
    if logins > 2 and logins * _RARE_LOGIN >= tries and facts.victims == 1:
        return _doubt("the same source often logs in")
    return None


def few_guesses(facts: Facts) -> Judgement | None:
    if _most(facts.is_protocol(UDP)):  # A telephone that cannot register goes on trying for ever.
        if facts.counts["refusals"] < _SIP_GUESSES * facts.scale:
            return WAIT
        slow = facts.seconds > _PHONE_RETRY_SECONDS * facts.counts["refusals"] and facts.victims == 1
        return _doubt("a telephone with a wrong password does the same") if slow else None
    flagged = facts.counts["flagged_flows"] >= _FLAGGED_SESSIONS * facts.scale
    return None if flagged or facts.counts["refusals"] >= _GUESSES * facts.scale else WAIT


def stale_password(facts: Facts) -> Judgement | None:
    """Guesses differ in length, where the protocol does not pad or hash them."""
    plain = facts.sample["status_codes"] & np.isin(facts.port, (139, 445, 3_306, 5_432), invert=True)
    sizes = facts.sample["payload"] / np.maximum(facts.sample["refusals"], 1)
    slow = facts.counts["refusals"] < facts.seconds * _FAST_SESSIONS_PER_SECOND
    if _most(plain, _NEARLY_ALL) and np.ptp(sizes) < 0.5 and slow and facts.victims == 1:
        return _doubt("every try has the same length, as with a stored password that is out of date")
    return None


def no_refusal_seen(facts: Facts) -> Judgement | None:
    delayed = (facts.feature("stalls") > 0) & (facts.feature("turns") > 2)  # As login services delay their refusals.
    refused = (facts.sample["refusals"] > 0) | delayed | np.isin(facts.port, _LOGIN_PORTS)
    fast = facts.latest("channel_sessions_30s") > 30 * _FAST_SESSIONS_PER_SECOND and not _most(
        facts.used_service_before
    )
    return None if _most(refused, 0.5) or fast else _doubt("no refusal was seen, so a program may be polling")


def _tries(counts: Record) -> int:
    return int(max(counts["refusals"], counts["flows"]))


def outcome_of(counts: Record) -> Outcome:
    """How guessing has ended so far."""
    if counts["logins"]:
        rare = counts["logins"] <= 2 or counts["logins"] * _RARE_LOGIN < _tries(counts)
        return "succeeded" if rare and counts["refusals"] and counts["sure_logins"] else "unknown"
    return "failed" if 2 * counts["refusals"] >= counts["flows"] else "unknown"


RULES: dict[str, tuple[Rule, ...]] = {
    SCAN: (
        arp_by_router,
        traceroute,
        late_answers,
        known_targets,
        data_connections,
        all_open,
        client_without_uplink,
        peer_to_peer,
    ),
    FLOOD: (
        one_way_view,
        popular_destination,
        held_connections,
        usual_load,
        answers_everything,
        ordinary_clients,
        outage,
        too_small,
    ),
    SLOW_DOS: (idle_pool, stalled_server, answers_out_of_view),
    BRUTE_FORCE: (also_logs_in, few_guesses, stale_password, no_refusal_seen),
}
