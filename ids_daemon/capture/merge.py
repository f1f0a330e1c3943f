"""Putting the packets of several interfaces into one order of time."""

from collections import Counter

import numpy as np

from ids_daemon.capture.records import SECOND, Batch

_NO_END = np.iinfo(np.int64).max


class TimeMerge:
    """A tap gives each direction its own ring, and a ring gives whole blocks, so answers may come before questions."""

    def __init__(self) -> None:
        self._waiting: list[Batch] = []

    def add(self, batch: Batch) -> None:
        self._waiting.append(batch)

    def release(self, complete_until: int = _NO_END, now: int = _NO_END - SECOND) -> Batch | None:
        """The packets up to a time that every ring has reached, and any from before the clock was set back."""
        if not self._waiting:
            return None
        packets = _joined([batch.packets for batch in self._waiting])
        kept = [batch.heads for batch in self._waiting if batch.heads is not None]
        heads = _joined(kept) if kept else None
        tallies = sum(batch.tallies for batch in self._waiting)
        wrappers = sum((Counter(batch.wrappers) for batch in self._waiting), Counter[int]())
        order = np.argsort(packets["time"], kind="stable")  # Stable, to keep each quote beside its ICMP error.
        times = packets["time"][order]
        due, stranded = np.searchsorted(times, [complete_until, now + SECOND], side="right")

        def part(places: np.ndarray) -> Batch:
            return Batch(packets.take(places), np.zeros_like(tallies), None if heads is None else heads.take(places))

        self._waiting = [part(order[due:stranded])] if due < stranded else []
        released = part(np.concatenate([order[stranded:], order[:due]]))
        return released._replace(tallies=np.asarray(tallies), wrappers=wrappers)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    """As bytes, because numpy joins records field by field, which is many times slower."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
