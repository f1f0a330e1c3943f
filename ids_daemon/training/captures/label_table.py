"""Label tables: one row for each capture, or for each attack in it, with its hosts and times."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from ipaddress import ip_network
from itertools import chain
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from dateutil import parser, tz

from ids_daemon.addresses import AddressSet
from ids_daemon.config import FlowSettings
from ids_daemon.decode.records import END, SECOND, marker
from ids_daemon.errors import UserError
from ids_daemon.flows.table import FlowTable
from ids_daemon.model.manifest import NORMAL
from ids_daemon.sources.file import CaptureFile
from ids_daemon.training.captures.labelled import KnownAttack, LabelledTraffic, read_whole
from ids_daemon.training.tables.text import TextTable, UnknownTable, name_key

log = logging.getLogger(__name__)

_BENIGN = ("benign", NORMAL)
# Many spellings are accepted, because an unrecognised column means "any" and would label the whole capture.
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


class _BadCell(Exception):
    """A cell that the user must correct. `read_label_tables` adds the file and the line."""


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
            except _BadCell as error:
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
        raise _BadCell(f"there is no capture {name!r}; give its path from the folder that holds this table")
    return file


def _attack(row: dict[str, str], file: Path) -> KnownAttack:
    if not row["class"]:
        raise _BadCell("the class is empty; write benign or the name of an attack")
    start, end = _time_span(row, lambda: CaptureFile(str(file)).first_time() or 0)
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
    try:
        networks = [ip_network(text, strict=False) for text in re.split(r"[\s,;]+", cell) if text]
    except ValueError as error:
        raise _BadCell(str(error)) from error
    return AddressSet.of(networks)


def _match_to_flows(attacks: list[KnownAttack], origins: list[str], file: Path) -> None:
    """Swap attackers and victims in rows that match flows only when swapped, and warn of rows that match none."""
    swapped = [replace(attack, attackers=attack.victims, victims=attack.attackers) for attack in attacks]
    unmatched, reversible = list(range(len(attacks))), set()
    for updates in _flow_updates(file):
        unmatched = [row for row in unmatched if not attacks[row].covers(updates).any()]
        if not unmatched:
            return
        reversible |= {row for row in unmatched if swapped[row].covers(updates).any()}
    for row in unmatched:
        if row in reversible:
            attacks[row] = swapped[row]
            log.warning("%s: only its victims open flows to its attackers, so the two are swapped", origins[row])
        else:
            log.warning("%s matches no flow; check its addresses, times, timezone and clock", origins[row])


def _flow_updates(file: Path) -> Iterator[np.ndarray]:
    table = FlowTable(FlowSettings())
    for batch in chain(CaptureFile(str(file)), [marker(END)]):
        yield from (step.updates for step in table.track(batch.packets))


_EPOCH_SECONDS = re.compile(r"\d{9,11}([.,]\d+)?")
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)
_NAME_BEFORE_OFFSET = re.compile(r"(UTC|GMT)\s*(?=[+-])", re.IGNORECASE)  # dateutil reads UTC-3 as POSIX does: +3.
_HALF_OF_DAY = re.compile(r"\d\s*[ap]\.?m\b", re.IGNORECASE)
_AFTERNOON_HOURS = range(1, 8)


def _time_span(row: dict[str, str], capture_start: Callable[[], int]) -> tuple[float, float]:
    """A row's start and end in microseconds since 1970. An end without seconds includes its whole minute."""
    if not row.get("start") and not row.get("end"):
        return -float("inf"), float("inf")
    zone, clock = _zone(row.get("timezone", "")), row.get("clock", "").lower().removesuffix("h").strip()
    if clock not in ("", "12", "24"):
        raise _BadCell(f"the clock is {clock!r}; write 12 or 24")
    day = datetime.fromtimestamp(capture_start() // SECOND, zone).replace(hour=0, minute=0, second=0)
    start = _time(row["start"], day, clock == "12") if row.get("start") else -float("inf")
    end = _time(row["end"], day + timedelta(1, microseconds=-1), clock == "12") if row.get("end") else float("inf")
    if end < start:
        raise _BadCell("the end is before the start; give both dates, or write 12 in a column named clock")
    return start, end


def _zone(cell: str) -> tzinfo:
    if cell.upper() in ("", "Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(cell):
        return _fixed_zone(int(offset[1] + "60") * (60 * int(offset[2]) + int(offset[3] or 0)), cell)
    try:
        return ZoneInfo(cell)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise _BadCell(f"{cell!r} is no known time zone; write it as America/Halifax or -03:00") from error


def _fixed_zone(seconds: int, cell: str) -> tzinfo:
    if abs(seconds) >= 86_400:
        raise _BadCell(f"the offset from UTC in {cell!r} is a day or more; write it as -03:00")
    return tz.tzoffset(None, seconds)


def _time(cell: str, default: datetime, twelve_hours: bool) -> float:
    """What the cell leaves out is taken from `default`."""
    if _EPOCH_SECONDS.fullmatch(cell):
        return float(cell.replace(",", ".")) * SECOND
    if not re.search(r"\d[-:/]\d|\d\.\d+\.\d|\dT\d|[A-Za-z]{2}", cell):
        raise _BadCell(f"{cell!r} is not a time; write it as 2017-07-05 14:30")

    def named_zone(name: str | None, offset: int | None) -> tzinfo | None:
        return _fixed_zone(offset, cell) if offset is not None else _zone(name) if name else default.tzinfo

    text = _NAME_BEFORE_OFFSET.sub("", cell)
    # The values of `dayfirst` to try: a leading year or dots settle the order; otherwise both readings must agree.
    orders = [False] if re.match(r"\d{4}", text) else [True] if re.match(r"\d+\.\d+\.", text) else [False, True]
    try:
        readings = {parser.parse(text, default=default, dayfirst=order, tzinfos=named_zone) for order in orders}
    except (parser.ParserError, ArithmeticError) as error:  # dateutil lets errors from huge numbers through.
        raise _BadCell(f"{cell!r} is not a time; write it as 2017-07-05 14:30") from error
    if len(readings) > 1:
        raise _BadCell(f"in {cell!r} the day and the month could be swapped; write the date as 2017-07-05")
    moment = readings.pop()
    if twelve_hours and moment.hour in _AFTERNOON_HOURS and not _HALF_OF_DAY.search(cell):
        moment += timedelta(hours=12)
    return round(moment.timestamp() * SECOND)
