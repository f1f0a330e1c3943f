"""Gathering flagged flows into cases, and deciding when a case opens as an incident, reports progress and closes.

Decisions are taken at the end of a tick, when all its flows are in.
"""

import math

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import NEVER, TICK_LENGTH, TICKS_PER_SECOND
from ids_daemon.flows.record import new_packets
from ids_daemon.incidents.candidates import (
    BY_SOURCE,
    BY_VICTIM,
    CASE,
    CLOSED,
    EVICTED,
    LATEST,
    OPENED,
    PEAK,
    UPDATED,
    Tracker,
)
from ids_daemon.incidents.correlation import RIVALRY_TICKS, activity_at, has_stronger_rival
from ids_daemon.incidents.counters import MAX_PEERS, PORT_WORDS, begin_tally, busiest_peer, count_flow
from ids_daemon.incidents.flow_summary import ATTACKER, REMEMBERED, VICTIM, can_accuse, same_host, sight
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import claim, mix, release, set_rank

_FIRST_UPDATE, _SLOWEST_UPDATE = 10 * TICKS_PER_SECOND, 3_600 * TICKS_PER_SECOND
_FORGOTTEN = 0.05
_REPEAT_TIME = 60 * SECOND
_OPEN_RANK = 1 << 31
_CANDIDATES, _INCIDENTS = map(EVICTED.index, ("candidates", "incidents"))
_BLANK = np.zeros(1, CASE)


@kernel
def track(tracker: Tracker, rows: Rows, labels: np.ndarray, scores: np.ndarray, tick: int, end: int) -> int:
    """Take in a step's verdicts and settle every tick up to `tick`. Returns the number of reports.

    If `end` is not negative, every incident closes, at that engine time or sooner.
    """
    state = tracker.state[0]
    state["reports"] = 0
    for row in range(len(rows.picks)):
        update = rows.updates[rows.picks[row]]
        if update["due"] > state["tick"]:
            _settle(tracker, update["due"] - 1)
            state["tick"] = update["due"]
        sighting = tracker.sightings[update["serial"] % REMEMBERED]
        if sighting["serial"] > update["serial"]:
            sighting = tracker.sightings[REMEMBERED]
        sight(update, sighting)
        if labels[row] and can_accuse(update):
            _add_flagged(tracker, update, sighting, rows.values[row], int(labels[row]), scores[row])
    if tick >= state["tick"] or end >= 0:
        _settle(tracker, max(tick, state["tick"]))
    while end >= 0 and state["open"]:
        _fall_due(tracker, _first_due(tracker)[0], end)
    return state["reports"]


@subroutine
def _add_flagged(tracker: Tracker, update: Record, sighting: Record, row: np.ndarray, label: int, score: float) -> None:
    state, rule, address = tracker.state[0], tracker.rules[label], sighting["address"]
    key = mix(np.uint64(label << 32), sighting["zone"])
    if rule["grouping"] != BY_VICTIM:
        key = mix(mix(key, address[ATTACKER, 0]), address[ATTACKER, 1])
    if rule["grouping"] != BY_SOURCE:
        key = mix(mix(key, address[VICTIM, 0]), address[VICTIM, 1])
    slot, new, taken = claim(tracker.buckets, key)
    case, tick = tracker.cases[slot], state["tick"]
    if taken and case["open"]:
        state["evictions"][_INCIDENTS] += 1
        _report_close(tracker, slot, update["seen"])
    elif taken and _evidence_at(tracker, case, tick) >= _FORGOTTEN:
        state["evictions"][_CANDIDATES] += 1
    if not new and tick > case["last_tick"]:
        case["evidence"] = _evidence_at(tracker, case, tick)
        case["activity"] = activity_at(case, tick)
    if new or (not case["open"] and case["evidence"] < _FORGOTTEN):
        _begin_case(tracker, slot, label, sighting)
    flows_before = case["flows"]
    count_flow(tracker.tallies, slot, case, sighting)
    # A flow is a witness once, however often it is flagged, unless it goes on and on.
    evidence = 1 if case["flows"] > flows_before else min((update["seen"] - update["looked_at"]) / _REPEAT_TIME, 1)
    case["evidence"] += evidence + rule["packet_weight"] * new_packets(update, update["actor"])
    case["activity"] += 1
    case["flags"] += 1
    case["score_sum"] += score
    case["last_tick"], case["seen"], case["shift"] = tick, update["seen"], update["shift"]
    case["look"] = update
    kept = tracker.rows[slot]
    for column in range(len(row)):
        kept[LATEST, column] = row[column]
        kept[PEAK, column] = max(kept[PEAK, column], kept[LATEST, column])
    _rank(tracker, slot)
    if not case["touched"]:
        case["touched"] = True
        tracker.touched[state["touched"]] = slot
        state["touched"] += 1


@inlined
def _evidence_at(tracker: Tracker, case: Record, tick: int) -> float:
    return case["evidence"] * math.exp((case["last_tick"] - tick) / tracker.rules[case["label"]]["memory"])


@inlined
def _begin_case(tracker: Tracker, slot: int, label: int, sighting: Record) -> None:
    state, touched = tracker.state[0], tracker.cases[slot]["touched"]
    tracker.cases[slot] = _BLANK[0]
    case = tracker.cases[slot]
    state["serial"] += 1
    case["serial"], case["label"], case["touched"], case["first_tick"] = state["serial"], label, touched, state["tick"]
    case["peer_party"] = VICTIM if tracker.rules[label]["grouping"] == BY_SOURCE else ATTACKER
    tracker.rows[slot] = 0
    begin_tally(tracker.tallies, slot, case, sighting)


