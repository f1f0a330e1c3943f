"""What `check` tests. It changes nothing and sends no alert, so it can run beside the daemon."""

import os
import shutil
import socket
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from ids_daemon.config import ANY, MEGABYTE, Config
from ids_daemon.daemon.inputs import NetflowInput
from ids_daemon.daemon.link_quality import LinkQuality, mirror_faults
from ids_daemon.daemon.metrics_server import MetricsServer
from ids_daemon.daemon.prepare import Options, prepare_engine
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.records import SECOND
from ids_daemon.decode.tunnels import unread_warning
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.sinks.syslog import Syslog
from ids_daemon.sinks.worker import reason
from ids_daemon.sources.collector import BUFFER_REMEDY, listen, receive_buffer
from ids_daemon.sources.interfaces import link_state, merging_offloads
from ids_daemon.sources.live import LiveCapture, require_distinct_interfaces, validate_interface
from ids_daemon.sources.ring import packet_socket
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.search import Query
from ids_daemon.store.state import StateDirectory
from ids_daemon.text import counted, duration

_ENOUGH_BUFFER = 4 * MEGABYTE


class CheckResult(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    text: str


def checkup(options: Options, seconds: float) -> Iterator[CheckResult]:
    try:
        config = options.config()
    except UserError as error:
        yield CheckResult("error", "config", str(error))
        return
    yield CheckResult("ok", "config", str(options.config_path or "no file, so the defaults"))
    test_input, watch = (_collector, _exports) if config.records.netflow else (_capture, _traffic)
    if config.records.follow:  # Their lines are there to be read, so there is nothing to wait for.
        test_input, seconds = _logs, 0
    yield from (results := list(test_input(config)))
    for subject, test in _OUTPUT_TESTS.items():
        if (result := _attempt(subject, lambda test=test: test(config))).text:  # type: ignore[misc]
            yield result
    try:
        engine = prepare_engine(config)
    except UserError as error:
        yield CheckResult("error", "model", str(error))
        return
    yield CheckResult("ok", "model", engine.model.identity)
    if seconds and all(result.level != "error" for result in results):
        yield from watch(config, engine, seconds)


def _attempt(subject: str, test: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult("ok", subject, test())
    except UserError as error:
        return CheckResult("error", subject, str(error))


def _capture(config: Config) -> Iterator[CheckResult]:
    yield _attempt("privileges", _privileges)
    for name in config.capture.interfaces:
        yield from _interface(name, config)
    try:
        require_distinct_interfaces(config.capture.interfaces)
    except UserError as error:
        yield CheckResult("error", "interface", str(error))


def _collector(config: Config) -> Iterator[CheckResult]:
    if pid := StateDirectory.of(config).running_pid():
        yield CheckResult("ok", "netflow", f"not tested, as the daemon is running (pid {pid}); see its /metrics")
        return
    try:
        with listen(address := str(config.records.netflow)) as channel:
            size = receive_buffer(channel)
    except UserError as error:
        yield CheckResult("error", "netflow", str(error))
        return
    yield CheckResult("ok", "netflow", f"{address} is free")
    if size < _ENOUGH_BUFFER:
        fault = f"the kernel allows a buffer of {size >> 10:,} KiB, which a burst of records can overrun"
        yield CheckResult("warning", "netflow", f"{fault}; {BUFFER_REMEDY}")


def _logs(config: Config) -> Iterator[CheckResult]:
    from ids_daemon.daemon.log_input import followed_names, own_events  # Polars is slow to import.
    from ids_daemon.sources.logs.survey import survey

    for name in followed_names(config):
        try:
            kinds, problems = survey(name, own_events(config))
        except UserError as error:
            yield CheckResult("error", "logs", str(error))
            continue
        yield from (CheckResult("error", "logs", problem) for problem in problems)
        if kinds:
            yield CheckResult("ok", "logs", f"{name}: {', '.join(counted(n, kind) for kind, n in kinds.items())}")
        elif not problems:
            yield CheckResult("warning", "logs", f"{name} gives no flow log yet; check the path, and what writes there")


def _privileges() -> str:
    packet_socket().close()
    return "this user may capture"


def _interface(name: str, config: Config) -> Iterator[CheckResult]:
    try:
        validate_interface(name, config.capture, must_exist=not config.capture.wait_for_interfaces)
    except UserError as error:
        yield CheckResult("error", "interface", str(error))
        return
    if (state := link_state(name)) != "up":
        remedy = f"run `ip link set {name} up`" if state == "down" else "check its name and its cable"
        yield CheckResult("warning", "interface", f"{name} is {state}, so the daemon would wait for it; {remedy}")
        return
    yield CheckResult("ok", "interface", f"{name} is up")
    if name != ANY and (offloads := merging_offloads(name)):
        remedy = f"on a mirror port run `ethtool -K {name} {' '.join(f'{offload} off' for offload in offloads)}`"
        yield CheckResult("warning", "offloads", f"{name} merges packets, so packet counts come out low; {remedy}")
    elif name != ANY:
        yield CheckResult("ok", "offloads", f"{name} merges no packets")


def _state(config: Config) -> str:
    folder = StateDirectory.of(config).path
    _require_room(folder, config.evidence.budget_mb)
    if not StateDirectory(folder).has_store:
        return f"{folder} can be written"
    with IncidentStore(folder) as store:
        store.database.verify()
        return f"{folder} holds {counted(store.count(Query()), 'incident')}"


def _eve(config: Config) -> str:
    name = StateDirectory.of(config).eve_file(config)
    if not config.eve.enabled or name == "-":
        return ""
    path = Path(name)
    if path.is_dir() or (config.eve.file and not path.parent.is_dir()):
        raise UserError(f"cannot write {name}; name a file in a folder that exists")
    _require_room(path if path.exists() else path.parent, config.eve.rotate_mb)
    return f"{name} can be written"


def _require_room(path: Path, megabytes: float) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))  # noqa: PTH110
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise UserError(f"cannot write {path}; change the permissions of {nearest}, or run this with sudo")
    free = shutil.disk_usage(nearest).free / MEGABYTE
    if free < megabytes and not nearest.is_char_device():
        raise UserError(f"{path} has {free:,.0f} MB free and may need {megabytes:,.0f}; free some, or lower the budget")


