"""Deciding when a candidate is judged, and when an incident reports its progress and closes.

Decisions are taken at the end of a tick, when all its findings are in. So the batch size changes none of them.
"""

import numpy as np

from ids_daemon.features.extractor import Rows
from ids_daemon.flows.clock import NEVER, TICK_LENGTH, TICKS_PER_SECOND
from ids_daemon.incidents.candidates import CLOSED, EVICTED, NOMINATED, OPENED, REVIEW, UPDATED, Tables, rule_of
from ids_daemon.incidents.correlation import is_explained_by_another
from ids_daemon.incidents.flow_summary import prefetch_summary, remember
from ids_daemon.incidents.gathering import add_finding, rank
from ids_daemon.incidents.related import count_earlier_flows, follow_login, follow_unflagged
from ids_daemon.incidents.screening import is_innocent
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import release

_FIRST_REPORT_WAIT, _LONGEST_REPORT_WAIT = 10 * TICKS_PER_SECOND, 3_600 * TICKS_PER_SECOND
_INCIDENTS = EVICTED.index("incidents")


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
    if (tick >= state["tick"] or end >= 0) and not _decide(tables, max(tick, state["tick"])):
        return False
    while end >= 0 and state["open"]:
        _handle_due(tables, _first_due(tables)[0], end)
    state["row"] = state["finding"] = 0
    return True


@kernel
def prepare(tables: Tables, slot: int) -> bool:
    """Complete a nominated candidate's counts. Returns False if an incident that has just opened explains it."""
    if is_explained_by_another(tables, slot):
        return False
    count_earlier_flows(tables, slot)
    return True


@kernel
def admit(tables: Tables, slot: int, severity: int) -> None:
    """Open a candidate as an incident, or change the severity of one that is open."""
    state, candidate, hold = tables.state[0], tables.candidates[slot], rule_of(tables, slot)["hold"]
    if not candidate["open"]:
        candidate["open"], candidate["open_place"] = True, state["open"]
        candidate["held_until"] = candidate["last_tick"] + hold if hold else 0
        candidate["update_wait"] = _FIRST_REPORT_WAIT
        candidate["next_update"] = candidate["last_tick"] + _FIRST_REPORT_WAIT
        tables.open[state["open"]] = slot
        state["open"] += 1
        state["next_due"] = 0
    candidate["severity"] = severity
    rank(tables, slot)


@inlined
def _take_in_row(tables: Tables, rows: Rows, findings: np.ndarray) -> bool:
    """Returns False if reports must be collected first."""
    state = tables.state[0]
    update, values = rows.updates[rows.picks[state["row"]]], rows.values[state["row"]]
    if update["tick"] > state["tick"]:
        if not _decide(tables, update["tick"] - 1):
            return False
        state["tick"] = update["tick"]
    prefetch_summary(tables.recent, rows, state["row"])
    summary, flagged = remember(tables.recent, update), False
    while state["finding"] < len(findings) and findings[state["finding"]]["row"] == state["row"]:
        finding = findings[state["finding"]]
        rule = tables.rules.classes[finding["label"]]
        if finding["silenced"]:
            summary["lanes"], flagged = summary["lanes"] | 1 << rule["lane"], True
        elif not is_innocent(tables, rule["kind"], update, summary, values):
            in_the_way, flagged = add_finding(tables, finding, update, summary, values), True
            if in_the_way >= 0:
                state["evictions"][_INCIDENTS] += 1
                _close(tables, in_the_way, update["time"])
                return False
        state["finding"] += 1
    if not flagged:
        follow_unflagged(tables, update, summary, values)
    follow_login(tables, update, summary)
    return True


@subroutine
def _decide(tables: Tables, tick: int) -> bool:
    """Report on the candidates that changed in the present tick, and then close what is quiet by `tick`.

    Returns False if it has made reports. Once those are handled, it goes on from there.
    """
    state = tables.state[0]
    for slot in tables.touched[: state["touched"]]:
        candidate = tables.candidates[slot]
        candidate["touched"] = False
        review = (
            candidate["last_tick"] >= candidate["review_tick"] or candidate["findings"] >= candidate["review_findings"]
        )
        if not candidate["open"]:
            enough = candidate["evidence"] >= rule_of(tables, slot)["evidence"]
            if enough and review and not is_explained_by_another(tables, slot):
                _report(tables, slot, NOMINATED, 0)
        elif candidate["held_until"]:
            continue
        elif candidate["last_tick"] >= candidate["next_update"]:
            candidate["update_wait"] = min(3 * candidate["update_wait"], _LONGEST_REPORT_WAIT)
            candidate["next_update"] = candidate["last_tick"] + candidate["update_wait"]
            _report(tables, slot, UPDATED, 0)
        elif review:
            _report(tables, slot, REVIEW, 0)
    state["touched"] = 0
    if state["reports"]:
        return False
    while state["open"] and state["next_due"] <= tick:
        slot, state["next_due"] = _first_due(tables)
        if state["next_due"] <= tick:
            _handle_due(tables, slot, state["next_due"] * TICK_LENGTH)
    return not state["reports"]


@subroutine
def _first_due(tables: Tables) -> tuple[int, int]:
    """The open incident whose hold or quiet time ends first, and the tick of that."""
    first, soonest = -1, (NEVER, 0)
    for slot in tables.open[: tables.state[0]["open"]]:
        candidate = tables.candidates[slot]
        due = candidate["held_until"] or candidate["last_tick"] + rule_of(tables, slot)["quiet"]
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
    candidate["evidence"] = 0
    release(tables.buckets, slot)
    if not candidate["held_until"]:  # A held incident was never announced, so its end is not either.
        _report(tables, slot, CLOSED, time)


@inlined
def _report(tables: Tables, slot: int, status: int, time: int) -> None:
    """A report is never dated before the candidate's latest finding."""
    report, candidate = tables.reports[tables.state[0]["reports"]], tables.candidates[slot]
    report["slot"], report["status"] = slot, status
    report["time"] = max(time, candidate["latest"]["time"])
    report["tick"] = max(time // TICK_LENGTH, candidate["last_tick"])
    tables.state[0]["reports"] += 1