@inlined
def _rank(tracker: Tracker, slot: int) -> None:
    case = tracker.cases[slot]
    worth = _OPEN_RANK if case["open"] else min(case["flags"], 10) * RIVALRY_TICKS
    set_rank(tracker.buckets, slot, case["last_tick"] + worth)


@subroutine
def _settle(tracker: Tracker, tick: int) -> None:
    state = tracker.state[0]
    for number in range(state["touched"]):
        slot = tracker.touched[number]
        case = tracker.cases[slot]
        if case["open"]:
            if case["last_tick"] >= case["next_update"] and not case["held_until"]:
                case["update_wait"] = min(3 * case["update_wait"], _SLOWEST_UPDATE)
                case["next_update"] = case["last_tick"] + case["update_wait"]
                _report(tracker, slot, UPDATED, case["seen"])
        elif case["evidence"] >= tracker.rules[case["label"]]["evidence"] and not has_stronger_rival(tracker, slot):
            _open(tracker, slot)
    for number in range(state["touched"]):
        tracker.cases[tracker.touched[number]]["touched"] = False
    state["touched"] = 0
    while state["open"] and state["next_close"] <= tick:
        slot, state["next_close"] = _first_due(tracker)
        if state["next_close"] <= tick:
            _fall_due(tracker, slot, state["next_close"] * TICK_LENGTH)


@inlined
def _open(tracker: Tracker, slot: int) -> None:
    state, case = tracker.state[0], tracker.cases[slot]
    case["open"], case["open_place"] = True, state["open"]
    case["update_wait"], case["next_update"] = _FIRST_UPDATE, case["last_tick"] + _FIRST_UPDATE
    tracker.open[state["open"]] = slot
    state["open"] += 1
    state["next_close"] = 0
    _rank(tracker, slot)
    _count_earlier_flows(tracker, slot)
    if tracker.rules[case["label"]]["hold"]:
        case["held_until"] = case["last_tick"] + tracker.rules[case["label"]]["hold"]
    else:
        _report(tracker, slot, OPENED, case["seen"])


@inlined
def _count_earlier_flows(tracker: Tracker, slot: int) -> None:
    """An attack's first flows look innocent on their own. Count those that resemble the flagged ones."""
    case, top = tracker.cases[slot], tracker.tallies.top[slot]
    tracker.sightings[REMEMBERED] = top[busiest_peer(case)]
    lead, since = tracker.sightings[REMEMBERED], case["first_tick"] - tracker.rules[case["label"]]["memory"]
    many_ports, many_victims = case["ports"] > 1, case["peer_party"] == VICTIM and case["top_used"] > 1
    for step in range(REMEMBERED):
        earlier = tracker.sightings[(lead["serial"] + step) % REMEMBERED]
        if (
            same_host(earlier, lead, ATTACKER)
            and not earlier["counted"]
            and earlier["tick"] >= max(since, 1)
            and earlier["protocol"] == lead["protocol"]
            and earlier["failed"] == (2 * case["failed"] > case["flows"])
        ):
            same_victim, same_port = same_host(earlier, lead, VICTIM), earlier["port"][VICTIM] == lead["port"][VICTIM]
            if (same_victim and (same_port or many_ports)) or (same_port and many_victims):
                count_flow(tracker.tallies, slot, case, earlier)


@subroutine
def _first_due(tracker: Tracker) -> tuple[int, int]:
    first, soonest = -1, (NEVER, 0)
    for slot in tracker.open[: tracker.state[0]["open"]]:
        case = tracker.cases[slot]
        when = (case["held_until"] or case["last_tick"] + tracker.rules[case["label"]]["quiet"], case["serial"])
        if when < soonest:
            first, soonest = slot, when
    return first, soonest[0]


@subroutine
def _fall_due(tracker: Tracker, slot: int, time: int) -> None:
    """A held case is announced unless it has been explained meanwhile. Any other closes."""
    case = tracker.cases[slot]
    if case["held_until"] and not has_stronger_rival(tracker, slot):
        case["held_until"] = 0
        _report(tracker, slot, OPENED, max(time, case["seen"]))
    else:
        _report_close(tracker, slot, time)
        release(tracker.buckets, slot)


@subroutine
def _report_close(tracker: Tracker, slot: int, time: int) -> None:
    state, case = tracker.state[0], tracker.cases[slot]
    state["open"] -= 1
    moved = tracker.open[case["open_place"]] = tracker.open[state["open"]]
    tracker.cases[moved]["open_place"], case["open"] = case["open_place"], False
    if not case["held_until"]:
        _report(tracker, slot, CLOSED, max(time, case["seen"]))


@subroutine
def _report(tracker: Tracker, slot: int, status: int, time: int) -> None:
    number = tracker.state[0]["reports"]
    tracker.state[0]["reports"] += 1
    tracker.reports[number] = tracker.cases[slot]
    tracker.reports[number]["status"], tracker.reports[number]["seen"] = status, time
    for place in range(tracker.cases[slot]["top_used"]):
        tracker.reported_top[number, place] = tracker.tallies.top[slot, place]
    for place in range(min(tracker.cases[slot]["peers"], MAX_PEERS)):
        for half in range(2):
            tracker.reported_peers[number, place, half] = tracker.tallies.peers[slot, place, half]
    for word in range(PORT_WORDS):
        tracker.reported_ports[number, word] = tracker.tallies.sketches[slot]["ports"][word]
    for column in range(tracker.rows.shape[2]):
        for which in (LATEST, PEAK):
            tracker.reported_rows[number, which, column] = tracker.rows[slot, which, column]
