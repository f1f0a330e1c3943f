"""`ids-daemon install-service`."""

import click

from ids_daemon.cli.run import interface_option


@click.command(epilog="Example: sudo ids-daemon install-service -i eth0")
@interface_option
@click.option("--uninstall", is_flag=True, help="Stop and remove the service. Incidents and logs are kept.")
def command(interfaces: tuple[str, ...], uninstall: bool) -> None:
    """Install and start the systemd service.

    Run it again after an upgrade; that renews the config, unless you edited it.
    """
    if uninstall and interfaces:
        raise click.UsageError("--uninstall takes no interface")
    from ids_daemon.daemon import install

    if uninstall:
        install.uninstall()
    else:
        install.install(interfaces)
