"""A small office over days and weeks, with the same hosts throughout: desktops, gadgets, and scheduled jobs."""

import numpy as np

from ids_daemon.simulation import protocols
from ids_daemon.simulation.connectionless import exchange, ping
from ids_daemon.simulation.everyday.people import browse
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.packets import host
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.scenario import Scenario, merge, shifted
from ids_daemon.simulation.tcp import ask, chat, converse, repeat, reply

DAY, HOUR = 86_400, 3_600
FILE_SERVER, BACKUP_SERVER, THERMOSTAT, CLOUD = "192.168.1.10", "192.168.1.11", "192.168.1.40", "203.0.113.80"
_DESKTOPS = host("192.168.1.20") + np.arange(8)


def office_network(name: str, seed: int) -> Network:
    return Network(name, seed, DAY, ipv6=False).settle_around(host(FILE_SERVER))


def office_day(seed: int, day: int) -> Scenario:
    """Day 0 is a Monday. A backup runs every night, and an inventory and a larger copy on Sundays."""
    net, files, backup = office_network(f"office day {day}", seed), host(FILE_SERVER), host(BACKUP_SERVER)
    working = net.between(60, 140) if day % 7 < 5 else 4
    browse(net, np.sort(net.rng.uniform(8, 18, int(working))) * HOUR, _DESKTOPS, 30)
    opened = np.sort(net.rng.uniform(8, 18, int(2 * working))) * HOUR
    reads = repeat(Spread(2, 40), ask(Spread(90, 500), Spread(1e-3, 2)), reply(Spread(70, 20_000)))
    converse(net, net.links(opened, net.among(_DESKTOPS, opened.size), files, 445), [*chat(250, 300), reads])

    minutes = np.arange(0, DAY - 60, 300.0) + net.rng.random()
    converse(net, net.links(minutes, host(THERMOSTAT), host(CLOUD), 443), protocols.tls(net) + chat(around(300), 180))
    converse(net, net.links(minutes[::6] + 40, files, host(THERMOSTAT), 80), chat(120, around(900)))
    exchange(net, net.links(minutes[::3] + 9, host(THERMOSTAT), files, 123), 48, 48)

    _copy(net, 2 * HOUR + net.between(1, 300), files, backup, 873, net.between(6e7, 1.2e8))
    if day % 7 == 6:
        _copy(net, 4 * HOUR, backup, host(CLOUD), 443, net.between(1.5e8, 2.5e8))
        ping(net, net.links(5 * HOUR + np.arange(_DESKTOPS.size), files, _DESKTOPS, 0), count=3)
        runs = 5 * HOUR + 60 + np.arange(6 * _DESKTOPS.size) * 2.0
        script = protocols.ssh_command(net, protocols.ssh(net), Spread(500, 40_000))
        converse(net, net.links(runs, files, np.tile(_DESKTOPS, 6), 22), script)
    return shifted(Scenario(f"office day {day}", net.capture()), day * DAY)


def office_days(seed: int, days: range) -> Scenario:
    return merge(*(office_day(seed, day) for day in days))


def bulk_upload(seed: int, start: float, size: float = 5e7, sender: str = THERMOSTAT) -> Scenario:
    """A host sends far more than it ever has, though less than the nightly backup."""
    net = office_network("bulk upload", seed)
    _copy(net, 0, host(sender), int(net.outside(1)[0]), 443, size)
    return shifted(Scenario("bulk upload", net.capture()), start)


def new_service(seed: int, start: float) -> Scenario:
    """The thermostat begins to serve a shell."""
    net = office_network("new service", seed)
    visits = net.links(np.arange(8) * 20.0, _DESKTOPS[0], host(THERMOSTAT), 4444)
    converse(net, visits, [repeat(Spread(2, 9), *chat(Spread(4, 40), Spread(20, 900)))])
    return shifted(Scenario("new service", net.capture()), start)


def _copy(net: Network, start: float, sender: int, receiver: int, port: int, size: float) -> None:
    chunks = repeat(20, ask(around(size / 20, 0.3)), reply(Spread(20, 200)))
    converse(net, net.links(start, sender, receiver, port), [*protocols.tls(net), chunks])
