"""`ids-daemon flows`."""

import logging
import signal
from pathlib import Path

import click

from ids_daemon.cli.options import continuous_option, require_one_grouping, separate_option
from ids_daemon.text import counted

log = logging.getLogger(__name__)


@click.command(
    short_help="Write a row of features for each flow in captures.",
    epilog="Example: ids-daemon flows traffic.pcap --features cic -o flows.csv",
)
@click.argument("names", metavar="CAPTURE...", nargs=-1, required=True)
@click.option("--features", type=click.Choice(["sensor", "cic", "kdd", "kyoto"]), default="sensor", show_default=True)
@click.option("-o", "--output", required=True, metavar="FILE", help="Parquet if it ends in .parquet, otherwise CSV.")
@click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="A config file, as for `run`.")
@continuous_option
@separate_option
def command(
    names: tuple[str, ...], features: str, output: str, config_path: Path | None, continuous: bool, separate: bool
) -> None:
    """Write one row of features for each flow in pcap or pcapng captures.

    A folder, a quoted glob, or rotated files that continue each other are one capture. - is standard input.
    """
    require_one_grouping(continuous, separate)
    from itertools import chain

    from ids_daemon.app.export import flow_frames, write_flows
    from ids_daemon.config import load_config
    from ids_daemon.engine import EVICTION_WARNINGS
    from ids_daemon.features.meter import Meter
    from ids_daemon.files import whole_output
    from ids_daemon.sources.captures import Captures

    signal.siginterrupt(signal.SIGINT, True)  # Importing polars makes a read that waits ignore Ctrl-C.
    config = load_config(config_path)
    captures = Captures.named(names, config, continuous, separate)
    captures.protect_from(output)
    meter = Meter(features, config.flows, finished_only=True)
    steps = chain.from_iterable(map(meter.measure_all, captures))
    with whole_output(output) as stream, captures.progress():
        write_flows(flow_frames(features, steps), stream, parquet=output.lower().endswith((".parquet", ".pq")))
    counters, skipped = meter.counters(), +meter.skipped()
    reasons = "".join(f", {count:,} skipped as {reason}" for reason, count in skipped.items())
    joined = f"{counters['packets'] - skipped.total():,} in {counted(counters['flows'], 'flow')}"
    log.info("%s read: %s%s", counted(counters["packets"], "packet"), joined, reasons)
    for table, count in meter.evictions().items():
        if count:
            log.warning(EVICTION_WARNINGS[table], f"{count:,}")
    captures.fail_if_damaged()
