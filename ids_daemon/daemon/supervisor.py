"""What passes between the daemon and whoever runs it: signals come in, and systemd is told its state."""

import os
import signal
import socket
import time
from contextlib import suppress
from types import FrameType

from ids_daemon.text import printable

_PINGS_PER_PERIOD = 4


class Signals:
    """Signals, as flags that the daemon's loop reads.

    Create it before anything slow: by default SIGHUP kills, and SIGTERM gives a failing status.
    """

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


class Supervisor:
    """The sd_notify protocol. Outside systemd it does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        period = os.environ.get("WATCHDOG_USEC", "")
        watched = period.isdecimal() and os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
        self._ping_seconds = int(period) / 1e6 / _PINGS_PER_PERIOD if watched else None
        self._next_ping = 0.0

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def status(self, text: str) -> None:
        self._send(f"STATUS={printable(text)[:1000]}")

    def alive(self) -> None:
        """Call only when a batch has come through the whole packet path."""
        if self._ping_seconds and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self._ping_seconds
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.sendto(message.encode(), self._address)
