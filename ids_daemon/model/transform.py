"""From the columns of a row to a model's inputs. Training and scoring run this same code."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Feature
from ids_daemon.jit import inlined, kernel
from ids_daemon.memory import LINE, prefetch
from ids_daemon.model.checks import LARGEST_VALUE

Number = Annotated[float, Meta(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]

_LARGEST_INPUT = 1e15  # Its square still fits a float32.
_BITS_OF_ONE = 0x3F800000
_TILE = 32  # Rows that stay in the first-level cache while their columns are copied out.
_STEP = np.dtype(
    [("column", "u4"), ("log", "?"), ("shift", "f4"), ("scale", "f4"), ("table", "i8"), ("categories", "i8")],
    align=True,
)


class Input(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One input: a column or its category's value, then an optional log, then `(value - shift) * scale`."""

    column: str
    values: dict[str, Number] | None = None
    """For a categorical column, the value of each category by name. One-hot is one input per category."""
    unknown: Number = 0.0
    """The value of every other category."""
    log: bool = False
    shift: Number = 0.0
    scale: Number = 1.0


def columns_of(inputs: Sequence[Input]) -> list[str]:
    return list(dict.fromkeys(one.column for one in inputs))


class Transform:
    """Inputs bound by name to the columns of the rows that will come."""

    def __init__(self, inputs: Sequence[Input], features: Sequence[Feature]) -> None:
        places = {feature.name: place for place, feature in enumerate(features)}
        if missing := [name for name in columns_of(inputs) if name not in places]:
            raise UserError(
                f"the model needs columns that are not available here: {', '.join(missing)}; "
                "use a model trained on the same feature set, without --all-features"
            )
        steps = []
        tables: list[float] = []
        for one in inputs:
            categories = features[places[one.column]].categories
            if bool(categories) != (one.values is not None):
                raise UserError(f"the model and the data disagree on whether {one.column} is a number; train it again")
            steps.append((places[one.column], one.log, one.shift, one.scale, len(tables), len(categories)))
            if one.values is not None:
                tables += [*(one.values.get(name, one.unknown) for name in categories), one.unknown]
        self._width = len(features)
        self._steps = np.array(steps, _STEP)
        self._tables = np.array(tables, np.float32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The float32 inputs of `rows`, one line for each input, so that every step is a vector operation."""
        if rows.ndim != 2 or rows.shape[1] != self._width:
            raise ValueError(f"expected rows of {self._width} columns, got an array of shape {rows.shape}")
        rows = np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
        points = np.empty((len(self._steps), len(rows)), np.float32)
        _transform(rows, self._steps, self._tables, points)
        return points


@inlined
def _signed_log(value: np.float32) -> np.float32:
    """log2(1 + |value|) with its sign, exact at powers of two and straight between them. Unlike log, it vectorises."""
    bits = np.float32(np.float32(1) + abs(value)).view(np.int32)
    size = np.float32(np.int32(bits - _BITS_OF_ONE)) * np.float32(2.0**-23)
    return -size if value < 0 else size


@inlined
def _bounded(value: np.float32, limit: np.float32) -> np.float32:
    value = value if value == value else np.float32(0)
    value = value if value < limit else limit
    return value if value > -limit else -limit


@kernel
def _transform(rows: np.ndarray, steps: np.ndarray, tables: np.ndarray, points: np.ndarray) -> None:
    for start in range(0, len(rows), _TILE):
        tile = rows[start : start + _TILE]
        for index in range(len(steps)):
            column, line = steps[index]["column"], points[index, start:]
            if index < _TILE:  # The processor does not foresee reads that go down a column.
                prefetch(rows, start + _TILE + index, -(-rows.strides[0] // LINE))
            for row in range(len(tile)):
                line[row] = tile[row, column]
    for index in range(len(steps)):
        step, line = steps[index], points[index]
        log, shift, scale, categories = step["log"], step["shift"], step["scale"], step["categories"]
        if categories:
            for row in range(len(line)):
                line[row] = tables[step["table"] + (int(line[row]) if 0 <= line[row] < categories else categories)]
        for row in range(len(line)):
            value = _bounded(line[row], np.float32(LARGEST_VALUE))
            value = _signed_log(value) if log else value
            line[row] = _bounded((value - shift) * scale, np.float32(_LARGEST_INPUT))
