"""Gathering findings into candidates, and deciding when one opens as an incident, reports progress and closes.

Decisions are taken at the end of a tick, when all its findings are in. So the batch size changes none of them.
"""

import math

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import NEVER, TICK_LENGTH, TICKS_PER_SECOND
from ids_daemon.incidents.candidates import CANDIDATE, CLOSED, EVICTED, LATEST, OPENED, PEAK, UPDATED, Tables
from ids_daemon.incidents.correlation import CORRELATION_TICKS, activity_at, is_explained_by_another
from ids_daemon.incidents.counters import begin_counters, busiest_peer, count_flow
from ids_daemon.incidents.flow_summary import ATTACKER, RECENT_FLOWS, VICTIM, same_host, shows_activity, summarise
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import claim, locate, mix, release, set_rank

_FIRST_REPORT_WAIT, _LONGEST_REPORT_WAIT = 10 * TICKS_PER_SECOND, 3_600 * TICKS_PER_SECOND
_NEGLIGIBLE_EVIDENCE = 0.05
_REPEAT_TIME = 60 * SECOND
_OPEN_RANK = 1 << 31  # An open incident is evicted only from a bucket that holds nothing else.
_CANDIDATES, _INCIDENTS = map(EVICTED.index, ("candidates", "incidents"))
_SCRATCH = RECENT_FLOWS
_BLANK = np.zeros(1, CANDIDATE)


@kernel
def advance(tables: Tables, rows: Rows, findings: np.ndarray, tick: int, end: int) -> bool:
    """Take in a step, and decide every tick up to `tick`. If `end` is not negative, close every incident by that time.

    It pauses whenever it has reports, and returns False. Call it again, with the same step, until it returns True.
    """
    state = tables.state[0]
    state["reports"] = 0
    while state["row"] < len(rows.picks):
        if not _take_in_row(tables, rows, findings):
            return False
        state["row"] += 1
    state["row"] = state["finding"] = 0
    if tick >= state["tick"] or end >= 0:
        _decide(tables, max(tick, state["tick"]))
    while end >= 0 and state["open"]:
        _handle_due(tables, _first_due(tables)[0], end)
    return True


@inlined
def _take_in_row(tables: Tables, rows: Rows, findings: np.ndarray) -> bool:
    """Returns False if reports must be collected first."""
    state = tables.state[0]
    update = rows.updates[rows.picks[state["row"]]]
    if update["tick"] > state["tick"]:
        _decide(tables, update["tick"] - 1)
        state["tick"] = update["tick"]
        if state["reports"]:
            return False
    summary = tables.summaries[update["flow_id"] % RECENT_FLOWS]
    if summary["flow_id"] > update["flow_id"]:  # A newer flow has taken this one's place in the ring.
        summary = tables.summaries[_SCRATCH]
    summarise(update, summary)
    while state["finding"] < len(findings) and findings[state["finding"]]["row"] == state["row"]:
        finding = findings[state["finding"]]
        if shows_activity(update) and not _add_finding(tables, finding, update, summary, rows.values[state["row"]]):
            return False
        state["finding"] += 1
    return True


