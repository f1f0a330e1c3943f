"""Alerts to syslog. The message is the EVE event."""

import os
import re
import socket

from ids_daemon.output.eve import moment
from ids_daemon.output.notice import Notice
from ids_daemon.output.settings import SyslogSettings, host_and_port
from ids_daemon.output.worker import Sink

_FACILITIES = {"daemon": 3, "auth": 4, **{f"local{number}": 16 + number for number in range(8)}}
_LEVELS = {1: 3, 2: 4, 3: 5, 4: 6}  # Error, warning, notice, info. Higher ones are written to every terminal.
_TIMEOUT_SECONDS = 5


class Syslog(Sink):
    """It connects for each alert: alerts are few, and the first write to a connection that has died is lost unseen."""

    def __init__(self, address: str, settings: SyslogSettings) -> None:
        self._address, self._facility = address, _FACILITIES[settings.facility]

    def send(self, items: list[Notice]) -> None:
        (notice,) = items
        notice.wait_for_store()
        with self.connect() as connection:
            message = self._header(notice).encode() + notice.line()
            connection.sendall(message if connection.type == socket.SOCK_STREAM else message.rstrip())

    def connect(self) -> socket.socket:
        if self._address.startswith("tcp://"):
            return socket.create_connection(host_and_port(self._address.removeprefix("tcp://")), _TIMEOUT_SECONDS)
        family, target = socket.AF_UNIX, self._address
        if self._address.startswith("udp://"):
            host, port = host_and_port(self._address.removeprefix("udp://"))
            family, _, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]  # type: ignore[assignment]
        connection = socket.socket(family, socket.SOCK_DGRAM)
        try:
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.connect(target)
        except OSError:
            connection.close()
            raise
        return connection

    def _header(self, notice: Notice) -> str:
        priority = f"<{8 * self._facility + _LEVELS[notice.incident.severity]}>"
        if self._address.startswith("/"):  # A local daemon adds the time and host, and journald knows no RFC 5424.
            return f"{priority}ids-daemon[{os.getpid()}]: "
        host = re.sub(r"[^!-~]", "_", notice.origin["host"])
        return f"{priority}1 {moment(notice.incident.time).isoformat()} {host} ids-daemon {os.getpid()} alert - "
