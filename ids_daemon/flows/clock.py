"""The engine's clock: microseconds since the first packet. It follows the packets and never runs backwards."""

import numpy as np

from ids_daemon.capture.records import END, QUOTE, SECOND, TICK, Record
from ids_daemon.jit import inlined, subroutine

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
    """Settle a timestamp that is far from the clock. Returns False if that needs a packet that has not come yet."""
    packet = packets[place]
    if not state["started"]:
        state["started"], state["shift"] = 1, packet["time"]
        return True
    expected = state["clock"] + state["shift"]
    if packet["kind"] != TICK:
        witness = place + (2 if packet["kind"] == QUOTE else 1)
        if witness >= len(packets):
            return False
        then = packet["time"] if packets[witness]["kind"] == END else packets[witness]["time"]
        if then < packet["time"] - JUMP if packet["time"] > expected else then >= expected - JUMP:
            state["wild_timestamps"] += 1
            for wild in range(place, witness):
                packets[wild]["time"] = expected
            return True
    gap = packet["time"] - expected
    state["clock_steps"] += gap < 0
    state["clock"] += min(max(gap, 0), _LONGEST_GAP)
    state["shift"] = packet["time"] - state["clock"]
    return True
