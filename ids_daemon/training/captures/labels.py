"""Label tables: one row for each capture, or for each attack in it."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from ipaddress import ip_network
from pathlib import Path

from ids_daemon.capture.records import SECOND
from ids_daemon.errors import UserError
from ids_daemon.model.classes import NORMAL
from ids_daemon.training.captures.labelled import Hosts, KnownAttack, LabelledTraffic, read_whole
from ids_daemon.training.tables.text import TextTable, UnknownTable, name_key

_BENIGN = ("benign", NORMAL)


def is_label_table(path: Path) -> bool:
    try:
        _open(path)
    except UnknownTable:
        return False
    return True


def read_label_tables(paths: Sequence[Path]) -> list[LabelledTraffic]:
    captures: dict[Path, LabelledTraffic] = {}
    for path in paths:
        table = _open(path)
        for line, row in table.rows():
            try:
                file = _file(path.parent, row["file"])
                source = row.get("sourcerepo") or row.get("source") or row["file"]
                capture = LabelledTraffic(row["file"], source, partial(read_whole, file), path=file)
                attacks = captures.setdefault(file.resolve(), capture).attacks
                if row["class"].lower() not in _BENIGN:
                    attacks.append(_attack(row))
            except ValueError as error:
                raise table.error(line, str(error)) from error
    if not captures:
        raise UserError(f"{paths[0]} lists no captures; add a row for each, with its file and class")
    return list(captures.values())


def _open(path: Path) -> TextTable:
    def is_header(cells: list[str]) -> bool:
        return {"file", "class"} <= set(map(name_key, cells))

    return TextTable(path, is_header, "a label table with the columns file and class")


def _file(folder: Path, name: str) -> Path:
    file = folder / name.replace("\\", "/")
    if not file.is_file():
        raise ValueError(f"there is no capture {name!r}; give its path from the folder that holds this table")
    return file


def _attack(row: dict[str, str]) -> KnownAttack:
    if not row["class"]:
        raise ValueError("the class is empty; write benign or the name of an attack")
    return KnownAttack(
        label=row["class"].lower(),
        kind=row.get("kind") or row["class"].lower(),
        attackers=_hosts(row.get("attackers", "")),
        victims=_hosts(row.get("victims", "")),
        start=_time(row["start"]) if row.get("start") else KnownAttack.start,
        end=_time(row["end"]) if row.get("end") else KnownAttack.end,
        faint=row.get("strength", "").lower() == "faint",
    )


def _hosts(cell: str) -> Hosts:
    if cell in ("", "*"):
        return Hosts.any()
    return Hosts.of([ip_network(text, strict=False) for text in re.split(r"[\s,;]+", cell) if text])


def _time(cell: str) -> float:
    moment = datetime.fromisoformat(cell)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * SECOND
