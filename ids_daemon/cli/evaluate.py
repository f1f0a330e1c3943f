"""`ids-daemon evaluate`."""

from pathlib import Path

import click


@click.command(epilog="Example: ids-daemon evaluate nsl-kdd KDDTest+.txt --json scores.json")
@click.argument("model_name", metavar="MODEL")
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "json_name", metavar="FILE", help="Write the scores as JSON; - is standard output.")
def command(model_name: str, data: tuple[Path, ...], json_name: str | None) -> None:
    """Score a model on benchmark tables (files or folders), or on a label table of captures."""
    import msgspec

    from ids_daemon.files import whole_output
    from ids_daemon.model.file import load_model
    from ids_daemon.training.sources import are_label_tables

    model = load_model(model_name)
    if are_label_tables(list(data)):
        from ids_daemon.training.captures import evaluation as on_captures

        result = on_captures.evaluate_captures(model, list(data))
        description = on_captures.describe(result)
    else:
        from ids_daemon.training.evaluation import describe, evaluate_dataset
        from ids_daemon.training.tables.reader import read_dataset

        result = evaluate_dataset(model, read_dataset(data))
        description = describe(result)
    if json_name:
        with whole_output(json_name) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    if json_name != "-":
        click.echo(description)
