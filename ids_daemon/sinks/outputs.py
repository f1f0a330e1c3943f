"""Handing each notice to the store and to the sinks that want it. Nothing here blocks the engine."""

import logging
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ids_daemon.config import SEVERITIES, Config, SeverityName
from ids_daemon.errors import UserError
from ids_daemon.sinks.eve_file import EveFile
from ids_daemon.sinks.store import StoreSink
from ids_daemon.sinks.syslog import Syslog
from ids_daemon.sinks.table import headline
from ids_daemon.sinks.webhook import Webhook
from ids_daemon.sinks.worker import MAX_WAITING, Sink, SinkError, Worker, reason
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.notice import Delivered, Notice
from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 5
_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


class Route(NamedTuple):
    sink: Sink
    min_severity: SeverityName
    alerts_only: bool = True

    def wants(self, notice: Notice) -> bool:
        return notice.incident.severity <= SEVERITIES[self.min_severity] and (notice.is_alert or not self.alerts_only)


class _Log(Sink):
    def send(self, items: list[Notice]) -> None:
        log.info("%s", headline(items[0].incident))


class _Nowhere(Sink):
    def send(self, items: list[Any]) -> None:
        """What waited for a sink that is no longer configured is dropped."""


def routes(config: Config) -> dict[str, Route]:
    found = {"log": Route(_Log(), "info" if sys.stderr.isatty() else "low")}  # Someone at a terminal is trying it out.
    if config.eve.enabled:
        state = StateDirectory.of(config)
        name = state.eve_file(config)
        file = EveFile(name, config.eve, partial(state.as_owner_for, name))
        found["eve"] = Route(file, config.eve.min_severity, alerts_only=False)
    if config.syslog.address:
        found["syslog"] = Route(Syslog(config.syslog.address, config.syslog), config.syslog.min_severity)
    if config.webhook.url:
        found["webhook"] = Route(Webhook(config.webhook.url, config.webhook), config.webhook.min_severity)
    return found


def create_eve_file(config: Config) -> None:
    """So that readers find it before the first alert. A path that is wrong is refused; a full disk may pass."""
    state = StateDirectory.of(config)
    name = state.eve_file(config)
    if not config.eve.enabled or Path(name).is_fifo() or name == "-":  # Opening a pipe waits for its reader.
        return
    try:
        with state.as_owner_for(name):
            os.close(os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640))
    except OSError as error:
        if config.eve.file and isinstance(error, _WRONG_PATH):
            raise UserError(f"cannot write {name}: {error.strerror}; name a file in a writable folder") from error
        log.warning("cannot write %s: %s", name, error.strerror)


class Outputs:
    def __init__(self, config: Config) -> None:
        self.store = StoreSink(StateDirectory.of(config).path, config.store, config.evidence)
        self._routes = routes(config)
        self.unfinished: list[Notice] = []
        owed: dict[str, list[Notice]] = {}

        def recall(store: IncidentStore) -> None:
            self.unfinished = store.unfinished()
            owed.update({name: store.undelivered(name) for name in self._routes})

        try:
            self.store.use(recall)
        except (SinkError, OSError) as error:
            log.warning("cannot read the incident store: %s", reason(error))
        self._store_worker = Worker("store", self.store)
        self._sink_workers = {name: Worker(name, route.sink, self._note_done) for name, route in self._routes.items()}
        self.tidy()
        for name, notices in owed.items():
            for notice in notices:
                notice.owed_to = [name]
                notice.stored.set()
                self._sink_workers[name].put(notice)

    @property
    def workers(self) -> list[Worker]:
        return [self._store_worker, *self._sink_workers.values()]

    @property
    def store_is_behind(self) -> bool:
        return self._store_worker.failing or self._store_worker.waiting > MAX_WAITING // 10

    def configure(self, config: Config) -> None:
        """Every file is opened anew, and whatever waits is tried again at once."""
        self.store.limits, self.store.evidence = config.store, config.evidence
        self._routes, earlier = routes(config), dict(self._sink_workers)
        workers = {}
        for name, route in self._routes.items():
            workers[name] = earlier.pop(name) if name in earlier else Worker(name, route.sink, self._note_done)
            workers[name].replace(route.sink)
        for worker in earlier.values():
            worker.replace(_Nowhere())
            worker.stop()
        self._sink_workers = workers

    def publish(self, notice: Notice) -> None:
        wanted = [name for name, route in self._routes.items() if route.wants(notice)]
        notice.owed_to = wanted if notice.is_alert else ()
        self.keep(notice)
        for name in wanted:
            self._sink_workers[name].put(notice)

    def keep(self, notice: Notice) -> None:
        """Only store it."""
        self._store_worker.put(notice)

    def offer_to_eve(self, item: Any) -> bool:
        """Queue something that has `lines()`. Returns False if it had to be dropped."""
        return "eve" not in self._sink_workers or self._sink_workers["eve"].offer(item)

    def tidy(self) -> None:
        self._store_worker.put(None)

    def close(self) -> None:
        """The store goes last, as it records what the others delivered."""
        for group in (list(self._sink_workers.values()), [self._store_worker]):
            deadline = time.monotonic() + _FLUSH_SECONDS
            for worker in group:
                worker.stop()
            for worker in group:
                worker.join(deadline)
                if worker.waiting:
                    log.warning("%s did not take %d waiting items before the stop", worker.name, worker.waiting)

    def _note_done(self, sink: str, items: list[Any]) -> None:
        for item in items:
            if isinstance(item, Notice) and sink in item.owed_to:
                self._store_worker.put(Delivered(sink, item.incident.incident_id, item.alert_number))
