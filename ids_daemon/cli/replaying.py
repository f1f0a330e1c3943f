"""The work of `replay`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import click
import msgspec

from ids_daemon.capture.decode import Decoder
from ids_daemon.cli.captures import Captures
from ids_daemon.config import Config
from ids_daemon.detect.incident import Incident
from ids_daemon.engine import Engine
from ids_daemon.features.extractor import Rows
from ids_daemon.files import whole_output
from ids_daemon.model.file import load_model
from ids_daemon.output.flow_events import FinishedFlows
from ids_daemon.output.notice import Notice
from ids_daemon.output.settings import SEVERITIES
from ids_daemon.output.table import incident_table, most_important
from ids_daemon.text import counted, printable

if TYPE_CHECKING:
    from ids_daemon.output.archive import Archive

MOST_SHOWN = 2_000
"""The table and the report show this many incidents, so that a long replay stays in constant memory."""


class Targets(NamedTuple):
    eve: str | None
    summary: str | None
    report: str | None
    state_dir: Path | None


def replay(names: Sequence[str], config: Config, model: str, targets: Targets, continuous: bool) -> None:
    captures, files = Captures(names), (targets.eve, targets.summary, targets.report)
    captures.protect_from(*files)
    engine = Engine(load_model(model), config.flows, config.detection)
    with ExitStack() as stack:
        events, totals, page = (stack.enter_context(whole_output(name)) if name else None for name in files)
        archive = stack.enter_context(closing(_archive(targets.state_dir, config))) if targets.state_dir else None
        run = _Run(engine, config, events, archive)
        with captures.progress():
            for number, name in enumerate(captures.names, 1):
                run.read(captures, name, then_finish=not continuous or number == len(captures.names))
        figures, shown = _summary(engine, run.by_class), most_important(run.closed, MOST_SHOWN)
        if totals:
            totals.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
        if page:
            from ids_daemon.output.report import report_page

            page.write(report_page(shown, figures["incidents"], [_as_text(name) for name in names], _totals(figures)))
    if "-" not in files:
        _print(shown, [] if continuous or len(names) == 1 else names, figures)
    captures.fail_if_damaged()


def _archive(folder: Path, config: Config) -> "Archive":
    from ids_daemon.output.archive import Archive
    from ids_daemon.service.state import StateDirectory

    StateDirectory(folder).create()
    return Archive(folder, config.store, config.evidence)


class _Run:
    def __init__(self, engine: Engine, config: Config, events: BinaryIO | None, archive: "Archive | None") -> None:
        self.closed: list[Notice] = []
        self.by_class: Counter[str] = Counter()
        self._engine, self._config, self._events, self._archive = engine, config, events, archive
        self._origin: dict[str, str] = {}
        if events and config.eve.flows:
            engine.observers.append(self._write_flows)

    def read(self, captures: Captures, name: str, then_finish: bool) -> None:
        self._origin = {"host": self._config.host, "pcap_filename": _as_text(name)}
        new_decoder: Callable[[int], Decoder] = self._archive.new_decoder if self._archive else Decoder
        for batch in captures.read(name, new_decoder):
            if self._archive:
                self._archive.evidence.remember(batch)
            self._report(self._engine.process(batch))
        if then_finish:
            self._report(self._engine.finish())
            if self._archive:
                self._archive.evidence.forget()

    def _report(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            notice = Notice(incident, self._origin)
            if self._archive:
                self._archive.add(incident, self._origin)
            if incident.severity <= SEVERITIES[self._config.eve.min_severity] and self._events:
                self._write([notice.line()])
            if incident.status == "closed":
                self.by_class[incident.label] += 1
                self.closed.append(notice)
        if len(self.closed) > 2 * MOST_SHOWN:
            self.closed = most_important(self.closed, MOST_SHOWN)

    def _write_flows(self, rows: Rows) -> None:
        self._write(FinishedFlows.among(rows.looks, lambda interface: self._origin).lines())

    def _write(self, lines: list[bytes]) -> None:
        if self._events:
            self._events.writelines(lines)
            self._events.flush()


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _summary(engine: Engine, by_class: Counter[str]) -> dict[str, Any]:
    counters = engine.meter.counters()
    return {
        **{name: counters.pop(name) for name in ("packets", "flows", "payload_bytes")},
        "incidents": by_class.total(),
        "incidents_by_class": by_class,
        "skipped": +engine.meter.skipped(),
        **{name: count for name, count in counters.items() if name not in ("open_flows", "duplicates")},
        "model": engine.detector.model.identity,
    }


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


def _totals(figures: dict[str, Any]) -> str:
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in figures["skipped"].items())
    found, packets, flows = (counted(figures[noun + "s"], noun) for noun in ("incident", "packet", "flow"))
    return f"{found} in {packets} and {flows}" + (f" (skipped: {skipped})" if skipped else "")
