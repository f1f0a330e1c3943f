"""Text tables as people save them: any separator, a byte-order mark, titles, empty rows, repeated headers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ids_daemon.errors import UserError
from ids_daemon.files import DAMAGED_STREAM, decompressed

LINE = "\x00line"
"""The column of a chunk that holds each row's line number."""

MAX_LINE_LENGTH = 1 << 20
MAX_COLUMNS = 4096
_MAX_LINES_ABOVE = 200
_CHUNK_CHARACTERS = 4 << 20
_SEPARATORS = ",\t;|"
_PADDING = " \t\r\n\u00a0\ufeff"
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)


class UnknownTable(UserError):
    """The file is not the kind of table that was asked for."""


def name_key(name: str) -> str:
    """A column name without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


class TextTable:
    """A possibly compressed table, which starts at the first line that `is_header` accepts.

    A table without a header starts at the first row for which `names_for_row` gives column names. `expected` ends
    the message for any other file: "... is not {expected}". Every line that is left out is counted in `notes`.
    """

    def __init__(
        self,
        path: Path,
        is_header: Callable[[list[str]], bool],
        expected: str,
        names_for_row: Callable[[list[str]], list[str] | None] = lambda cells: None,
    ) -> None:
        self.path = path
        self.notes: Counter[str] = Counter()
        self._quote = '"'
        head = list(islice(self._lines(), _MAX_LINES_ABOVE))
        if any("\x00" in line for line in head[:2]):
            raise UnknownTable(f"{path} is not UTF-8 text; unpack it, or save it as CSV in UTF-8")
        if not (self._start_as_arff(head, is_header) or self._start(head, is_header, names_for_row)):
            raise UnknownTable(f"{path} is not {expected}")

    def error(self, line: int, fault: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {fault}")

    def chunks(self, allow_short_rows: bool = False) -> Iterator[pl.DataFrame]:
        """The rows, some thousands at a time: trimmed text under "0", "1" and so on, and their LINE."""
        width = len(self.names)
        for records in self._records():
            cells = pl.col("cells").list
            frame = records.select(
                *(
                    cells.get(place, null_on_oob=True).str.strip_chars(_PADDING).fill_null("").alias(str(place))
                    for place in range(width)
                ),
                LINE,
                count=cells.len(),
                surplus=cells.slice(width).list.join("").str.strip_chars(_PADDING) != "",
            )
            empty = pl.all_horizontal(pl.col(str(place)) == "" for place in range(width)) & ~pl.col("surplus")
            comment = pl.col("0").str.contains("^[#%]") & (pl.col("count") != width)
            header = pl.all_horizontal(
                pl.col(str(place)).str.to_lowercase() == name.lower() for place, name in enumerate(self.names[:4])
            )
            total = pl.col("0").str.contains("(?i)^(grand )?totals?:?$")
            clutter = {"empty rows": empty, "comment lines": comment, "repeated headers": header, "total rows": total}
            for reason, test in clutter.items():
                if count := frame.select(test.sum()).item():
                    self.notes[f"{reason} skipped"] += count
                    frame = frame.filter(~test)
            wrong_width = frame.filter(pl.col("surplus") | (pl.col("count") < (0 if allow_short_rows else width)))
            if len(wrong_width):
                fault = f"it has {wrong_width['count'][0]} cells where the table has {width}; mend or delete that line"
                raise self.error(wrong_width[LINE][0], fault)
            yield frame.drop("count", "surplus")

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """For small tables: each row's line number, and its cells by `name_key`. Missing last cells are empty."""
        keys = [name_key(name) for name in self.names]
        for chunk in self.chunks(allow_short_rows=True):
            for *cells, line in chunk.iter_rows():
                yield line, dict(zip(keys, cells, strict=True))

    def _start(
        self,
        head: list[str],
        is_header: Callable[[list[str]], bool],
        names_for_row: Callable[[list[str]], list[str] | None],
    ) -> bool:
        for above, line in enumerate(head):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                cells = self._first_cells(line, separator)
                has_header = is_header(cells)
                if names := cells if has_header else names_for_row(cells):
                    self.names, self.separator, self._skipped_lines = names, separator, above + has_header
                    if above:
                        self.notes["lines above the table skipped"] = above
                    return True
        return False

    def _start_as_arff(self, head: list[str], is_header: Callable[[list[str]], bool]) -> bool:
        marks = [line.strip().lower() for line in head]
        names = [found[1].strip("'\"") for line in head if (found := _ARFF_ATTRIBUTE.match(line.strip()))]
        if "@data" not in marks or not is_header(names):
            return False
        self.names, self.separator, self._skipped_lines, self._quote = names, ",", marks.index("@data") + 1, "'"
        return True

    def _first_cells(self, line: str, separator: str) -> list[str]:
        try:
            cells = [cell.strip(_PADDING) for cell in next(self._reader([line], separator), [])]
        except csv.Error:
            return []
        while cells and not cells[-1]:
            cells.pop()
        return cells if len(cells) <= MAX_COLUMNS else []

    def _reader(self, lines: Iterator[str] | list[str], separator: str) -> Any:
        return csv.reader(lines, delimiter=separator, quotechar=self._quote, skipinitialspace=True)

    def _records(self) -> Iterator[pl.DataFrame]:
        """Chunks of rows as lists of cells. Polars splits them, unless they have quotes."""
        lines, number = islice(self._lines(), self._skipped_lines, None), self._skipped_lines + 1
        while chunk := _take(lines, _CHUNK_CHARACTERS):
            if any(self._quote in line for line in chunk):
                # A quoted cell may run on past the chunk's last line.
                reader, rows, numbers = self._reader(chain(chunk, lines, _unclosed_quote()), self.separator), [], []
                while reader.line_num < len(chunk):
                    numbers.append(number + reader.line_num)
                    try:
                        rows.append("\x00".join(next(reader)))
                    except csv.Error as error:
                        raise self.error(numbers[-1], "a quotation mark is never closed; mend that line") from error
                yield pl.DataFrame({"cells": pl.Series(rows).str.split("\x00"), LINE: numbers})
                number += reader.line_num
            else:
                cells = pl.Series(chunk).str.split(self.separator)
                yield pl.DataFrame({"cells": cells, LINE: range(number, number + len(chunk))})
                number += len(chunk)

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as stream:
            try:
                text = io.TextIOWrapper(decompressed(stream), "utf-8-sig", "replace")  # type: ignore[type-var]
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                    if len(line) == MAX_LINE_LENGTH:
                        raise UnknownTable(f"{self.path}, line {number}: it is over 1 MiB long; this is not a table")
                    yield line
            except DAMAGED_STREAM as error:
                raise UserError(f"{self.path} is damaged or cut short ({error}); fetch it again") from error


