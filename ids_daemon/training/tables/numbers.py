"""Numbers in a text table, with a decimal point or a decimal comma."""

import numpy as np
import polars as pl

from ids_daemon.training.tables.text import LINE, TextTable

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
        mended = [
            self._read_slowly(chunk.select(LINE, text=column.name), int(column.name)).alias(column.name)
            for column in numbers
            if column.has_nulls()
        ]
        return numbers.with_columns(mended).to_numpy()

    def finish(self) -> None:
        if self._first_comma and (self._points or not self._certain_comma):
            line, text = self._first_comma
            fault = f"the comma in {text} may mark decimals or thousands; save the table without thousands separators"
            raise self._table.error(line, f"{fault} and with one decimal mark")

    def _read_slowly(self, column: pl.DataFrame, place: int) -> pl.Series:
        text = pl.col("text")
        column = column.with_columns(number=text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
        if len(wrong := column.filter(pl.col("number").is_null() & ~text.str.to_lowercase().is_in(_MISSING))):
            fault = f"{self._table.names[place]} is {wrong['text'][0][:40]!r}, which is not a plain number"
            raise self._table.error(wrong[LINE][0], f"{fault}; mend or delete that line")
        if len(commas := column.filter(text.str.contains(",", literal=True))):
            self._first_comma = self._first_comma or (commas[LINE][0], commas["text"][0])
            self._certain_comma |= not commas["text"].str.contains(_GROUPED_THOUSANDS).all()
        return column["number"]
