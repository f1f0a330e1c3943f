"""Noticing that candidates of different classes describe the same attack, so that one attack is one incident."""

import math

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.incidents.candidates import Tables
from ids_daemon.incidents.counters import TOP_PEERS, busiest_peer, find_peer, peers_repeat
from ids_daemon.incidents.flow_summary import ATTACKER, same_host
from ids_daemon.jit import inlined, subroutine

CORRELATION_TICKS = 60 * TICKS_PER_SECOND
_OPEN_ADVANTAGE = 2  # An incident that is already open wins against a candidate of up to this many times its activity.


@inlined
def activity_at(candidate: Record, tick: int) -> float:
    return candidate["activity"] * math.exp((candidate["last_tick"] - tick) / CORRELATION_TICKS)


@subroutine
def is_explained_by_another(tables: Tables, slot: int) -> bool:
    """Whether an open incident, or a candidate that opens in this tick, explains this one better."""
    state, candidate = tables.state[0], tables.candidates[slot]
    lead, last_resort = tables.counters.top[slot, busiest_peer(candidate)], tables.rules[candidate["label"]]["hold"] > 0
    since = candidate["first_tick"] - last_resort * CORRELATION_TICKS
    for number in range(state["open"] + state["touched"]):
        other_slot = tables.open[number] if number < state["open"] else tables.touched[number - state["open"]]
        other, top = tables.candidates[other_slot], tables.counters.top[other_slot]
        if other["label"] == candidate["label"] or other["last_tick"] < since:
            continue
        subject_role, rule = 1 - other["peer_role"], tables.rules[other["label"]]
        if last_resort:  # Any announced incident about either of its hosts explains it.
            if other["open"] and not other["held_until"] and _is_at_either_end(top[0]["address"][subject_role], lead):
                return True
        elif (
            not rule["hold"]
            and same_host(top[0], lead, subject_role)
            and (find_peer(top, other, lead) >= 0 or _may_be_source_of_flood(candidate, lead, other, top))
            and (other["open"] or other["evidence"] >= rule["evidence"])
            and activity_at(other, candidate["last_tick"]) * (_OPEN_ADVANTAGE if other["open"] else 1)
            > candidate["activity"]
        ):
            return True
    return False


@inlined
def _may_be_source_of_flood(candidate: Record, lead: Record, other: Record, top: np.ndarray) -> bool:
    """Whether `other` is a flood of many ports from more sources than it lists, of which this scanner may be one."""
    many = other["peer_role"] == ATTACKER and other["top_used"] == TOP_PEERS and top[0]["protocol"] == lead["protocol"]
    sprays = other["ports"] >= candidate["ports"] > 1 and peers_repeat(other)
    return many and sprays and candidate["top_used"] == 1


@inlined
def _is_at_either_end(host: np.ndarray, flow: Record) -> bool:
    ends = flow["address"]
    return (host[0], host[1]) == (ends[0, 0], ends[0, 1]) or (host[0], host[1]) == (ends[1, 0], ends[1, 1])
