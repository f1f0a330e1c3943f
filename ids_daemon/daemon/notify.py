"""Telling systemd how the service is. Outside systemd this does nothing."""

import os
import socket
import time
from contextlib import suppress

from ids_daemon.text import printable

_PINGS_PER_PERIOD = 4


class Supervisor:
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
