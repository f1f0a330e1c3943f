"""Incidents for a person at a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import click

from ids_daemon.config import SEVERITY_NAMES
from ids_daemon.incidents.incident import Incident
from ids_daemon.store.notice import Notice
from ids_daemon.text import counted, moment, printable, utc

_COLOURS = {1: "red", 2: "yellow"}
_HEADINGS = ("START (UTC)", "SEVERITY", "CLASS", "ATTACKER", "VICTIM")
_GAP = "  "
_CAVEATS = {"proven": "", "unproven": "; addresses may be forged", "reflected": "; the sources are likely reflectors"}


def incident_table(incidents: Iterable[Incident], stored: bool = False) -> str:
    """Each has one line of columns, and its explanation below.

    The most severe come first. Stored ones come in order of time, and also show their id and whether they are open.
    Columns that the terminal has no room for go on a line of their own.
    """
    ordered = sorted(incidents, key=(lambda incident: incident.start) if stored else importance)
    headings = (*_HEADINGS, "ID", "STATE") if stored else _HEADINGS
    rows = [_cells(incident)[: len(headings)] for incident in ordered]
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    room = shutil.get_terminal_size((120, 0)).columns
    fitting = sum(end - len(_GAP) <= room for end in accumulate(width + len(_GAP) for width in widths))
    wrapper = textwrap.TextWrapper(room, "    ", "    ")

    def line(cells: tuple[str, ...]) -> str:
        return _GAP.join(map(str.ljust, cells[:fitting], widths)).rstrip()

    lines = [line(headings)]
    for incident, cells in zip(ordered, rows, strict=True):
        coloured = click.style(line(cells), _COLOURS.get(incident.severity), bold=True)
        lines.append(coloured if sys.stdout.isatty() else line(cells))
        spilled = zip(headings[fitting:], cells[fitting:], strict=True)
        lines += wrapper.wrap(", ".join(f"{heading.lower()} {cell}" for heading, cell in spilled))
        lines += wrapper.wrap(printable(explanation(incident)))
    return "\n".join(lines)


def importance(incident: Incident) -> tuple[int, int]:
    """A sort key that puts the most severe first."""
    return incident.severity, incident.start


def most_important(notices: Iterable[Notice], count: int) -> list[Notice]:
    return sorted(notices, key=lambda notice: importance(notice.incident))[:count]


def incident_details(notice: Notice, evidence: Path | None) -> str:
    incident = notice.incident
    attackers = [
        f"{source.ip} ({counted(source.packets, 'packet')}, {'' if source.handshake else 'no '}handshake)"
        for source in incident.top_sources
    ]
    victims = [f"{victim.ip} ({counted(victim.packets, 'packet')})" for victim in incident.top_victims]
    facts = {
        "incident": [f"{incident.incident_id} ({'closed' if incident.status == 'closed' else 'open'})"],
        "class": [f"{incident.label} (ATT&CK {incident.attack_id})" if incident.attack_id else incident.label],
        "severity": [f"{SEVERITY_NAMES[incident.severity]} ({incident.direction})"],
        "why": [explanation(incident)],
        "start": [utc(incident.start)],
        "last seen": [utc(incident.last)],
        "attackers": attackers + _the_rest(incident.sources - len(attackers)),
        "victims": victims + _the_rest(incident.victims - len(victims)),
        "traffic": [f"{counted(incident.flows, 'flow')}, {counted(incident.payload_bytes, 'payload byte')}"],
        "seen by": [", ".join(notice.origin.values())],
        "model": [f"{incident.model} (confidence {incident.confidence:.2f})"],
        "evidence": [str(evidence or "none")],
    }
    rows = (("" if number else name, line) for name, lines in facts.items() for number, line in enumerate(lines))
    return "\n".join(f"{name:11}{printable(line)}" for name, line in rows)


def _the_rest(count: int) -> list[str]:
    return [f"and {count:,} more"] if count > 0 else []


def _cells(incident: Incident) -> tuple[str, ...]:
    return (
        f"{moment(incident.start):%Y-%m-%d %H:%M:%S}",
        SEVERITY_NAMES[incident.severity],
        printable(incident.label),
        *endpoints(incident),
        printable(incident.incident_id),
        "closed" if incident.status == "closed" else "open",
    )


def _and_others(address: str, count: int) -> str:
    return address if count == 1 else f"{address} +{count - 1:,}"


def headline(incident: Incident) -> str:
    """An incident in one sentence."""
    attacker, victim = endpoints(incident)
    what = f"{SEVERITY_NAMES[incident.severity]} {incident.label} from {attacker} to {victim}"
    return printable(f"{what}: {explanation(incident)} (incident {incident.incident_id})")


def endpoints(incident: Incident) -> tuple[str, str]:
    return _and_others(incident.flow.src_ip, incident.sources), _and_others(incident.flow.dest_ip, incident.victims)


def explanation(incident: Incident) -> str:
    """With a warning where the attackers' addresses should not be trusted."""
    doubtful = incident.sources > 1 or incident.origin == "reflected"
    return incident.explanation + (_CAVEATS[incident.origin] if doubtful else "")
