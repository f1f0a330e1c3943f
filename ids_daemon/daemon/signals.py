"""Signals, as flags that the daemon's loop reads."""

import os
import signal
from types import FrameType


class Signals:
    """Create it before anything slow: by default SIGHUP kills, and SIGTERM gives a failing status."""

    def __init__(self) -> None:
        self.stop = self.reload = False
        self.work_to_flush = False
        signal.signal(signal.SIGHUP, self._on_hangup)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_stop)

    def _on_hangup(self, number: int, frame: FrameType | None) -> None:
        self.reload = True

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        if not self.work_to_flush:
            os._exit(0)  # An exception could be swallowed by one of the compiler's callbacks.
        self.stop = True
