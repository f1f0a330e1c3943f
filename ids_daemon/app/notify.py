"""Sending a replay's alerts to the config's syslog server and webhook, to test their way to whoever is on call."""

from collections import Counter

from ids_daemon.config import Config
from ids_daemon.errors import UserError
from ids_daemon.sinks.routes import remote_routes
from ids_daemon.sinks.worker import SinkError, reason
from ids_daemon.store.notice import Notice
from ids_daemon.text import counted


class Notifier:
    """Unlike the daemon it waits for each delivery, and it gives up on a sink at its first failure."""

    def __init__(self, config: Config) -> None:
        self._routes = remote_routes(config)
        if not self._routes:
            raise UserError(
                "there is no one to notify: set syslog.address or webhook.url in the config; "
                "name it with -c, or use sudo to read the service's"
            )
        self._sent, self._held_back, self._unsent = Counter[str](), Counter[str](), Counter[str]()
        self._failures: dict[str, str] = {}

    def send(self, alert: Notice) -> None:
        alert.stored.set()  # There is no store for the sinks to wait for.
        for name, route in self._routes.items():
            if not route.wants(alert):
                self._held_back[name] += 1
                continue
            if name not in self._failures:
                try:
                    route.sink.send([alert])
                except (SinkError, OSError) as error:
                    self._failures[name] = reason(error)
            (self._unsent if name in self._failures else self._sent)[name] += 1

    def results(self) -> list[str]:
        """A line for each sink."""
        lines = []
        for name, route in self._routes.items():
            below = f", and held back {self._held_back[name]:,} below {name}.min_severity ({route.min_severity})"
            lines.append(f"sent {counted(self._sent[name], 'alert')} to {name}{below if self._held_back[name] else ''}")
        return lines

    def failures(self) -> list[str]:
        return [
            f"cannot send {counted(self._unsent[name], 'alert')} to {name}: {why}; check the config's {name} section"
            for name, why in self._failures.items()
        ]
