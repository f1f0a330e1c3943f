"""Results as a table for the terminal."""

from typing import Any

from ids_daemon.text import printable
from ids_daemon.training.benchmark.figures import HEADLINES, present, title, written


def describe(results: list[dict[str, Any]]) -> str:
    figures = present(HEADLINES, results)
    rows = [["method", "protocol", *(figure.heading for figure in figures)]]
    rows += [[title(one), printable(one["protocol"]), *(written(figure, one) for figure in figures)] for one in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if place < 2 else '>'}{width}" for place, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)) for row in rows)
