"""Packet time: the engine's clock, and one timer for each flow.

The clock counts microseconds from the first packet. It follows the packets' timestamps and never runs backwards.
Timers sit on wheels of ticks, and flows that are due at the same tick keep their order of arrival. `links` holds the
wheels as circular lists: first a list head for each wheel and tick (a spoke), then a row for each flow.
"""

import numpy as np

from ids_daemon.decode.records import END, QUOTE, SECOND, TICK, Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.memory import prefetch

TICK_LENGTH = SECOND // 4
TICKS_PER_SECOND = SECOND // TICK_LENGTH
JUMP = 30 * SECOND
"""A timestamp further than this from the clock is believed only if the next packet agrees."""
_LONGEST_GAP = 2 * 86_400 * SECOND  # Longer than any timeout. Cutting gaps to it keeps the clock from overflowing.

CLOCK_FIELDS = [("started", "i8"), ("clock", "i8"), ("shift", "i8"), ("wild_timestamps", "i8"), ("clock_steps", "i8")]


@inlined
def tick_at_or_after(time: int) -> int:
    return (time + TICK_LENGTH - 1) // TICK_LENGTH


@subroutine
def reconcile(state: Record, packets: np.ndarray, place: int) -> bool:
    """Treat a far-off timestamp as an outlier or as a clock step. Returns False if that needs the next packet."""
    packet = packets[place]
    if not state["started"]:
        state["started"], state["shift"] = 1, packet["time"]
        return True
    expected = state["clock"] + state["shift"]
    if packet["kind"] != TICK:
        following = place + (2 if packet["kind"] == QUOTE else 1)
        if following >= len(packets):
            return False
        then = packet["time"] if packets[following]["kind"] == END else packets[following]["time"]
        if then < packet["time"] - JUMP if packet["time"] > expected else then >= expected - JUMP:
            state["wild_timestamps"] += 1
            for wild in range(place, following):
                packets[wild]["time"] = expected
            return True
    gap = packet["time"] - expected
    state["clock_steps"] += gap < 0
    state["clock"] += min(max(gap, 0), _LONGEST_GAP)
    state["shift"] = packet["time"] - state["clock"]
    return True


# NEW flows await their first update. SPARE ones are closed or failed, and the first to be evicted.
NEW, SPARE, RUNNING = range(3)
WHEELS = 3
SPOKES = 512
NEVER = 1 << 62
_LIST_HEADS = WHEELS * SPOKES
_BEFORE, _AFTER = 0, 1

TIMER_FIELDS = [("tick", "i8"), ("earliest", "i8", WHEELS), ("timers", "i8", WHEELS)]


def new_links(capacity: int) -> np.ndarray:
    links = np.zeros((_LIST_HEADS + capacity, 2), np.int32)
    links[:_LIST_HEADS] = np.arange(_LIST_HEADS)[:, None]
    return links


@inlined
def set_timer(state: Record, links: np.ndarray, flow: Record, wheel: int, due: int) -> None:
    """A timer beyond the wheel's reach fires early; its handler then sets it again."""
    due = min(max(due, state["tick"] + 1), state["tick"] + SPOKES - 1)
    flow["wheel"], flow["due"] = wheel, due
    state["earliest"][wheel] = min(state["earliest"][wheel], due) if state["timers"][wheel] else due
    state["timers"][wheel] += 1
    head, row = wheel * SPOKES + due % SPOKES, _LIST_HEADS + flow["handle"]
    tail = links[head, _BEFORE]
    links[row, _BEFORE], links[row, _AFTER] = tail, head
    links[tail, _AFTER] = links[head, _BEFORE] = row


@inlined
def cancel_timer(state: Record, links: np.ndarray, flow: Record) -> None:
    before, after = links[_LIST_HEADS + flow["handle"], _BEFORE], links[_LIST_HEADS + flow["handle"], _AFTER]
    links[before, _AFTER], links[after, _BEFORE] = after, before
    state["timers"][flow["wheel"]] -= 1


@inlined
def soonest(state: Record, links: np.ndarray, wheel: int) -> tuple[int, int]:
    """The slot on this wheel that is due first, and its tick, which is NEVER on an empty wheel."""
    if not state["timers"][wheel]:
        return -1, NEVER
    due = state["earliest"][wheel]
    while links[wheel * SPOKES + due % SPOKES, _AFTER] < _LIST_HEADS:
        due += 1
    state["earliest"][wheel] = due
    return links[wheel * SPOKES + due % SPOKES, _AFTER] - _LIST_HEADS, due


@inlined
def follower(links: np.ndarray, slot: int) -> int:
    """The next slot that is due at the same tick. After the last comes a negative number, and then the first."""
    return links[_LIST_HEADS + slot, _AFTER] - _LIST_HEADS


@inlined
def prefetch_timer(links: np.ndarray, slot: int) -> None:
    prefetch(links, _LIST_HEADS + slot, 1)
