"""`ids-daemon benchmark`."""

from contextlib import ExitStack
from pathlib import Path

import click

from ids_daemon.cli.options import job_options, require_distinct
from ids_daemon.errors import UserError
from ids_daemon.parallel import spread
from ids_daemon.text import printable

_TABLE = click.Path(path_type=Path)


@click.command(
    short_help="Compare training methods on benchmark tables.",
    epilog="Example: ids-daemon benchmark KDDTrain+.txt --test KDDTest+.txt --report report.html",
)
@click.argument("data", nargs=-1, required=True, type=_TABLE)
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
@click.option("--all-features", is_flag=True, help="Also use columns that the sensor does not compute.")
@click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True, metavar="N", help="The first seed."
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), default=1, show_default=True, metavar="N", help="How many seeds to run."
)
@job_options
@click.option("--json", "json_name", metavar="FILE", help="Write every run as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page; - is standard output.")
def command(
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

    from ids_daemon.training.benchmark.plan import Request, settings_by_method

    try:
        chosen = settings_by_method(methods, assignments)
    except UserError as error:
        raise click.UsageError(printable(str(error))) from error

    import msgspec

    from ids_daemon.files import whole_output
    from ids_daemon.training.benchmark.figures import describe
    from ids_daemon.training.benchmark.report import benchmark_page
    from ids_daemon.training.benchmark.runs import run_benchmark
    from ids_daemon.training.tables.reader import read_dataset

    request = Request(chosen, range(seed, seed + seeds), protocol != "official", protocol != "paper", compare)
    with ExitStack() as outputs:  # Opened first, so that a wrong path does not waste the run.
        as_json, page = (outputs.enter_context(whole_output(name)) if name else None for name in (json_name, report))
        with spread(jobs or 1, scheduler):  # One at a time by default: the training times are part of the result.
            result = run_benchmark(request, read_dataset(data, all_features), [read_dataset([test]) for test in tests])
        if as_json:
            as_json.write(msgspec.json.encode(result) + b"\n")
        if page:
            page.write(benchmark_page(result))
    if "-" not in (json_name, report):
        click.echo(describe(result["results"]))
