"""`ids-daemon hosts`."""

from pathlib import Path

import click

from ids_daemon.cli.options import json_option, limit_option, since_option, state_of, state_options
from ids_daemon.text import printable

_as_json = json_option("Print JSON, one host to a line.")


@click.group(short_help="Look at the hosts of the home networks.", epilog="Example: ids-daemon hosts list --since 24h")
def hosts() -> None:
    """Look at the hosts that the daemon, or `replay --state-dir`, has seen. The daemon saves them every two minutes."""


@hosts.command("list", epilog="Example: ids-daemon hosts list --since 7d --json")
@state_options
@since_option
@limit_option(1_000)
@_as_json
def list_hosts(config_path: Path | None, state_dir: str | None, since: int | None, limit: int, as_json: bool) -> None:
    """Print the home hosts, in order of address."""
    from ids_daemon.app.hosts import host_record, saved_hosts
    from ids_daemon.cli.terminal import host_table
    from ids_daemon.sinks.eve import event_line

    config, state = state_of(config_path, state_dir)
    found, total = saved_hosts(state, config, since, limit or None)
    if as_json:
        for host in found:
            click.echo(event_line(host_record(host)), nl=False)
    else:
        click.echo(host_table(found) if found else "no host matches")
    if total > len(found):
        click.echo(f"These are {len(found):,} of {total:,}; --limit 0 shows all.", err=True)


@hosts.command(epilog="Example: ids-daemon hosts show 192.168.1.66")
@click.argument("wanted", metavar="HOST")
@state_options
@limit_option(50)
@_as_json
def show(wanted: str, config_path: Path | None, state_dir: str | None, limit: int, as_json: bool) -> None:
    """Print one host and its latest incidents, in order of time.

    HOST is an address, a MAC or a name. If several hosts have it, each is shown.
    """
    from ids_daemon.app.hosts import host_histories, host_record
    from ids_daemon.cli.stored import stored_table
    from ids_daemon.cli.terminal import host_details
    from ids_daemon.sinks.eve import event_line

    config, state = state_of(config_path, state_dir)
    histories = host_histories(state, config, wanted, limit or None)
    for number, (host, incidents, _) in enumerate(histories):
        if as_json:
            record = host_record(host) if host else {"addresses": [wanted]}
            click.echo(event_line(record | {"incidents": [stored.event() for stored in incidents]}), nl=False)
            continue
        details = host_details(host) if host else f"{printable(wanted)} is not in the inventory"
        table = stored_table(incidents)
        click.echo(("\n" if number else "") + f"{details}\n\n{table if incidents else 'no incidents'}")
    if any(history.cut_short for history in histories):
        click.echo(f"These are the latest {limit:,} incidents; --limit 0 shows all.", err=True)
