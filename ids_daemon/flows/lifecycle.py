"""When a flow gives an update, and when it ends."""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.flows import index
from ids_daemon.flows.clock import (
    CLOCK_FIELDS,
    NEVER,
    NEW,
    RUNNING,
    SPARE,
    TICK_LENGTH,
    TIMER_FIELDS,
    WHEELS,
    cancel_timer,
    follower,
    prefetch_timer,
    set_timer,
    soonest,
    tick_at_or_after,
)
from ids_daemon.flows.logins import is_working_session
from ids_daemon.flows.record import FLOW_LINES, REPORTED, REPORTED_UNEXCUSED, RETIRED, is_open, is_waiting
from ids_daemon.flows.update import (
    CHANGED,
    CLOSED,
    EVICTED,
    FINAL,
    FIRST,
    FIRST_UNEXCUSED,
    LOGGED_IN,
    OPEN,
    SAW_SYN,
    SAW_SYN_ACK,
    SHUTDOWN,
    WAITING,
    established,
    failed,
    is_excused,
    total_packets,
)
from ids_daemon.jit import inlined, subroutine
from ids_daemon.memory import prefetch

FIRST_UPDATE_TICKS = 3
"""The first update comes after 0.5 to 0.75 s: late enough for an answer, early enough to alert within 2 s."""
_LAST_ACK_TICKS = 2
_SHORTEST_WAIT, _LONGEST_WAIT = SECOND, 30 * SECOND
_BURST = 128  # This many packets bring the next update forward.

COUNTERS = ("flows", "payload_bytes", "evictions", "duplicates", "out_of_order")
RECORD_COUNTERS = ("flow_records", "reported_packets", "late_records")
STATE = np.dtype(
    [
        *CLOCK_FIELDS,
        *TIMER_FIELDS,
        *((name, "i8") for name in (*COUNTERS, *RECORD_COUNTERS)),
        *((name, "i8") for name in ("idle_timeout", "tcp_idle_timeout", "closed_timeout", "active_timeout")),
        *((name, "i8") for name in ("separate_vlans", "drop_duplicates", "open_flows", "updates", "position")),
        ("seed", "u8"),
    ],
    align=True,
)


class Table(NamedTuple):
    state: np.ndarray
    flows: np.ndarray
    """By slot. A flow's slot is its `handle`."""
    cells: np.ndarray
    """The hash index."""
    links: np.ndarray
    """The timers."""
    free_slots: np.ndarray
    """A stack whose top is at `open_flows`."""
    updates: np.ndarray
    positions: np.ndarray
    """For each update: how many records of the step came before it."""
    observed: np.ndarray
    observed_of_updates: np.ndarray
    """These two view the OBSERVED part of `flows` and of `updates`, so that one assignment copies it."""
    replaced: np.ndarray
    """A copy of the flow that a new one is replacing."""
    recent_packets: np.ndarray


@inlined
def idle_limit(state: Record, flow: Record) -> int:
    if flow["state"] & CLOSED:
        return state["closed_timeout"]
    return state["tcp_idle_timeout"] if established(flow) else state["idle_timeout"]


@inlined
def retire(table: Table, flow: Record) -> None:
    """Let no more packets join the flow. It keeps its slot until its final update."""
    if not flow["stage"] & RETIRED:
        index.remove(table.cells, flow["hash"], flow["handle"])
        flow["stage"] |= RETIRED


@subroutine
def end_replaced(table: Table, flow: Record) -> None:
    """End a flow whose addresses and ports a new one takes over."""
    retire(table, flow)
    if flow["wheel"] != NEW:  # First updates stay in the order of arrival.
        _move_timer(table, flow, SPARE, 0)


@subroutine
def wake(table: Table, flow: Record, closing: bool) -> None:
    """Bring a flow's next update forward: it has closed, broken its silence or sent a burst."""
    if flow["wheel"] == NEW:
        return
    if total_packets(flow) - flow["reported_packets"][0] - flow["reported_packets"][1] >= _BURST:
        due, flow["wake_at"] = 0, NEVER
    else:
        due = table.state[0]["tick"] + _LAST_ACK_TICKS if closing else _next_update(flow)
        flow["wake_at"] = flow["reported_packets"][0] + flow["reported_packets"][1] + _BURST
    _move_timer(table, flow, _wheel_for(flow), min(due, flow["due"]))


@inlined
def update_soon(table: Table, flow: Record) -> None:
    """After a flow record, leave time for that of the other direction."""
    if flow["wheel"] != NEW:
        _move_timer(table, flow, _wheel_for(flow), min(table.state[0]["tick"] + FIRST_UPDATE_TICKS, flow["due"]))


@subroutine
def run_timers(table: Table, until: int) -> bool:
    """Handle all that is due up to this tick. Returns False if the updates must be collected first."""
    state = table.state[0]
    while True:
        wheel, tick = _first_due(state, table.links)
        if tick > until:
            state["tick"] = until
            return True
        state["tick"] = tick - 1
        slot, due = soonest(state, table.links, wheel)
        while due == tick:
            if state["updates"] == len(table.updates):
                return False
            _prefetch_next_due(table, slot)
            _fire(table, table.flows[slot], tick)
            slot, due = soonest(state, table.links, wheel)


