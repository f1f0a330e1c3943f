"""Label tables: one row for each capture, or for each attack in it."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import ip_network
from itertools import chain
from pathlib import Path

import numpy as np

from ids_daemon.addresses import AddressSet
from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.records import END, marker
from ids_daemon.errors import UserError
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.flows.table import FlowTable
from ids_daemon.model.classes import NORMAL
from ids_daemon.training.captures.labelled import KnownAttack, LabelledTraffic, read_whole
from ids_daemon.training.captures.schedule import time_span
from ids_daemon.training.tables.text import TextTable, UnknownTable, name_key

log = logging.getLogger(__name__)

_BENIGN = ("benign", NORMAL)
# A column that went unrecognised would mean "any", and so label a whole capture.
_SPELLINGS = {
    "file": "filename capture pcap",
    "class": "label",
    "attackers": "attacker attackerip attackerips srcip sourceip",
    "victims": "victim victimip victimips target targets dstip destip destinationip",
    "start": "starttime begin from",
    "end": "endtime stop finish until to",
    "timezone": "tz zone",
}
_COLUMNS = {spelling: column for column, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def is_label_table(path: Path) -> bool:
    try:
        _open(path)
    except UnknownTable:
        return False
    return True


def read_label_tables(paths: Sequence[Path]) -> list[LabelledTraffic]:
    captures: dict[Path, LabelledTraffic] = {}
    origins: dict[Path, list[str]] = {}
    for path in paths:
        table = _open(path)
        for line, cells in table.rows():
            row = {_COLUMNS[key]: cell for key, cell in cells.items() if key in _COLUMNS} | cells
            try:
                file = _file(path.parent, row["file"])
                source = row.get("sourcerepo") or row.get("source") or row["file"]
                capture = LabelledTraffic(row["file"], source, partial(read_whole, file.absolute()), path=file)
                attacks = captures.setdefault(file.resolve(), capture).attacks
                if row["class"].lower() not in _BENIGN:
                    attacks.append(_attack(row, file))
                    origins.setdefault(file.resolve(), []).append(f"{path}, line {line}")
            except ValueError as error:
                raise table.error(line, str(error)) from error
    if not captures:
        raise UserError(f"{paths[0]} lists no captures; add a row for each, with its file and class")
    for file, rows in origins.items():
        _match_to_flows(captures[file].attacks, rows, file)
    return list(captures.values())


def _open(path: Path) -> TextTable:
    def is_header(cells: list[str]) -> bool:
        return {"file", "class"} <= {_COLUMNS.get(key, key) for key in map(name_key, cells)}

    return TextTable(path, is_header, "a label table with the columns file and class")


def _file(folder: Path, name: str) -> Path:
    file = folder / name.replace("\\", "/")
    if not file.is_file():
        raise ValueError(f"there is no capture {name!r}; give its path from the folder that holds this table")
    return file


def _attack(row: dict[str, str], file: Path) -> KnownAttack:
    if not row["class"]:
        raise ValueError("the class is empty; write benign or the name of an attack")
    start, end = time_span(row, lambda: CaptureFile(str(file)).first_time() or 0)
    return KnownAttack(
        label=row["class"].lower(),
        kind=row.get("kind") or row["class"].lower(),
        attackers=_hosts(row.get("attackers", "")),
        victims=_hosts(row.get("victims", "")),
        start=start,
        end=end,
        faint=row.get("strength", "").lower() == "faint",
    )


def _hosts(cell: str) -> AddressSet:
    if cell.lower() in ("", "*", "any"):
        return AddressSet.everything()
    return AddressSet.of([ip_network(text, strict=False) for text in re.split(r"[\s,;]+", cell) if text])


def _match_to_flows(attacks: list[KnownAttack], origins: list[str], file: Path) -> None:
    """Turn round the rows that match only that way, and report those that match nothing."""
    turned = [replace(attack, attackers=attack.victims, victims=attack.attackers) for attack in attacks]
    unmatched, reversible = list(range(len(attacks))), set()
    for looks in _looks(file):
        unmatched = [row for row in unmatched if not attacks[row].covers(looks).any()]
        if not unmatched:
            return
        reversible |= {row for row in unmatched if turned[row].covers(looks).any()}
    for row in unmatched:
        if row in reversible:
            attacks[row] = turned[row]
            log.warning("%s: only its victims open flows to its attackers, so the two are swapped", origins[row])
        else:
            log.warning("%s matches no flow; check its addresses, times, timezone and clock", origins[row])


def _looks(file: Path) -> Iterator[np.ndarray]:
    table = FlowTable(FlowSettings())
    for batch in chain(CaptureFile(str(file)), [marker(END)]):
        yield from (step.looks for step in table.track(batch.packets))