@subroutine
def _add_finding(tables: Tables, finding: Record, update: Record, summary: Record, row: np.ndarray) -> bool:
    """Returns False, having added nothing, if an incident had to be closed to make room."""
    state, key = tables.state[0], _key_of(finding, summary["zone"])
    slot, found = locate(tables.buckets, key)
    candidate, rule, tick = tables.candidates[slot], tables.rules[finding["label"]], state["tick"]
    if not found:
        if candidate["open"]:
            state["evictions"][_INCIDENTS] += 1
            _close(tables, slot, update["time"])
            return False
        displaced = claim(tables.buckets, key)[2]
        state["evictions"][_CANDIDATES] += displaced and _evidence_at(tables, candidate, tick) >= _NEGLIGIBLE_EVIDENCE
    elif tick > candidate["last_tick"]:
        candidate["evidence"], candidate["activity"] = (
            _evidence_at(tables, candidate, tick),
            activity_at(candidate, tick),
        )
    if not found or (not candidate["open"] and candidate["evidence"] < _NEGLIGIBLE_EVIDENCE):
        _begin_candidate(tables, slot, finding["label"], summary)

    # A new flow adds 1 to the evidence. A flow that is flagged again adds 1 for each minute that it has gone on, so
    # that frequent updates of one flow do not pass for many flows.
    is_new_flow = count_flow(tables.counters, slot, candidate, summary)
    evidence = 1 if is_new_flow else min(update["interval"] / _REPEAT_TIME, 1)
    candidate["evidence"] += evidence + rule["packet_weight"] * update["new_packets"][update["originator"]]
    candidate["activity"] += 1
    candidate["findings"] += 1
    candidate["score_sum"] += finding["score"]
    candidate["last_tick"], candidate["latest"] = tick, update
    kept = tables.rows[slot]
    for column in range(len(row)):
        kept[LATEST, column], kept[PEAK, column] = row[column], max(kept[PEAK, column], row[column])
    _rank(tables, slot)
    if not candidate["touched"]:
        candidate["touched"], tables.touched[state["touched"]] = True, slot
        state["touched"] += 1
    return True


@inlined
def _key_of(finding: Record, zone: int) -> np.uint64:
    key, subject = mix(np.uint64(finding["label"] + 1 << 32), zone), finding["subject"]
    for role in (ATTACKER, VICTIM):
        if subject[role, 0] or subject[role, 1]:
            key = mix(mix(key, subject[role, 0]), subject[role, 1])
    return key


@inlined
def _evidence_at(tables: Tables, candidate: Record, tick: int) -> float:
    return candidate["evidence"] * math.exp(
        (candidate["last_tick"] - tick) / tables.rules[candidate["label"]]["memory"]
    )


@inlined
def _begin_candidate(tables: Tables, slot: int, label: int, summary: Record) -> None:
    state, rule, touched = tables.state[0], tables.rules[label], tables.candidates[slot]["touched"]
    tables.candidates[slot] = _BLANK[0]
    candidate = tables.candidates[slot]
    state["serial"] += 1
    candidate["serial"], candidate["label"], candidate["first_tick"] = state["serial"], label, state["tick"]
    candidate["touched"], candidate["peer_role"], candidate["lane"] = touched, rule["peer_role"], rule["lane"]
    tables.rows[slot] = 0
    begin_counters(tables.counters, slot, candidate, summary)


@inlined
def _rank(tables: Tables, slot: int) -> None:
    """When a bucket is full, the candidate with the oldest and fewest findings is evicted."""
    candidate = tables.candidates[slot]
    worth = _OPEN_RANK if candidate["open"] else min(candidate["findings"], 10) * CORRELATION_TICKS
    set_rank(tables.buckets, slot, candidate["last_tick"] + worth)


@subroutine
def _decide(tables: Tables, tick: int) -> None:
    """Open or update the candidates that had findings in the present tick, and close what is quiet by `tick`."""
    state = tables.state[0]
    for slot in tables.touched[: state["touched"]]:
        candidate = tables.candidates[slot]
        if not candidate["open"]:
            enough = candidate["evidence"] >= tables.rules[candidate["label"]]["evidence"]
            if enough and not is_explained_by_another(tables, slot):
                _open(tables, slot)
        elif candidate["last_tick"] >= candidate["next_update"] and not candidate["held_until"]:
            candidate["update_wait"] = min(3 * candidate["update_wait"], _LONGEST_REPORT_WAIT)
            candidate["next_update"] = candidate["last_tick"] + candidate["update_wait"]
            _report(tables, slot, UPDATED, 0)
    for slot in tables.touched[: state["touched"]]:
        tables.candidates[slot]["touched"] = False
    state["touched"] = 0
    while state["open"] and state["next_due"] <= tick:
        slot, state["next_due"] = _first_due(tables)
        if state["next_due"] <= tick:
            _handle_due(tables, slot, state["next_due"] * TICK_LENGTH)


