"""The daemon: its start, its loop, reloads and its stop."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from ids_daemon.app.early_verdicts import keep_incident_scopes
from ids_daemon.app.promotion import announce
from ids_daemon.config import Config
from ids_daemon.daemon.health import Health
from ids_daemon.daemon.inputs import Input, input_kind
from ids_daemon.daemon.inventory_keeper import InventoryKeeper
from ids_daemon.daemon.metrics import Metrics
from ids_daemon.daemon.metrics_server import MetricsServer
from ids_daemon.daemon.prepare import Options, default_home_in_words, keep_startup_settings, prepare_engine
from ids_daemon.daemon.sensor import Feed, Sensor
from ids_daemon.daemon.silence_keeper import SilenceKeeper
from ids_daemon.daemon.status import StatusWriter
from ids_daemon.daemon.supervisor import Signals, Supervisor
from ids_daemon.decode.records import SECOND
from ids_daemon.decode.tunnels import unread_warning
from ids_daemon.engine import Engine
from ids_daemon.errors import described
from ids_daemon.inventory.inventory import homeless_warning
from ids_daemon.model.file import load_model
from ids_daemon.sinks.routes import create_eve_file
from ids_daemon.sources.live import wall_clock
from ids_daemon.store.database import upgrade_store
from ids_daemon.store.incidents import steady_time
from ids_daemon.store.sensor_status import STATUS_SECONDS
from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

_ENOUGH_PACKETS = _ENOUGH_FLOWS = 100
_FIRST_SAVE_SECONDS, _SAVE_SECONDS = 5, 120


def run_daemon(options: Options, signals: Signals) -> None:
    """Cheap checks come first and capture comes last, so that mistakes show at once and no packet waits."""
    config, supervisor = options.config(), Supervisor()
    input_kind(config).validate(config)
    with ExitStack() as stack:
        stack.enter_context(StateDirectory.of(config).owned())
        create_eve_file(config)
        server = stack.enter_context(MetricsServer(config.metrics.address)) if config.metrics.enabled else None
        supervisor.status("opening the store")
        upgrade_store(StateDirectory.of(config).path)
        supervisor.status("loading the model and compiling")
        daemon = Daemon(options, config, signals, supervisor)
        signals.work_to_flush = True
        if server:
            stack.enter_context(server.serving(daemon.metrics.registry, daemon.health.capture_faults))
        daemon.run()


class Daemon:
    def __init__(self, options: Options, config: Config, signals: Signals, supervisor: Supervisor) -> None:
        self._options, self._signals, self._supervisor = options, signals, supervisor
        engine, state = prepare_engine(config), StateDirectory.of(config)
        keep_incident_scopes(state, load_model(state.model(config)))
        self._keeper = InventoryKeeper(state)
        self._keeper.restore(engine.inventory, config, steady_time())
        self._silences = SilenceKeeper(state)
        self._silences.hand_to(engine.suppressor)
        self._sensor = Sensor(config, engine, lambda number: self._input.name_of(number))
        self._input: Input = input_kind(config)(config, engine)
        self._feed = Feed(self._input.source)
        self.health = Health(self._sensor, self._input, self._feed, self._keeper)
        self.metrics = Metrics(self.health)
        self._status = StatusWriter(state, self.health, self._silences)
        self._loader = ThreadPoolExecutor(1, "reload")
        self._loading: Future[tuple[Config, Engine]] | None = None
        self._reported = Counter[str]()
        self._quiet_until: dict[str, float] = {}
        self._unread_reported, self._packets_reported = Counter[int](), 0
        self._flows_reported: Counter[str] = Counter()
        self._clock_offset = _clock_offset()
        upkeep = (self._refresh_incidents, self._close_leftovers, self._apply_retention, self._save_inventory)
        reports = (self._show_status, self._report_losses, self._report_wrappers, self._report_homeless)
        self._periodic: dict[Callable[[], float], float] = dict.fromkeys(
            (*upkeep, self._obey_silences, self._write_status, self._write_stats, *reports, self._watch_clock), 0
        )
        """When each periodic task is next due. A task returns the seconds until it should run again."""

    def run(self) -> None:
        log.info("ready, with the model %s", self._sensor.engine.model.identity)
        if self._sensor.config.detection.home_networks is None:
            log.info("home is %s", default_home_in_words(sees_routers=not self._sensor.engine.takes_records))
        self._announce()
        try:
            for batch, read_at in self._feed:
                self._sensor.process(batch, self._feed.overloaded)
                self._input.processed()
                self.health.last_batch = now = time.monotonic()
                self.metrics.delay.observe(now - read_at)
                self._supervisor.alive()
                self._follow_signals()
                for task, due in self._periodic.items():
                    if now >= due:
                        self._periodic[task] = now + task()
        finally:
            self._supervisor.stopping()
            self._sensor.finish()
            self._keeper.close(self._sensor.engine.inventory, self._sensor.config, steady_time())
            self._silences.close()
            self._status.close()
        log.info("stopped after %s", self.health.totals())

    def _follow_signals(self) -> None:
        if self._signals.stop:
            self._input.source.stop()
        elif self._loading and self._loading.done():
            loading, self._loading = self._loading, None
            self._finish_reload(loading)
        elif self._signals.reload and not self._loading:
            self._signals.reload = False
            self._supervisor.reloading()
            self._loading = self._loader.submit(self._load)

    def _load(self) -> tuple[Config, Engine]:
        """Runs beside the packet path, which goes on with the old config and model."""
        config, need_restart = keep_startup_settings(self._options.config(), self._sensor.config)
        self._input.validate(config, running=self._sensor.config)
        create_eve_file(config)
        engine = prepare_engine(config)
        if need_restart:
            log.warning("a change to %s takes effect only at the next restart", ", ".join(need_restart))
        return config, engine

    def _finish_reload(self, loading: Future[tuple[Config, Engine]]) -> None:
        if error := loading.exception():
            self.health.refusal = described(error)
            self.health.refused_reloads += 1
            self._sensor.outputs.configure(self._sensor.config)  # Reopen the files, in case logrotate sent the signal.
            log.error("reload refused, so the old config and model stay: %s", self.health.refusal)
        else:
            config, engine = loading.result()
            self._silences.hand_to(engine.suppressor)
            self._sensor.reconfigure(config, engine)
            self._input.configure(config, engine)
            self._periodic[self._write_stats] = self._periodic[self._save_inventory] = 0
            self.health.reloads, self.health.refusal = self.health.reloads + 1, ""
            log.info("reloaded, with the model %s", engine.model.identity)
        self._show_status()
        self._announce()

    def _announce(self) -> None:
        self._loader.submit(announce, StateDirectory.of(self._sensor.config), self._sensor.engine.model)
        self._supervisor.ready()

    def _show_status(self) -> float:
        self._supervisor.status(self.health.status())
        return 5

    def _obey_silences(self) -> float:
        if self._silences.hand_to(self._sensor.engine.suppressor):
            self._periodic[self._write_status] = 0
        return 0

    def _write_status(self) -> float:
        return STATUS_SECONDS if self._status.write() else 0

    def _report_losses(self) -> float:
        """At most one line a minute for each kind, so that an attack cannot flood the log."""
        now = time.monotonic()
        for name, total, warning in self.health.losses():
            if total > self._reported[name] and now >= self._quiet_until.get(name, 0):
                log.warning(warning, f"{total - self._reported[name]:,}")
                self._reported[name], self._quiet_until[name] = total, now + 60
        return 1

    def _report_wrappers(self) -> float:
        meter = self._sensor.engine.meter
        packets = meter.counters()["packets"] - self._packets_reported
        if packets < _ENOUGH_PACKETS:
            return 5
        if warning := unread_warning(meter.wrappers - self._unread_reported, packets):
            log.warning("%s", warning)
        self._unread_reported, self._packets_reported = meter.wrappers.copy(), self._packets_reported + packets
        return 3_600 if warning else 5

    def _report_homeless(self) -> float:
        counts = self._sensor.engine.inventory.flow_counts
        if (news := counts - self._flows_reported)["unicast_flows"] < _ENOUGH_FLOWS:
            return 5
        if warning := homeless_warning(news):
            log.warning("%s", warning)
        self._flows_reported = counts
        return 3_600 if warning else 60

    def _save_inventory(self) -> float:
        """More often at first, so that `hosts list` soon has something to show."""
        self._keeper.save(self._sensor.engine.inventory, self._sensor.config, steady_time())
        return min(max((time.monotonic() - self.health.started) / 2, _FIRST_SAVE_SECONDS), _SAVE_SECONDS)

    def _watch_clock(self) -> float:
        earlier, self._clock_offset = self._clock_offset, _clock_offset()
        if abs(step := self._clock_offset - earlier) > 1:
            self.health.clock_steps += 1
            log.warning("the system clock stepped by %+.0f s; detection goes on in the new time", step)
        return 1

    def _refresh_incidents(self) -> float:
        self._sensor.refresh_incidents()
        return 1

    def _close_leftovers(self) -> float:
        self._sensor.close_leftovers(wall_clock())
        return 5

    def _write_stats(self) -> float:
        seconds = self._sensor.config.eve.stats_seconds
        if seconds and not self._sensor.outputs.offer_to_eve(self.health.stats_event()):
            self._sensor.shed["stats_events"] += 1
        return seconds or float("inf")

    def _apply_retention(self) -> float:
        self._sensor.outputs.apply_retention()
        return 3_600


def _clock_offset() -> float:
    """The wall clock minus the monotonic one. It changes only when the wall clock is stepped."""
    while True:
        before, wall = time.monotonic(), wall_clock() / SECOND
        if time.monotonic() - before < 0.1:  # Else the process was paused between the two readings.
            return wall - before