def _unclosed_quote() -> Iterator[str]:
    """Raises when read. Chained after the last line, it is reached only from inside an unclosed quoted cell.

    Without it, the csv module would silently end that cell at the end of the file.
    """
    yield from ()
    raise csv.Error


def _take(lines: Iterator[str], characters: int) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        characters -= len(line) + 100  # Bounds the number of short lines too.
        if characters <= 0:
            break
    return taken


_MISSING = ["", "?", "na", "n/a", "#n/a", "null", "none", "∞", "-∞"]
_GROUPED_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


class NumberReader:
    """Reads the chunks of one table, and refuses to guess whether 1,234 is about one or about a thousand."""

    def __init__(self, table: TextTable) -> None:
        self._table = table
        self._first_comma: tuple[int, str] | None = None
        self._points = False
        self._certain_comma = False

    def read(self, chunk: pl.DataFrame, places: list[int]) -> np.ndarray:
        """Those columns as a matrix, with NaN for an empty cell."""
        texts = chunk.select(map(str, places))
        self._points = self._points or any(text.str.contains(".", literal=True).any() for text in texts)
        numbers = texts.cast(pl.Float64, strict=False)
        reparsed = [
            self._read_commas_and_blanks(chunk.select(LINE, text=column.name), int(column.name)).alias(column.name)
            for column in numbers
            if column.has_nulls()
        ]
        return numbers.with_columns(reparsed).to_numpy()

    def finish(self) -> None:
        if self._first_comma and (self._points or not self._certain_comma):
            line, text = self._first_comma
            fault = f"the comma in {text} may mark decimals or thousands; save the table without thousands separators"
            raise self._table.error(line, f"{fault} and with one decimal mark")

    def _read_commas_and_blanks(self, column: pl.DataFrame, place: int) -> pl.Series:
        text = pl.col("text")
        column = column.with_columns(number=text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
        if len(wrong := column.filter(pl.col("number").is_null() & ~text.str.to_lowercase().is_in(_MISSING))):
            fault = f"{self._table.names[place]} is {wrong['text'][0][:40]!r}, which is not a plain number"
            raise self._table.error(wrong[LINE][0], f"{fault}; mend or delete that line")
        if len(commas := column.filter(text.str.contains(",", literal=True))):
            self._first_comma = self._first_comma or (commas[LINE][0], commas["text"][0])
            self._certain_comma |= not commas["text"].str.contains(_GROUPED_THOUSANDS).all()
        return column["number"]
