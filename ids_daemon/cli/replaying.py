"""The work of `replay`."""

import os
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import click
import msgspec

from ids_daemon.cli.captures import Captures
from ids_daemon.config import Config
from ids_daemon.detect.incident import Incident
from ids_daemon.engine import Engine
from ids_daemon.files import whole_output
from ids_daemon.model.file import load_model
from ids_daemon.output.eve import event_line, incident_event
from ids_daemon.output.table import incident_table
from ids_daemon.text import counted, printable


def replay(
    names: Sequence[str], config: Config, model: str, eve: str | None, summary: str | None, continuous: bool
) -> None:
    captures = Captures(names)
    engine = Engine(load_model(model), config.flows, config.detection)
    closed: dict[str, list[Incident]] = {}
    with ExitStack() as stack:
        events, totals = (name and stack.enter_context(whole_output(name)) for name in (eve, summary))
        with captures.progress():
            for name, incident in _incidents(engine, captures, continuous):
                if events:
                    origin = {"host": socket.gethostname(), "pcap_filename": os.fsencode(name).decode(errors="replace")}
                    events.write(event_line(incident_event(incident, origin)))
                    events.flush()
                if incident.status == "closed":
                    closed.setdefault("" if continuous or len(captures.names) == 1 else name, []).append(incident)
        figures = _summary(engine, [incident for incidents in closed.values() for incident in incidents])
        if totals:
            totals.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
    if "-" not in (eve, summary):
        _print(closed, figures)
    captures.fail_if_damaged()


def _incidents(engine: Engine, captures: Captures, continuous: bool) -> Iterator[tuple[str, Incident]]:
    for number, name in enumerate(captures.names, 1):
        for batch in captures.read(name):
            yield from ((name, incident) for incident in engine.process(batch))
        if not continuous or number == len(captures.names):
            yield from ((name, incident) for incident in engine.finish())


def _summary(engine: Engine, incidents: list[Incident]) -> dict[str, Any]:
    counters = engine.meter.counters()
    return {
        **{name: counters.pop(name) for name in ("packets", "flows", "payload_bytes")},
        "incidents": len(incidents),
        "incidents_by_class": Counter(incident.label for incident in incidents),
        "skipped": +engine.meter.skipped(),
        **{name: count for name, count in counters.items() if name not in ("open_flows", "duplicates")},
        "model": engine.detector.model.identity,
    }


def _print(closed: dict[str, list[Incident]], figures: dict[str, Any]) -> None:
    for name, incidents in closed.items():
        if name:
            click.echo(printable(name))
        click.echo(incident_table(incidents) + "\n")
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in figures["skipped"].items())
    found, packets, flows = (counted(figures[noun + "s"], noun) for noun in ("incident", "packet", "flow"))
    click.echo(f"{found} in {packets} and {flows}" + (f" (skipped: {skipped})" if skipped else ""))
