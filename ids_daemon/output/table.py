"""Incidents for a person at a terminal."""

import shutil
import textwrap
from collections.abc import Iterable

import click

from ids_daemon.detect.incident import Incident
from ids_daemon.output.eve import moment
from ids_daemon.text import printable

SEVERITY_NAMES = {1: "high", 2: "medium", 3: "low", 4: "info"}
_COLOURS = {1: "red", 2: "yellow"}
_HEADINGS = ("START (UTC)", "SEVERITY", "CLASS", "ATTACKER", "VICTIM")
_CAVEATS = {"proven": "", "unproven": "; addresses may be forged", "reflected": "; the sources are likely reflectors"}


def incident_table(incidents: Iterable[Incident], colour: bool) -> str:
    """The most severe first. Each has one line of columns, and its explanation below."""
    ordered = sorted(incidents, key=lambda incident: (incident.severity, incident.start))
    rows = [_cells(incident) for incident in ordered]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size((120, 0)).columns, "    ", "    ")

    def line(cells: tuple[str, ...]) -> str:
        return "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()

    lines = [line(_HEADINGS)]
    for incident, cells in zip(ordered, rows, strict=True):
        lines.append(click.style(line(cells), _COLOURS.get(incident.severity), bold=True) if colour else line(cells))
        caveat = _CAVEATS[incident.origin] if incident.sources > 1 or incident.origin == "reflected" else ""
        lines.append(wrapper.fill(printable(incident.explanation + caveat)))
    return "\n".join(lines)


def _cells(incident: Incident) -> tuple[str, ...]:
    return (
        f"{moment(incident.start):%Y-%m-%d %H:%M:%S}",
        SEVERITY_NAMES[incident.severity],
        printable(incident.label),
        _and_others(incident.flow.src_ip, incident.sources),
        _and_others(incident.flow.dest_ip, incident.victims),
    )


def _and_others(address: str, count: int) -> str:
    return address if count == 1 else f"{address} +{count - 1:,}"
