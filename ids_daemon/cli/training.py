"""The commands for labelled data: `train`, `evaluate` and `benchmark`."""

from pathlib import Path

import click

from ids_daemon.cli.options import job_options, require_distinct, usage_errors

_TABLE, _SEED = click.Path(path_type=Path), click.IntRange(0, 2**31 - 1)
_data = click.argument("data", nargs=-1, required=True, type=_TABLE)
_all_features = click.option("--all-features", is_flag=True, help="Also use columns that the sensor does not compute.")


@click.command(
    short_help="Train a model on benchmark tables or labelled captures.",
    epilog="Example: ids-daemon train KDDTrain+.txt --set clusters=4 -o nsl.model",
)
@_data
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option(
    "--method",
    default="nearest-cluster",
    metavar="NAME",
    help="nearest-cluster (the default), mcrfs-svm, biocfs-ec, feature-removal, wkmc-ann or acor-fcm.",
)
@click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Change a setting of the method.")
@_all_features
@click.option("--features", metavar="SET", help="The feature set to compute from captures.  [default: sensor]")
@click.option(
    "--scenarios",
    "scenario_runs",
    type=click.IntRange(0, 1_000),
    metavar="N",
    help="Beside captures, learn from N runs of each kind of generated traffic.  [default: 8 for "
    "nearest-cluster on sensor features, else 0]",
)
@click.option("--seed", type=_SEED, default=0, show_default=True, metavar="N")
@click.option("--name", default="", help="The name that the model goes by.  [default: its method]")
@job_options
@usage_errors()
def train(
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
    from ids_daemon.app.training import Training, train_and_save

    request = Training(data, method, assignments, all_features, features, scenario_runs, seed, name)
    train_and_save(request, output, jobs, scheduler)


@click.command(
    short_help="Score a model on benchmark tables or labelled captures.",
    epilog="Example: ids-daemon evaluate nsl-kdd KDDTest+.txt --json scores.json",
)
@click.argument("model_name", metavar="MODEL")
@_data
@click.option("--json", "json_name", metavar="FILE", help="Write the scores as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write the scores and charts as one HTML page; - is standard output.")
def evaluate(model_name: str, data: tuple[Path, ...], json_name: str | None, report: str | None) -> None:
    """Score a model on benchmark tables (files or folders), or on a label table of captures."""
    require_distinct({"--json": json_name, "--report": report})
    from ids_daemon.app.training import evaluate_model

    description = evaluate_model(model_name, data, json_name, report)
    if "-" not in (json_name, report):
        click.echo(description)


@click.command(
    short_help="Compare training methods on benchmark tables.",
    epilog="Example: ids-daemon benchmark KDDTrain+.txt --test KDDTest+.txt --report report.html",
)
@_data
@click.option(
    "--test", "tests", multiple=True, type=_TABLE, metavar="FILE", help="An official test table; may be repeated."
)
@click.option("--method", "methods", multiple=True, metavar="NAME", help="May be repeated.  [default: all]")
@click.option(
    "--protocol",
    type=click.Choice(["paper", "official", "both"]),
    default="both",
    show_default=True,
    help="Split the data as each method's paper does, or score on --test.",
)
@click.option("--compare", is_flag=True, help="Also run what each paper compares its method with.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Change a setting of one method; with several, write METHOD.NAME=VALUE.",
)
@_all_features
@click.option("--seed", type=_SEED, default=0, show_default=True, metavar="N", help="The first seed.")
@click.option(
    "--seeds", type=click.IntRange(1, 100), default=1, show_default=True, metavar="N", help="How many seeds to run."
)
@job_options
@click.option("--json", "json_name", metavar="FILE", help="Write every run as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page; - is standard output.")
@usage_errors()
def benchmark(
    data: tuple[Path, ...],
    tests: tuple[Path, ...],
    methods: tuple[str, ...],
    protocol: str,
    compare: bool,
    assignments: tuple[str, ...],
    all_features: bool,
    seed: int,
    seeds: int,
    jobs: int | None,
    scheduler: str | None,
    json_name: str | None,
    report: str | None,
) -> None:
    """Compare methods on benchmark tables, under their papers' protocols and on the official split."""
    if protocol == "official" and not tests:
        raise click.UsageError("--protocol official needs a test table; name it with --test")
    require_distinct({"--json": json_name, "--report": report})
    from ids_daemon.app.training import Benchmarking, benchmark_methods

    request = Benchmarking(
        data, tests, methods, assignments, protocol, compare, all_features, range(seed, seed + seeds)
    )
    description = benchmark_methods(request, json_name, report, jobs, scheduler)
    if "-" not in (json_name, report):
        click.echo(description)
