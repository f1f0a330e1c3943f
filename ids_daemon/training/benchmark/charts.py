"""The report's charts. Each is an SVG image in a data URL, where no label can act as markup."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ids_daemon.methods.dataset import normal_first
from ids_daemon.text import printable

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
    @wraps(draw)
    def data_url(*arguments: Any) -> str:
        svg = io.BytesIO()
        # The browser sets the text, so it does not matter that matplotlib's font lacks a letter.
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
