"""Blocks of lines as polars tables. Each has all the wanted columns, with null for what is absent or unreadable."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from ids_daemon.sources.logs.layouts import JSON_OBJECT, Layout, Log

Columns = Mapping[str, Any]
"""Polars types, by name."""

_UNSET = ("-", "(empty)")


def delimited_table(block: bytes, layout: Layout, wanted: Columns) -> tuple[pl.DataFrame, int]:
    """Also returns how many lines were left out for having too few or too many fields."""
    places = {name: str(layout.columns.index(name)) for name in wanted if name in layout.columns}
    first, last, excess = "0", str(len(layout.columns) - 1), str(len(layout.columns))
    numbers = {place: wanted[name] for name, place in places.items() if wanted[name].is_numeric()}
    header = layout.separator.join(map(str, range(len(layout.columns) + 1))).encode()
    table = pl.read_csv(
        b"\n".join([header, block if layout.separator == "\t" else _tidied(block, layout.separator)]),
        separator=layout.separator,
        columns=sorted({first, last, excess, *places.values()}, key=int),
        schema_overrides={place: kind for place, kind in numbers.items() if place not in (first, last)},
        infer_schema=False,
        quote_char=None,
        comment_prefix="#" if b"#" in block else None,  # These two cost a third of the time, and are seldom needed.
        encoding="utf8" if block.isascii() else "utf8-lossy",
        ignore_errors=True,
        truncate_ragged_lines=True,
    )
    broken = 0
    if table[last].has_nulls() or table[excess].null_count() < len(table):
        table = table.filter(pl.any_horizontal(pl.col(first).str.strip_chars() != "", pl.exclude(first).is_not_null()))
        if layout.log != Log.ARGUS:  # Argus leaves fields empty, and its labels may hold the separator.
            whole = table.filter(pl.col(last).is_not_null(), pl.col(excess).is_null())
            table, broken = whole, len(table) - len(whole)
    columns = (_typed(table, places.get(name), kind).alias(name) for name, kind in wanted.items())
    return table.select(columns), broken


def json_table(block: bytes, layout: Layout, wanted: Columns) -> tuple[pl.DataFrame, int]:
    """Also returns how many lines were left out for holding no JSON object."""
    if not layout.in_syslog and (table := _parsed(block, wanted)) is not None:
        return table, 0
    table = _parsed_around_faults(JSON_OBJECT.findall(block.decode(errors="replace").encode()), wanted)
    return table, sum(map(bool, map(bytes.strip, block.split(b"\n")))) - len(table)


def _tidied(block: bytes, separator: str) -> bytes:
    """Without the quotes of spreadsheets, and without padding."""
    block, sign = b"\n" + block.replace(b'"', b""), separator.encode()
    while b"  " in block:
        block = block.replace(b"  ", b" ")
    if separator != " ":
        block = block.replace(sign + b" ", sign).replace(b" " + sign, sign)
    return block.replace(b"\n ", b"\n").replace(b" \n", b"\n")[1:]


def _typed(table: pl.DataFrame, place: str | None, kind: Any) -> pl.Expr:
    if place is None:
        return pl.lit(None, kind)
    if kind.is_numeric():
        return pl.col(place).cast(kind, strict=False)
    text = pl.when(*(pl.col(place) != unset for unset in _UNSET)).then(pl.col(place))
    return text.str.split(",").cast(kind, strict=False) if kind == pl.List else text


def _parsed(block: bytes, wanted: Columns) -> pl.DataFrame | None:
    try:
        return pl.read_ndjson(block, schema=dict(wanted), ignore_errors=True)
    except pl.exceptions.PolarsError:
        return None


def _parsed_around_faults(lines: list[bytes], wanted: Columns) -> pl.DataFrame:
    """Polars refuses a whole block for one broken line, so that is found by halving."""
    if lines and (table := _parsed(b"\n".join(lines), wanted)) is not None:
        return table
    if len(lines) <= 1:
        return pl.DataFrame(schema=dict(wanted))
    half = len(lines) // 2
    return pl.concat([_parsed_around_faults(lines[:half], wanted), _parsed_around_faults(lines[half:], wanted)])
