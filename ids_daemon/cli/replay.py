"""`ids-daemon replay`."""

from pathlib import Path

import click


@click.command(epilog="Example: ids-daemon replay traffic.pcap --eve alerts.json")
@click.argument("names", metavar="CAPTURE...", nargs=-1, required=True)
@click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="A config file, as for `run`.")
@click.option("--model", "model_name", metavar="M", help="A model file or a shipped name.  [default: default]")
@click.option("--eve", metavar="FILE", help="Write the events as EVE JSON; - is standard output.")
@click.option("--summary", metavar="FILE", help="Write the totals as JSON; - is standard output.")
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page; - is standard output.")
@click.option("--state-dir", type=click.Path(path_type=Path), metavar="DIR", help="Keep incidents and evidence here.")
@click.option("--continuous", is_flag=True, help="Treat the captures as one, instead of starting afresh with each.")
def command(
    names: tuple[str, ...],
    config_path: Path | None,
    model_name: str | None,
    eve: str | None,
    summary: str | None,
    report: str | None,
    state_dir: Path | None,
    continuous: bool,
) -> None:
    """Find the incidents in pcap or pcapng captures. - is standard input."""
    outputs = [name if name == "-" else Path(name).absolute() for name in (eve, summary, report) if name]
    if any(outputs.count(name) > 1 for name in outputs if name != Path("/dev/null")):
        raise click.UsageError("two of --eve, --summary and --report name the same output; give each its own")
    from ids_daemon.cli.replaying import Targets, replay
    from ids_daemon.config import load_config

    config = load_config(config_path)
    replay(names, config, model_name or config.model or "default", Targets(eve, summary, report, state_dir), continuous)
