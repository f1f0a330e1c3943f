"""`ids-daemon evaluate`."""

from pathlib import Path

import click

from ids_daemon.cli.options import require_distinct
from ids_daemon.progress import progress_bar


@click.command(
    short_help="Score a model on benchmark tables or labelled captures.",
    epilog="Example: ids-daemon evaluate nsl-kdd KDDTest+.txt --json scores.json",
)
@click.argument("model_name", metavar="MODEL")
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "json_name", metavar="FILE", help="Write the scores as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write the scores and charts as one HTML page; - is standard output.")
def command(model_name: str, data: tuple[Path, ...], json_name: str | None, report: str | None) -> None:
    """Score a model on benchmark tables (files or folders), or on a label table of captures."""
    require_distinct({"--json": json_name, "--report": report})
    import msgspec

    from ids_daemon.files import whole_output
    from ids_daemon.model.file import load_model
    from ids_daemon.training.sources import are_label_tables

    model = load_model(model_name)
    if are_label_tables(list(data)):
        from ids_daemon.training.captures import evaluation as on_captures

        with progress_bar("Scoring"):
            result = on_captures.evaluate_captures(model, list(data))
        description = on_captures.describe(result)
        shape = {"features": model.manifest.columns, "clusters": len(model.parts.experts)}
        run = {"data": [path.name for path in data], "notes": {}, **shape, **result}
    else:
        from ids_daemon.training.evaluation import describe, evaluate_dataset
        from ids_daemon.training.tables.reader import read_dataset

        with progress_bar("Scoring"):
            dataset = read_dataset(data)
            run = result = evaluate_dataset(model, dataset)
        description = describe(result)
        if report:
            from ids_daemon.training.benchmark.runs import measure

            run = measure(model, dataset)
    if json_name:
        with whole_output(json_name) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    if report:
        from ids_daemon.training.benchmark.report import evaluation_page

        with whole_output(report) as stream:
            stream.write(evaluation_page(model, run))
    if "-" not in (json_name, report):
        click.echo(description)
