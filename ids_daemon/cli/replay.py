"""`ids-daemon replay`."""

from pathlib import Path

import click

from ids_daemon.cli.options import (
    continuous_option,
    job_options,
    require_distinct,
    require_one_grouping,
    separate_option,
)


@click.command(epilog="Example: ids-daemon replay traffic.pcap --eve alerts.json")
@click.argument("names", metavar="CAPTURE...", nargs=-1)
@click.option("--sample", is_flag=True, help="Replay the bundled capture: an office, with a scan and a flood in it.")
@click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="A config file, as for `run`.")
@click.option("--model", "model_name", metavar="M", help="A model file or a shipped name.  [default: default]")
@click.option("--eve", metavar="FILE", help="Write the events as EVE JSON; - is standard output.")
@click.option("--summary", metavar="FILE", help="Write the totals as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page; - is standard output.")
@click.option("--state-dir", type=click.Path(path_type=Path), metavar="DIR", help="Keep incidents and evidence here.")
@continuous_option
@separate_option
@job_options
def command(
    names: tuple[str, ...],
    sample: bool,
    config_path: Path | None,
    model_name: str | None,
    eve: str | None,
    summary: str | None,
    report: str | None,
    state_dir: Path | None,
    continuous: bool,
    separate: bool,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Find the incidents in pcap or pcapng captures.

    Each CAPTURE is a file, a folder or quoted glob of one capture's rotated files, or - for standard input.
    Files whose names differ only in digits are one capture if each begins within 10 s after the one before ends.
    """
    if not (names or sample):
        raise click.UsageError("name a capture, or try --sample")
    require_one_grouping(continuous, separate)
    require_distinct({"--eve": eve, "--summary": summary, "--report": report})
    from ids_daemon.app.replay import Targets, Work, replay
    from ids_daemon.config import load_config
    from ids_daemon.files import packaged

    config, targets = load_config(config_path), Targets(eve, summary, report, state_dir)
    names += (str(packaged("sample.pcap.xz")),) * sample
    replay(names, config, model_name or config.model or "default", targets, Work(continuous, separate, jobs, scheduler))
