"""One self-contained HTML page with its charts, for `benchmark` and for `evaluate --report`."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ids_daemon.methods.dataset import normal_first
from ids_daemon.model.file import Model
from ids_daemon.pages import render_page
from ids_daemon.text import printable
from ids_daemon.training.benchmark import figures
from ids_daemon.training.benchmark.runs import summarise
from ids_daemon.training.evaluation import classification_metrics

Result = dict[str, Any]


def benchmark_page(benchmark: dict[str, Any]) -> bytes:
    facts = {
        "Training data": ", ".join(file["name"] for file in benchmark["training_data"]),
        "Columns": len(benchmark["columns"]),
        "Seeds": ", ".join(map(str, benchmark["seeds"])),
        "Test files scored": ", ".join(f"{name} ({count}\u00d7)" for name, count in benchmark["test_scorings"].items()),
    }
    return _page("Benchmark", facts, benchmark["results"], benchmark["claims"])


def evaluation_page(model: Model, run: dict[str, Any]) -> bytes:
    """`run` is what `measure` gives."""
    trained_on = ", ".join(file.name for file in model.manifest.training_data.files)
    facts = {"Model": model.identity, "Method": model.manifest.method, "Training data": trained_on, **run["notes"]}
    return _page("Evaluation", facts, [summarise(model.manifest.name, ", ".join(run["data"]), "", [run])], {})


def _page(heading: str, facts: dict[str, Any], results: list[Result], claims: dict[str, str]) -> bytes:
    values = {"heading": heading, "facts": facts, "results": results, "claims": claims, "overview": _overview(results)}
    helpers = {"figures": figures, "map_chart": map_chart, "pooled": _pooled}
    return render_page("training/benchmark/report.html", values | helpers)


def _overview(results: list[Result]) -> dict[str, list[tuple[str, str]]]:
    """For each protocol, the charts that set its results side by side, with their titles."""
    lines: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        run = result["runs"][0]
        # Convergence curves share a chart only within one method, since each method has its own scale.
        curves = {f"{result['method']}, {title}": curve for title, curve in run.get("curves", {}).items()}
        for title, curve in {"ROC": run.get("roc"), **curves}.items():
            if curve:
                lines[result["protocol"]][title][figures.title(result)] = curve
    return {
        protocol: [
            (title, roc_chart(curves) if title == "ROC" else convergence_chart(title, curves))
            for title, curves in by_title.items()
        ]
        for protocol, by_title in lines.items()
    }


def _pooled(result: Result) -> dict[str, Any]:
    """The metrics of the first seed, over all of its folds."""
    runs = [run for run in result["runs"] if run.get("seed") == result["runs"][0].get("seed")]
    cells = [
        (true, said, count)
        for run in runs
        for true, row in zip(run["classes"], run["confusion"], strict=True)
        for said, count in zip(run["classes"], row, strict=True)
    ]
    truth, predicted, counts = map(np.array, zip(*cells, strict=True))
    return classification_metrics(truth, predicted, counts)


_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ids-daemon",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=matplotlib.color_sequences["tab10"]),
}
_LONGEST_LABEL = 40
_MOST_LABELS = 16


def _chart(draw: Callable[..., None]) -> Callable[..., str]:
    """Make a drawing function return an SVG image in a data URL, where no label can act as markup."""

    @wraps(draw)
    def data_url(*arguments: Any) -> str:
        svg = io.BytesIO()
        # The browser renders the text, so it does not matter that matplotlib's font lacks a letter.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure(figsize=(4.2, 3))
            draw(figure.subplots(), *arguments)
            figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    return data_url


@_chart
def roc_chart(axes: Axes, curves: Mapping[str, list[list[float]]]) -> None:
    _legend(axes, {name: axes.plot(*np.array(points).T)[0] for name, points in curves.items()})
    axes.set(xlabel="false-alarm rate", ylabel="detection rate", title="ROC")


@_chart
def convergence_chart(axes: Axes, title: str, curves: Mapping[str, list[float]]) -> None:
    _legend(axes, {name: axes.plot(range(1, len(curve) + 1), curve)[0] for name, curve in curves.items()})
    axes.set(xlabel="iteration", title=title)


@_chart
def map_chart(axes: Axes, drawn: Mapping[str, Any]) -> None:
    points, labels = np.array(drawn["points"]), np.array(drawn["labels"])
    marks = {name: axes.plot(*points[labels == name].T, ".", alpha=0.6)[0] for name in normal_first(labels)}
    if drawn["centroids"]:
        marks = {"(centroid)": axes.plot(*np.array(drawn["centroids"]).T, "kx")[0], **marks}
    _legend(axes, marks)
    axes.set(xticks=[], yticks=[], title="Test rows on two principal components")


def _legend(axes: Axes, marks: Mapping[str, Any]) -> None:
    names = [printable(name)[:_LONGEST_LABEL] for name in marks][:_MOST_LABELS]
    axes.legend(list(marks.values())[:_MOST_LABELS], names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
