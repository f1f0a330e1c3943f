"""A short record of each recent flow, so that an incident can also count the flows that led up to it."""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import ARP_PROTOCOL, ICMP, ICMP6, ICMP_REQUEST, TCP, TO_GROUP, UDP, Record
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.logins import refused_logins
from ids_daemon.flows.update import (
    EXPIRED,
    FIRST,
    IS_ARP,
    LOGGED_IN,
    NO_HANDLE,
    OPEN,
    SAMPLED,
    SAW_SYN,
    SAW_SYN_ACK,
    WAS_SERVED,
    failed,
    is_one_way_stream,
    is_proven,
)
from ids_daemon.jit import inlined
from ids_daemon.lookup import in_ranges, mix
from ids_daemon.memory import prefetch

ATTACKER, VICTIM = 0, 1
RING_SIZE = 16_384
# Each kind has a ring of its own, so that neither a busy link nor outside scanners push out a home host's probes.
RINGS = 3
CONVERSATIONS, OUTSIDE_PROBES, HOME_PROBES = range(RINGS)
_SCRATCH = RINGS * RING_SIZE
_QUESTIONS = 4_096
_AHEAD = 4
_ANSWER_TICKS, _MOST_ANSWER_PACKETS = 10 * TICKS_PER_SECOND, 16

FLOW_SUMMARY = np.dtype(
    [
        ("address", "u8", (2, 2)),  # By role: the flow's originator is the would-be ATTACKER.
        ("port", "u2", 2),
        ("zone", "u4"),
        ("flow_id", "i8"),
        ("start", "i8"),  # These two are in the input's own time.
        ("last", "i8"),
        ("clock_offset", "i8"),
        ("tick", "i8"),  # Of its latest update.
        ("packets", "i8"),  # Sent by the attacker, like the payload.
        ("payload", "i8"),
        ("handle", "i4"),
        ("refusals", "u4"),  # Logins that failed.
        ("slot", "i2"),  # Of the candidate that counted it last, or -1.
        ("vlan", "u2"),
        ("interface", "u2"),
        ("protocol", "u2"),
        ("icmp_code", "u1"),
        ("lanes", "u2"),  # A bit for each detector, once one of its candidates has counted it or it was silenced.
        ("from_home", "?"),
        ("failed", "?"),
        ("proven", "?"),
        ("reply", "?"),  # It answers a request that the victim never made.
        ("solicited", "?"),  # It answers, from another port, a request that the victim did make.
        ("probe", "?"),  # It failed, or is a connection on which the attacker has sent no data.
        ("accepted", "?"),  # The victim's port is open.
        ("expired", "?"),  # A router answered, because it ran out of hops.
        ("stream", "?"),  # It is one direction of a connection that was joined midway.
        ("sampled", "?"),
        ("open", "?"),
        ("logged_in", "?"),
        ("status_codes", "?"),  # The server answered its logins in plain text.
    ],
    align=True,
)
_QUESTION = np.dtype([("asker", "u8"), ("asked", "u8"), ("tick", "i8")])


class RecentFlows(NamedTuple):
    home: np.ndarray
    summaries: np.ndarray
    """The rings, one after another, and one more place as scratch space."""
    tags: np.ndarray
    """Beside `summaries`, by role. A search reads these, and only the summaries whose tags match."""
    written: np.ndarray
    """By ring: how many flows it has been given."""
    places: np.ndarray
    """By flow handle: where its summary is, unless a newer flow has taken that place."""
    questions: np.ndarray
    """The latest unanswered UDP flows, by the hash of their source address and port."""

    def clear(self) -> None:
        self.written.fill(0)
        self.questions.fill(0)


def new_recent_flows(home: np.ndarray, flow_capacity: int) -> RecentFlows:
    return RecentFlows(
        home=home,
        summaries=np.zeros(_SCRATCH + 1, FLOW_SUMMARY),
        tags=np.zeros((_SCRATCH + 1, 2), np.uint16),
        written=np.zeros(RINGS, np.int64),
        places=np.zeros(flow_capacity, np.int32),
        questions=np.zeros(_QUESTIONS, _QUESTION),
    )


@inlined
def prefetch_summary(recent: RecentFlows, rows: Rows, row: int) -> None:
    """For the rows that follow this one: the update of a far one, the place of a nearer one, and then its summary."""
    if row + 3 * _AHEAD < len(rows.picks):
        prefetch(rows.updates, rows.picks[row + 3 * _AHEAD], 5)
        prefetch(recent.places, rows.updates[rows.picks[row + 2 * _AHEAD]]["handle"], 1)
        prefetch(recent.summaries, recent.places[rows.updates[rows.picks[row + _AHEAD]]["handle"]], 3)


