"""One self-contained HTML page, for `benchmark` and for `evaluate --report`."""

from collections import defaultdict
from typing import Any

import jinja2
import numpy as np

from ids_daemon.model.file import Model
from ids_daemon.text import printable
from ids_daemon.training.benchmark import charts, figures
from ids_daemon.training.benchmark.results import summarise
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
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = lambda value: printable(str(value))
    page = environment.get_template("report.html").render(
        heading=heading,
        facts=facts,
        results=results,
        claims=claims,
        figures=figures,
        overview=_overview(results),
        map_chart=charts.map_chart,
        pooled=_pooled,
    )
    return page.encode()


def _overview(results: list[Result]) -> dict[str, list[tuple[str, str]]]:
    """For each protocol, the charts that set its results side by side, with their titles."""
    lines: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        run = result["runs"][0]
        # Only the variants of one method converge on one scale.
        curves = {f"{result['method']}, {title}": curve for title, curve in run.get("curves", {}).items()}
        for title, curve in {"ROC": run.get("roc"), **curves}.items():
            if curve:
                lines[result["protocol"]][title][figures.title(result)] = curve
    return {
        protocol: [
            (title, charts.roc_chart(curves) if title == "ROC" else charts.convergence_chart(title, curves))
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
