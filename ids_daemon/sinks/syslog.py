"""Alerts to syslog. The message is the EVE event."""

import errno
import os
import re
import socket
from contextlib import suppress
from typing import Any

from ids_daemon.config import SyslogSettings, host_and_port
from ids_daemon.sinks.eve import notice_line
from ids_daemon.sinks.worker import Sink
from ids_daemon.store.notice import Notice
from ids_daemon.text import moment

_FACILITIES = {"daemon": 3, "auth": 4, **{f"local{number}": 16 + number for number in range(8)}}
_LEVELS = {1: 3, 2: 4, 3: 5, 4: 6}  # Error, warning, notice, info. Higher ones are written to every terminal.
_TIMEOUT_SECONDS = 5
_REFUSAL_SECONDS, _DATAGRAMS_PER_WAIT = 0.3, 25


class Syslog(Sink):
    """Connects anew for each alert, because the first write to a dead connection is lost without an error."""

    def __init__(self, address: str, settings: SyslogSettings) -> None:
        self._address, self._facility = address, _FACILITIES[settings.facility]
        self._is_udp = address.startswith("udp://")
        self.batch = _DATAGRAMS_PER_WAIT if self._is_udp else 1

    def send(self, items: list[Notice]) -> None:
        for notice in items:
            notice.wait_for_store()
        messages = [self._header(notice).encode() + notice_line(notice) for notice in items]
        if self._is_udp:
            self._send_by_udp([message.rstrip() for message in messages])
            return
        with self._connect() as connection:
            for message in messages:
                connection.sendall(message if connection.type == socket.SOCK_STREAM else message.rstrip())

    def probe(self) -> None:
        """Raise what sending would. UDP shows nothing without a datagram, so it gets an empty one."""
        if self._is_udp:
            self._send_by_udp([b""])
        else:
            self._connect().close()

    def _send_by_udp(self, datagrams: list[bytes]) -> None:
        """A name may have several addresses, of which the server listens on one."""
        *others, last = socket.getaddrinfo(*host_and_port(self._address.removeprefix("udp://")), type=socket.SOCK_DGRAM)
        for family, _, _, _, target in others:
            with suppress(OSError):
                return _send_unless_refused(family, target, datagrams)
        return _send_unless_refused(last[0], last[4], datagrams)

    def _connect(self) -> socket.socket:
        if self._address.startswith("tcp://"):
            return socket.create_connection(host_and_port(self._address.removeprefix("tcp://")), _TIMEOUT_SECONDS)
        try:
            return _connected(socket.AF_UNIX, socket.SOCK_DGRAM, self._address)
        except OSError as error:
            if error.errno != errno.EPROTOTYPE:
                raise
        return _connected(socket.AF_UNIX, socket.SOCK_STREAM, self._address)

    def _header(self, notice: Notice) -> str:
        priority = f"<{8 * self._facility + _LEVELS[notice.incident.severity]}>"
        if self._address.startswith("/"):  # A local daemon adds the time and host, and journald knows no RFC 5424.
            return f"{priority}ids-daemon[{os.getpid()}]: "
        host = re.sub(r"[^!-~]", "_", notice.origin["host"])
        return f"{priority}1 {moment(notice.incident.time).isoformat()} {host} ids-daemon {os.getpid()} alert - "


def _send_unless_refused(family: int, target: Any, datagrams: list[bytes]) -> None:
    """A closed port answers with an ICMP error, which only the socket's next call raises."""
    with _connected(family, socket.SOCK_DGRAM, target) as connection:
        for datagram in datagrams:
            connection.send(datagram)
        connection.settimeout(_REFUSAL_SECONDS)
        with suppress(TimeoutError):
            connection.recv(1)


def _connected(family: int, kind: int, target: Any) -> socket.socket:
    connection = socket.socket(family, kind)
    try:
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(target)
    except OSError:
        connection.close()
        raise
    return connection
