"""Choosing between cases of different classes that describe the same attack."""

import math

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.incidents.candidates import Tracker
from ids_daemon.incidents.counters import TOP_PEERS, busiest_peer, find_peer, senders_repeat
from ids_daemon.incidents.flow_summary import ATTACKER, same_host
from ids_daemon.jit import inlined, subroutine

RIVALRY_TICKS = 60 * TICKS_PER_SECOND


@inlined
def activity_at(case: Record, tick: int) -> float:
    return case["activity"] * math.exp((case["last_tick"] - tick) / RIVALRY_TICKS)


@subroutine
def has_stronger_rival(tracker: Tracker, slot: int) -> bool:
    """Whether another class better explains the same two hosts, so that one attack is one incident."""
    state, case = tracker.state[0], tracker.cases[slot]
    lead, last_resort = tracker.tallies.top[slot, busiest_peer(case)], tracker.rules[case["label"]]["hold"] > 0
    for number in range(state["open"] + state["touched"]):
        other = tracker.open[number] if number < state["open"] else tracker.touched[number - state["open"]]
        rival, top = tracker.cases[other], tracker.tallies.top[other]
        if rival["label"] == case["label"] or rival["last_tick"] < case["first_tick"] - last_resort * RIVALRY_TICKS:
            continue
        if last_resort:
            if rival["open"] and not rival["held_until"] and _involves(top[0], 1 - rival["peer_party"], lead):
                return True
        elif (
            not tracker.rules[rival["label"]]["hold"]
            and same_host(top[0], lead, 1 - rival["peer_party"])
            and (find_peer(top, rival, lead) >= 0 or _one_of_a_crowd(case, lead, rival, top))
            and (rival["open"] or rival["evidence"] >= tracker.rules[rival["label"]]["evidence"])
            and activity_at(rival, case["last_tick"]) * (2 if rival["open"] else 1) > case["activity"]
        ):
            return True
    return False


@inlined
def _one_of_a_crowd(case: Record, lead: Record, rival: Record, top: np.ndarray) -> bool:
    """Whether the rival is more attackers than can be listed, who each spray one victim's ports as this one does."""
    crowd = (
        rival["peer_party"] == ATTACKER and rival["top_used"] == TOP_PEERS and top[0]["protocol"] == lead["protocol"]
    )
    sprays = rival["ports"] >= case["ports"] > 1 and senders_repeat(rival)
    return crowd and sprays and case["top_used"] == 1


@inlined
def _involves(flow: Record, party: int, other: Record) -> bool:
    """Whether this party to a flow is at either end of the other."""
    mine, theirs = flow["address"][party], other["address"]
    return (mine[0], mine[1]) == (theirs[0, 0], theirs[0, 1]) or (mine[0], mine[1]) == (theirs[1, 0], theirs[1, 1])
