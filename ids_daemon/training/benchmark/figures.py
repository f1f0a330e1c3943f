"""The figures of a run that are averaged and shown, how each is formatted, and their table for the terminal."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ids_daemon.text import printable


class Figure(NamedTuple):
    name: str
    heading: str
    form: str = ".2%"

    def of(self, run: dict[str, Any]) -> float:
        """A list, such as the chosen features, counts as its length."""
        return len(run[self.name]) if isinstance(run[self.name], list) else run[self.name]


HEADLINES = [
    Figure("accuracy", "accuracy"),
    Figure("binary_accuracy", "binary accuracy"),
    Figure("detection_rate", "detection rate"),
    Figure("false_alarm_rate", "false alarms"),
    Figure("macro_f1", "macro F1", ".3f"),
    Figure("cost", "KDD cost", ".4f"),
    Figure("features", "features", ".0f"),
    Figure("training_seconds", "training, CPU s", ".1f"),
    Figure("rows_per_second", "rows per CPU s", ",.0f"),
]
ERRORS = [
    Figure("roc_area", "area under ROC", ".3f"),
    Figure("mse", "MSE", ".4f"),
    Figure("rmse", "RMSE", ".4f"),
    Figure("mad", "MAD", ".4f"),
    Figure("mape", "MAPE"),
]
CIRCUMSTANCES = [
    Figure("known_attacks_detected", "known attacks detected"),
    Figure("new_attacks_detected", "new attacks detected"),
    Figure("new_attacks_share", "test rows that are new attacks"),
    Figure("test_rows_in_training", "test rows also in training"),
    Figure("records_kept", "records kept", ",.0f"),
    Figure("clusters", "clusters", ".0f"),
    Figure("search_cost", "search's k-means cost", ".3f"),
]
FIGURES = {figure.name: figure for figure in (*HEADLINES, *ERRORS, *CIRCUMSTANCES)}


def present(figures: Iterable[Figure], results: list[dict[str, Any]]) -> list[Figure]:
    return [figure for figure in figures if any(figure.name in result["mean"] for result in results)]


def written(figure: Figure, result: dict[str, Any]) -> str:
    """Such as `99.41% ± 0.03`, or nothing if the result lacks the figure."""
    if figure.name not in result["mean"]:
        return ""
    mean, spread = format(result["mean"][figure.name], figure.form), result["spread"].get(figure.name)
    return mean if spread is None else f"{mean} ± {format(spread, figure.form).removesuffix('%')}"


def title(result: dict[str, Any]) -> str:
    return ": ".join(filter(None, (result["method"], result["variant"])))


def describe(results: list[dict[str, Any]]) -> str:
    figures = present(HEADLINES, results)
    rows = [["method", "protocol", *(figure.heading for figure in figures)]]
    rows += [[title(one), printable(one["protocol"]), *(written(figure, one) for figure in figures)] for one in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if place < 2 else '>'}{width}" for place, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)) for row in rows)
