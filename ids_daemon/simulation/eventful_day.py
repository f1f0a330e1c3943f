"""A day in the generated office with every class of incident in it, for trying out the console."""

import numpy as np

from ids_daemon.simulation import compromise, messages, protocols
from ids_daemon.simulation.attacks import labelled
from ids_daemon.simulation.attacks.guessing import failed_logins
from ids_daemon.simulation.mixtures import internal_scan, port_scan, syn_flood
from ids_daemon.simulation.office import (
    BACKUP_SERVER,
    DAY,
    FILE_SERVER,
    HOUR,
    THERMOSTAT,
    bulk_upload,
    office_day,
    office_network,
)
from ids_daemon.simulation.packets import host
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.scenario import Scenario, merge, shifted
from ids_daemon.simulation.tcp import CLIENT_CLOSES, ask, converse, repeat

_VISITOR, _WEB_SERVER, _DESK, _RECEPTION = "192.168.1.66", "192.168.1.80", "192.168.1.23", "192.168.1.27"
_NIGHT_OWL = "192.168.1.25"
_NAMES = {
    **{f"192.168.1.{20 + number}": f"desk-{number + 1:02}" for number in range(7)},
    _RECEPTION: "reception",
    _VISITOR: "guest-laptop",
    _WEB_SERVER: "web",
    FILE_SERVER: "files",
    BACKUP_SERVER: "backup",
    THERMOSTAT: "thermostat",
}


def eventful_day(seed: int) -> Scenario:
    """A visitor's laptop scans the file server and guesses its password. The server then checks in and leaks data."""
    net, leases = office_network("eventful day", seed), enumerate(_NAMES.items())
    renewals = [
        frame for time, (address, name) in leases for frame in messages.lease(time, address, name, compromise.GATEWAY)
    ]
    day = merge(
        office_day(seed, 0),
        compromise.of_frames("leases", renewals),
        _background(seed),
        internal_scan(seed, 9.2 * HOUR, host(_VISITOR), host(FILE_SERVER), 1_000, 40),
        shifted(_guessing_that_works(seed), 9.7 * HOUR),
        shifted(compromise.beacon(net, FILE_SERVER, 140, 300), 10.3 * HOUR),
        shifted(compromise.arp_spoofing(net, _VISITOR, _DESK), 11.5 * HOUR),
        shifted(compromise.generated_names(net, _RECEPTION), 13.4 * HOUR),
        syn_flood(seed, 15.1 * HOUR, host(_WEB_SERVER), 443, 20_000, 400),
        shifted(_slow_requests(seed), 17.6 * HOUR),
        bulk_upload(seed, 19.8 * HOUR, sender=_NIGHT_OWL),
        shifted(compromise.dns_tunnel(net, FILE_SERVER), 22.4 * HOUR),
    )
    return Scenario("eventful-day", day.packets, day.attacks, day.frames)


def _background(seed: int) -> Scenario:
    net, server = office_network("background", seed), host(_WEB_SERVER)
    for scanner in net.outside(60):
        port_scan(net, net.rng.random() * DAY, scanner, server, net.count(30, 300), net.between(2, 100))
    for guesser in net.outside(12):
        times = net.rng.random() * DAY + net.paced(net.count(20, 80), net.between(0.1, 1))
        converse(net, net.links(times, guesser, server, 22), failed_logins(net, protocols.ssh(net), 3))
    return Scenario("background", net.capture())


def _guessing_that_works(seed: int) -> Scenario:
    net = office_network("guessing", seed)
    login, ends = protocols.ssh(net), (host(_VISITOR), host(FILE_SERVER), 22)
    converse(net, net.links(net.paced(120, 0.3), *ends), failed_logins(net, login, 3))
    converse(net, net.links(net.capture()["time"][-1] + 2, *ends), protocols.ssh_command(net, login, 40_000))
    return labelled("ssh-guessing", net)


def _slow_requests(seed: int) -> Scenario:
    net = office_network("slow requests", seed)
    links = net.links(net.paced(300, 30), net.outside(1), host(_WEB_SERVER), 80)
    converse(net, links, [ask(230), repeat(np.full(300, 20), ask(Spread(8, 12), around(10, 0.02)))], CLIENT_CLOSES)
    return labelled("slowloris", net)