@subroutine
def evict(table: Table) -> None:
    """Free a slot: a closed or failed flow's if there is one, else one from the larger of new and running flows."""
    state = table.state[0]
    timers = state["timers"]
    wheel = SPARE if timers[SPARE] else NEW if timers[NEW] >= timers[RUNNING] else RUNNING
    state["evictions"] += 1
    _finish_early(table, wheel, EVICTED)


@subroutine
def finish_all(table: Table) -> bool:
    """Returns False if the updates must be collected first."""
    state = table.state[0]
    for wheel in range(WHEELS):
        while state["timers"][wheel]:
            if state["updates"] == len(table.updates):
                return False
            _finish_early(table, wheel, SHUTDOWN)
    return True


@inlined
def _first_due(state: Record, links: np.ndarray) -> tuple[int, int]:
    first, tick = 0, NEVER
    for wheel in range(WHEELS):
        due = soonest(state, links, wheel)[1]
        if due < tick:
            first, tick = wheel, due
    return first, tick


@inlined
def _prefetch_next_due(table: Table, slot: int) -> None:
    """Prefetch what the next timers need: the flow that is due four after this one, and an index cell two after."""
    second = follower(table.links, follower(table.links, slot))
    fourth = follower(table.links, follower(table.links, second))
    prefetch_timer(table.links, fourth)
    prefetch(table.flows, fourth, FLOW_LINES)
    if second >= 0:
        prefetch(table.cells, table.flows[second]["hash"] & len(table.cells) - 1, 1)


@subroutine
def _finish_early(table: Table, wheel: int, reason: int) -> None:
    state = table.state[0]
    flow = table.flows[soonest(state, table.links, wheel)[0]]
    _prefetch_next_due(table, flow["handle"])
    cancel_timer(state, table.links, flow)
    # It is not retired first, so a connection that is still open is scored as open.
    _emit_update(table, flow, state["clock"], FINAL | reason)


@inlined
def _fire(table: Table, flow: Record, tick: int) -> None:
    state, now = table.state[0], tick * TICK_LENGTH
    cancel_timer(state, table.links, flow)
    expiry = flow["last"] + idle_limit(state, flow)
    if now >= expiry or flow["stage"] & RETIRED:
        retire(table, flow)
        _emit_update(table, flow, now, FINAL)
        return
    if _needs_update(flow):
        _emit_update(table, flow, now, 0)
    due = tick_at_or_after(expiry)
    if is_open(flow):
        due, flow["wake_at"] = min(due, _next_update(flow)), total_packets(flow) + _BURST
    else:
        flow["wake_at"] = total_packets(flow) + 1
    set_timer(state, table.links, flow, _wheel_for(flow), max(due, tick + 1))


@inlined
def _needs_update(flow: Record) -> bool:
    # An open connection is reported even with no new packet, because a slow denial of service only stays open.
    return total_packets(flow) > flow["reported_packets"][0] + flow["reported_packets"][1] or is_open(flow)


@inlined
def _next_update(flow: Record) -> int:
    wait = 2 * (flow["reported_at"] - flow["start"])
    return tick_at_or_after(flow["reported_at"] + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT))


@inlined
def _wheel_for(flow: Record) -> int:
    return SPARE if flow["state"] & CLOSED or (failed(flow) and total_packets(flow) < _BURST) else RUNNING


@inlined
def _move_timer(table: Table, flow: Record, wheel: int, due: int) -> None:
    cancel_timer(table.state[0], table.links, flow)
    set_timer(table.state[0], table.links, flow, wheel, due)


@subroutine
def _emit_update(table: Table, flow: Record, now: int, event: int) -> None:
    state = table.state[0]
    if not flow["stage"] & REPORTED:
        event |= FIRST
        # The sender of a SYN-ACK that had no SYN is the originator, so that a reflected flood points at its victim.
        unasked = flow["state"] & (SAW_SYN | SAW_SYN_ACK) == SAW_SYN_ACK and not established(flow)
        flow["originator"] = 1 - flow["client"] if unasked else flow["client"]
    if not flow["stage"] & REPORTED_UNEXCUSED and not is_excused(flow):
        event |= FIRST_UNEXCUSED
        flow["stage"] |= REPORTED_UNEXCUSED
    if _needs_update(flow):
        event |= CHANGED
    flow["stage"] |= REPORTED
    flow["state"] = flow["state"] & ~(OPEN | WAITING) | OPEN * is_open(flow) | WAITING * is_waiting(flow)
    flow["state"] |= LOGGED_IN * is_working_session(flow)

    number = state["updates"]
    state["updates"] += 1
    table.observed_of_updates[number], table.positions[number] = table.observed[flow["handle"]], state["position"]
    update = table.updates[number]
    update["event"], update["tick"], update["time"] = event, state["tick"] + 1, now
    update["interval"], flow["reported_at"] = now - flow["reported_at"], now
    update["new_turns"], flow["reported_turns"] = flow["turns"] - flow["reported_turns"], flow["turns"]
    update["previous_state"], flow["reported_state"] = flow["reported_state"], flow["state"]
    for side in range(2):
        update["new_packets"][side] = flow["packets"][side] - flow["reported_packets"][side]
        update["new_payload"][side] = flow["payload"][side] - flow["reported_payload"][side]
        flow["reported_packets"][side], flow["reported_payload"][side] = flow["packets"][side], flow["payload"][side]

    if event & FINAL:
        retire(table, flow)
        state["open_flows"] -= 1
        table.free_slots[state["open_flows"]] = flow["handle"]