@inlined
def _open(tables: Tables, slot: int) -> None:
    state, candidate = tables.state[0], tables.candidates[slot]
    candidate["open"], candidate["open_place"] = True, state["open"]
    candidate["update_wait"], candidate["next_update"] = _FIRST_REPORT_WAIT, candidate["last_tick"] + _FIRST_REPORT_WAIT
    tables.open[state["open"]] = slot
    state["open"] += 1
    state["next_due"] = 0
    _rank(tables, slot)
    _count_earlier_flows(tables, slot)
    hold = tables.rules[candidate["label"]]["hold"]
    if hold:
        candidate["held_until"] = candidate["last_tick"] + hold
    else:
        _report(tables, slot, OPENED, 0)


@inlined
def _count_earlier_flows(tables: Tables, slot: int) -> None:
    """An attack's first flows look innocent on their own. Count those that resemble the flagged ones."""
    candidate = tables.candidates[slot]
    tables.summaries[_SCRATCH] = tables.counters.top[slot, busiest_peer(candidate)]  # Counting may reorder `top`.
    lead, since = tables.summaries[_SCRATCH], candidate["first_tick"] - tables.rules[candidate["label"]]["memory"]
    many_ports, many_victims = candidate["ports"] > 1, candidate["peer_role"] == VICTIM and candidate["top_used"] > 1
    for step in range(RECENT_FLOWS):
        earlier = tables.summaries[(lead["flow_id"] + step) % RECENT_FLOWS]
        if (
            same_host(earlier, lead, ATTACKER)
            and not earlier["counted"]
            and earlier["tick"] >= max(since, 1)
            and earlier["protocol"] == lead["protocol"]
            and earlier["failed"] == (2 * candidate["failed"] > candidate["flows"])
        ):
            same_victim, same_port = same_host(earlier, lead, VICTIM), earlier["port"][VICTIM] == lead["port"][VICTIM]
            if (same_victim and (same_port or many_ports)) or (same_port and many_victims):
                count_flow(tables.counters, slot, candidate, earlier)


@subroutine
def _first_due(tables: Tables) -> tuple[int, int]:
    """The open incident whose hold or quiet time ends first, and the tick of that."""
    first, soonest = -1, (NEVER, 0)
    for slot in tables.open[: tables.state[0]["open"]]:
        candidate = tables.candidates[slot]
        due = candidate["held_until"] or candidate["last_tick"] + tables.rules[candidate["label"]]["quiet"]
        if (due, candidate["serial"]) < soonest:
            first, soonest = slot, (due, candidate["serial"])
    return first, soonest[0]


@subroutine
def _handle_due(tables: Tables, slot: int, time: int) -> None:
    """A held incident is announced, unless another has explained it meanwhile. Any other closes."""
    candidate = tables.candidates[slot]
    if candidate["held_until"] and not is_explained_by_another(tables, slot):
        candidate["held_until"] = 0
        _report(tables, slot, OPENED, time)
    else:
        _close(tables, slot, time)


@subroutine
def _close(tables: Tables, slot: int, time: int) -> None:
    state, candidate = tables.state[0], tables.candidates[slot]
    state["open"] -= 1
    moved = tables.open[candidate["open_place"]] = tables.open[state["open"]]
    tables.candidates[moved]["open_place"], candidate["open"] = candidate["open_place"], False
    release(tables.buckets, slot)
    if not candidate["held_until"]:  # A held incident was never announced, so its end is not either.
        _report(tables, slot, CLOSED, time)


@inlined
def _report(tables: Tables, slot: int, status: int, time: int) -> None:
    """A report is never dated before the candidate's latest finding."""
    report = tables.reports[tables.state[0]["reports"]]
    report["slot"], report["status"] = slot, status
    report["time"] = max(time, tables.candidates[slot]["latest"]["time"])
    report["tick"] = max(time // TICK_LENGTH, tables.candidates[slot]["last_tick"])
    tables.state[0]["reports"] += 1
