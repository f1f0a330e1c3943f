"""`ids-daemon train`."""

import logging
from pathlib import Path

import click

from ids_daemon.cli.options import job_options
from ids_daemon.parallel import spread
from ids_daemon.progress import progress_bar
from ids_daemon.text import counted, printable

log = logging.getLogger(__name__)

_SCENARIO_RUNS = 8


@click.command(
    short_help="Train a model on benchmark tables or labelled captures.",
    epilog="Example: ids-daemon train KDDTrain+.txt --set clusters=4 -o nsl.model",
)
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option(
    "--method",
    default="nearest-cluster",
    metavar="NAME",
    help="nearest-cluster (the default), mcrfs-svm, biocfs-ec, feature-removal, wkmc-ann or acor-fcm.",
)
@click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Change a setting of the method.")
@click.option("--all-features", is_flag=True, help="Also use columns that the sensor does not compute.")
@click.option("--features", metavar="SET", help="The feature set to compute from captures.  [default: sensor]")
@click.option(
    "--scenarios",
    "scenario_runs",
    type=click.IntRange(0, 1_000),
    metavar="N",
    help=f"Beside captures, learn from N runs of each kind of generated traffic.  [default: {_SCENARIO_RUNS} for "
    "nearest-cluster on sensor features, else 0]",
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True, metavar="N")
@click.option("--name", default="", help="The name that the model goes by.  [default: its method]")
@job_options
def command(
    data: tuple[Path, ...],
    output: str,
    method: str,
    assignments: tuple[str, ...],
    all_features: bool,
    features: str | None,
    scenario_runs: int | None,
    seed: int,
    name: str,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Train a model on benchmark tables (files or folders), or on a label table of captures."""
    from ids_daemon.errors import UserError
    from ids_daemon.files import whole_output
    from ids_daemon.model.file import model_bytes
    from ids_daemon.training import fitting as methods
    from ids_daemon.training.sources import training_rows

    try:
        settings = methods.parse_assignments(assignments)
        methods.method_settings(method, settings)
    except UserError as error:
        raise click.UsageError(printable(str(error))) from error
    if scenario_runs is None:
        scenario_runs = _SCENARIO_RUNS if method == methods.DEFAULT_METHOD and features in (None, "sensor") else 0
    # The output is opened first, so that a wrong path does not waste the training.
    with whole_output(output) as stream, spread(jobs or -1, scheduler):
        with progress_bar("Reading"):
            dataset = training_rows(list(data), features, all_features, seed, scenario_runs)
        rows, columns = counted(len(dataset), "row"), counted(len(dataset.features), "column")
        log.info("training %s on %s and %s of %s features", method, rows, columns, dataset.feature_set)
        with progress_bar("Training"):
            model = methods.train_model(dataset, method, settings, seed, name)
        stream.write(model_bytes(model))
    log.info("wrote %s to %s, with the classes %s", model.identity, output, ", ".join(model.manifest.class_names))