@inlined
def remember(recent: RecentFlows, update: Record) -> Record:
    """Bring the flow's summary up to date, and return it."""
    originator, place = update["originator"], recent.places[update["handle"]]
    is_probe = failed(update) or (update["protocol"] == TCP and not update["payload"][originator])
    if update["event"] & FIRST or recent.summaries[place]["flow_id"] != update["flow_id"]:
        from_home, place = in_ranges(recent.home, update["address"][originator]), _SCRATCH
        if update["handle"] != NO_HANDLE:
            ring = ring_of(is_probe, from_home)
            place = recent.places[update["handle"]] = ring * RING_SIZE + recent.written[ring] % RING_SIZE
            recent.written[ring] += 1
        _begin_summary(update, recent.summaries[place])
        recent.tags[place, ATTACKER], recent.tags[place, VICTIM] = tags_of(recent.summaries[place])
        recent.summaries[place]["from_home"] = from_home
        recent.summaries[place]["solicited"] = (
            update["protocol"] == UDP and place != _SCRATCH and _answers_a_question(recent, update)
        )
    summary = recent.summaries[place]
    summary["probe"] = is_probe
    _update_summary(update, summary)
    return summary


@inlined
def tags_of(summary: Record) -> tuple[np.uint16, np.uint16]:
    """Of the attacker, and of the widest network that a flood's victims may share."""
    attacker, victim = summary["address"][ATTACKER], summary["address"][VICTIM]
    network = (victim[0] if victim[0] else victim[1]) >> np.uint64(16)
    return np.uint16(mix(attacker[0], attacker[1])), np.uint16(network)


@inlined
def ring_of(probe: bool, from_home: bool) -> int:
    return CONVERSATIONS if not probe else HOME_PROBES if from_home else OUTSIDE_PROBES


@inlined
def _begin_summary(update: Record, summary: Record) -> None:
    for role in (ATTACKER, VICTIM):
        side = update["originator"] ^ role
        summary["port"][role] = update["port"][side]
        for half in range(2):
            summary["address"][role, half] = update["address"][side, half]
    summary["zone"], summary["flow_id"], summary["handle"] = update["zone"], update["flow_id"], update["handle"]
    summary["vlan"], summary["interface"], summary["slot"] = update["vlan"], update["interface"], -1
    summary["protocol"] = ARP_PROTOCOL if update["state"] & IS_ARP else update["protocol"]
    summary["icmp_code"], summary["clock_offset"], summary["lanes"] = update["icmp_code"], update["clock_offset"], 0


@inlined
def _update_summary(update: Record, summary: Record) -> None:
    originator, state, protocol = update["originator"], update["state"], update["protocol"]
    as_client = originator == update["client"]
    summary["start"] = update["start"] + update["clock_offset"]
    summary["last"], summary["tick"] = update["last"] + update["clock_offset"], update["tick"]
    summary["packets"], summary["payload"] = update["packets"][originator], update["payload"][originator]
    summary["failed"] = failed(update) and not state & IS_ARP
    summary["proven"] = is_proven(update) and as_client
    summary["expired"], summary["stream"] = state & EXPIRED != 0, is_one_way_stream(update)
    summary["refusals"], summary["status_codes"] = refused_logins(update), update["refusals"] > 0
    summary["open"], summary["logged_in"] = state & OPEN != 0, state & (LOGGED_IN | WAS_SERVED) != 0
    summary["sampled"] = state & SAMPLED != 0
    # One question does not excuse a flood.
    summary["solicited"] &= update["packets"][0] <= _MOST_ANSWER_PACKETS + 2 * update["packets"][1]
    if protocol == TCP:
        summary["reply"] = not as_client
        summary["accepted"] = as_client and state & (SAW_SYN | SAW_SYN_ACK) == SAW_SYN | SAW_SYN_ACK
    else:
        summary["reply"] = protocol in (ICMP, ICMP6) and not update["traits"] & ICMP_REQUEST
        summary["accepted"] = protocol == UDP and not failed(update)


@inlined
def _answers_a_question(recent: RecentFlows, update: Record) -> bool:
    """TFTP answers from a new port, and a question to a group is answered by its members.

    If the flow is no such answer and has had none, it is noted as a question.
    """
    ends, ports = update["address"], update["port"]
    source, destination = mix(ends[0, 0], ends[0, 1]), mix(ends[1, 0], ends[1, 1])
    asker = mix(destination, ports[1])
    question = recent.questions[asker % np.uint64(_QUESTIONS)]
    fresh = question["asker"] == asker and update["tick"] - question["tick"] <= _ANSWER_TICKS
    answers = fresh and (question["asked"] == source or not question["asked"])
    if not (answers or update["packets"][1]):
        asker = mix(source, ports[0])
        question = recent.questions[asker % np.uint64(_QUESTIONS)]
        question["asker"], question["tick"] = asker, update["tick"]
        question["asked"] = np.uint64(0) if update["traits"] & TO_GROUP else destination
    return answers


@inlined
def same_host(one: Record, other: Record, role: int) -> bool:
    mine, theirs = one["address"], other["address"]
    return mine[role, 1] == theirs[role, 1] and mine[role, 0] == theirs[role, 0] and one["zone"] == other["zone"]


def service_of(summaries: np.ndarray, role: int) -> np.ndarray:
    """The protocol and port of one end of each flow, as the inventory numbers services."""
    return summaries["protocol"].astype(np.int64) << 16 | summaries["port"][:, role]
