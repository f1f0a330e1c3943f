"""The work of `replay`."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import click
import msgspec

from ids_daemon.config import SEVERITIES, Config
from ids_daemon.detectors.base import Observations
from ids_daemon.engine import EVICTION_WARNINGS, Engine
from ids_daemon.files import whole_output
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model, load_model
from ids_daemon.parallel import spread, usable_cores
from ids_daemon.sinks.eve import FinishedFlows, notice_line
from ids_daemon.sinks.table import incident_table, most_important
from ids_daemon.sources.captures import Captures, size_of
from ids_daemon.sources.rotation import Capture
from ids_daemon.store.notice import Notice
from ids_daemon.text import counted, printable

if TYPE_CHECKING:
    from ids_daemon.app.archive import Archive

log = logging.getLogger(__name__)

MOST_SHOWN = 2_000
"""The table and the report show this many incidents, so that a long replay stays in constant memory."""
_WORTH_JOBS = 256 << 20
_MOST_JOBS_UNASKED = 4  # Each has its own tables.


class Targets(NamedTuple):
    eve: str | None
    summary: str | None
    report: str | None
    state_dir: Path | None


class Work(NamedTuple):
    continuous: bool
    separate: bool
    jobs: int | None
    scheduler: str | None


def replay(names: Sequence[str], config: Config, model_name: str, targets: Targets, work: Work) -> None:
    captures = Captures.named(names, config, work.continuous, work.separate)
    files = targets.eve, targets.summary, targets.report
    captures.protect_from(*files)
    model, jobs = load_model(model_name), _jobs(captures, config, targets, work)
    with ExitStack() as stack:
        events, totals, page = (stack.enter_context(whole_output(name)) if name else None for name in files)
        archive = stack.enter_context(closing(_archive(targets.state_dir, config))) if targets.state_dir else None
        run = _Run(model, config, events, archive)
        with captures.progress():
            if jobs > 1 or work.scheduler:
                with spread(jobs, work.scheduler):
                    run.read_in_shares(captures)
            else:
                run.read_in_turn(captures)
        figures, shown = run.summary(), most_important(run.closed, MOST_SHOWN)
        if totals:
            totals.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
        if page:
            from ids_daemon.app.report import report_page

            page.write(report_page(shown, figures["incidents"], [_as_text(name) for name in names], _totals(figures)))
    if "-" not in files:
        given = dict.fromkeys([*names, *(part.name for part in captures.parts)])
        _print(shown, [] if work.continuous or len(given) == 1 else list(given), figures)
    _warn_of_evictions(figures)
    captures.fail_if_damaged()


def _jobs(captures: Captures, config: Config, targets: Targets, work: Work) -> int:
    """Unless told, a large archive gets several cores."""
    from_pipe = any(part.path == "-" for part in captures.parts)
    if work.continuous or targets.state_dir or from_pipe or (targets.eve and config.eve.flows):
        if (work.jobs or 1) > 1 or work.scheduler:
            raise click.UsageError("--continuous, --state-dir, flow events and standard input need a single job")
        return 1
    large = size_of(captures.series) > _WORTH_JOBS
    return min(work.jobs or (min(usable_cores(), _MOST_JOBS_UNASKED) if large else 1), len(captures.series))


def _archive(folder: Path, config: Config) -> "Archive":
    from ids_daemon.app.archive import Archive
    from ids_daemon.store.state import StateDirectory

    StateDirectory(folder).create()
    return Archive(folder)


class _Run:
    def __init__(self, model: Model, config: Config, events: BinaryIO | None, archive: "Archive | None") -> None:
        self.closed: list[Notice] = []
        self._model, self._config, self._events, self._archive = model, config, events, archive
        self._by_class: Counter[str] = Counter()
        self._counters: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()

    def read_in_turn(self, captures: Captures) -> None:
        engine = Engine(self._model, self._config, keep_evidence=bool(self._archive))
        captures.new_decoder = engine.new_decoder
        for capture in captures:
            engine.observers = [partial(self._write_flows, capture)] if self._events and self._config.eve.flows else []
            for incident in engine.run(capture):
                self._report(capture.name_at(incident.last), incident, engine.evidence_of(incident))
        self._counters, self._skipped = engine.counters(), engine.meter.skipped()

    def read_in_shares(self, captures: Captures) -> None:
        from ids_daemon.app.replay_jobs import replay_shares

        for share in replay_shares(captures, self._model, self._config):
            self._counters.update(share.counters)
            self._skipped.update(share.skipped)
            for name, incident in share.incidents:
                self._report(name, incident)

    def summary(self) -> dict[str, Any]:
        counters = self._counters.copy()
        return {
            **{name: counters.pop(name) for name in ("packets", "flows", "payload_bytes")},
            "incidents": self._by_class.total(),
            "incidents_by_class": self._by_class,
            "skipped": +self._skipped,
            **{name: count for name, count in counters.items() if name not in ("open_flows", "duplicates")},
            "model": self._model.identity,
        }

    def _origin(self, name: str) -> dict[str, str]:
        return {"host": self._config.host, "pcap_filename": _as_text(name)}

    def _report(self, name: str, incident: Incident, evidence: bytes | None = None) -> None:
        notice = Notice(incident, self._origin(name))
        if self._archive:
            self._archive.add(Notice(incident, notice.origin, evidence))
        if incident.severity <= SEVERITIES[self._config.eve.min_severity] and self._events:
            self._write([notice_line(notice)])
        if incident.status == "closed":
            self._by_class[incident.label] += 1
            self.closed.append(notice)
        if len(self.closed) > 2 * MOST_SHOWN:
            self.closed = most_important(self.closed, MOST_SHOWN)

    def _write_flows(self, capture: Capture, observed: Observations) -> None:
        self._write(
            FinishedFlows.among(observed.rows.updates, lambda interface: self._origin(capture.name_at())).lines()
        )

    def _write(self, lines: list[bytes]) -> None:
        if self._events:
            self._events.writelines(lines)
            self._events.flush()


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _print(shown: list[Notice], separate_captures: Sequence[str], figures: dict[str, Any]) -> None:
    tables: dict[str, list[Incident]] = {_as_text(name): [] for name in separate_captures} or {"": []}
    for notice in shown:
        tables[notice.origin["pcap_filename"] if separate_captures else ""].append(notice.incident)
    for name, incidents in tables.items():
        if incidents:
            click.echo((f"{printable(name)}\n" if name else "") + incident_table(incidents) + "\n")
    if len(shown) < figures["incidents"]:
        click.echo(f"These are the {len(shown):,} most severe; --eve and --state-dir keep them all.")
    click.echo(_totals(figures))


def _warn_of_evictions(figures: dict[str, Any]) -> None:
    for name, message in EVICTION_WARNINGS.items():
        if count := figures["evictions" if name == "flows" else f"{name[:-1]}_evictions"]:
            log.warning(message, f"{count:,}")


def _totals(figures: dict[str, Any]) -> str:
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in figures["skipped"].items())
    found, packets, flows = (counted(figures[noun + "s"], noun) for noun in ("incident", "packet", "flow"))
    return f"{found} in {packets} and {flows}" + (f" (skipped: {skipped})" if skipped else "")