def _syslog(config: Config) -> str:
    if not (address := config.syslog.address):
        return ""
    try:
        Syslog(address, config.syslog).probe()
    except OSError as error:
        raise UserError(f"cannot reach {address}: {reason(error)}; check syslog.address and its server") from error
    return (
        f"{address} did not refuse an empty datagram; UDP cannot show more"
        if address.startswith("udp:")
        else f"{address} answers"
    )


def _webhook(config: Config) -> str:
    if not config.webhook.url:
        return ""
    url = urlsplit(config.webhook.url)
    if (proxy := urllib.request.getproxies().get(url.scheme)) and not urllib.request.proxy_bypass(url.netloc):
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    try:
        socket.create_connection(
            (url.hostname, url.port or {"https": 443}.get(url.scheme, 80)), config.webhook.timeout
        ).close()
    except OSError as error:
        raise UserError(f"cannot reach its server: {reason(error)}; check webhook.url and the firewall") from error
    return "its server accepts connections; nothing was posted"


def _metrics(config: Config) -> str:
    if not config.metrics.enabled:
        return ""
    if pid := StateDirectory.of(config).running_pid():
        return f"not tested, as the daemon is running (pid {pid})"
    MetricsServer(config.metrics.address).server_close()
    return f"{config.metrics.address} is free"


_OUTPUT_TESTS = {"state": _state, "eve": _eve, "syslog": _syslog, "webhook": _webhook, "metrics": _metrics}


def _traffic(config: Config, engine: Engine, seconds: float) -> Iterator[CheckResult]:
    quality, capture = LinkQuality(), LiveCapture(config.capture, Decoder(home=engine.home, names=False))
    engine.observers.append(quality.count_flows)
    deadline = time.monotonic() + seconds
    for batch in capture:
        quality.count_packets(batch)
        engine.process(batch)
        if time.monotonic() > deadline:
            capture.stop()
    engine.finish()
    if unread := unread_warning(engine.meter.wrappers, engine.meter.counters()["packets"]):
        yield CheckResult("warning", "traffic", unread)
        return
    for link in capture.links:
        counts = quality.counts[link.number]
        faults = list(mirror_faults(counts, config.flows.drop_duplicates))
        yield from (CheckResult("warning", "traffic", f"{link.name} {fault}") for fault in faults)
        if not faults:
            yield CheckResult(
                "ok", "traffic", f"{link.name} gave {counted(counts['packets'], 'packet')} in {seconds:g} s"
            )


def _exports(config: Config, engine: Engine, seconds: float) -> Iterator[CheckResult]:
    if StateDirectory.of(config).running_pid():  # It has the port.
        return
    netflow, deadline = NetflowInput(config, engine), time.monotonic() + seconds
    for _ in netflow.source:
        if time.monotonic() > deadline:
            netflow.source.stop()
    exporters = netflow.collector.parser.exporters.by_number
    for exporter in exporters:
        records = counted(exporter.counts["records"], "flow record")
        yield CheckResult("ok", "traffic", f"{exporter.address} gave {records} in {seconds:g} s")
        if error := abs(exporter.clock.offset) / SECOND:
            fault = f"the clock of {exporter.address} is wrong by {duration(error)}"
            yield CheckResult("warning", "traffic", f"{fault}; the daemon corrects that, but NTP does it better")
    losses = [warning % f"{total:,}" for _, total, warning in netflow.losses() if total]
    yield from (CheckResult("warning", "traffic", loss) for loss in losses)
    if not exporters and not losses:
        remedy = "check the exporter's destination and the firewall, or give more --seconds"
        yield CheckResult("warning", "traffic", f"no datagram came in {seconds:g} s; {remedy}")
