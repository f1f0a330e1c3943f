"""Appliances and controllers: small, regular and repetitive traffic."""

import numpy as np

from ids_daemon.simulation.connectionless import CLOSED, FILTERED, exchange, fail_to_connect, ping, send
from ids_daemon.simulation.network import CLIENT, Network
from ids_daemon.simulation.protocols import look_up, web_service
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import STAYS_OPEN, ask, chat, converse, repeat, reply


def discover(net: Network, starts: np.ndarray, devices: np.ndarray) -> None:
    """Searches by multicast or broadcast. Their unicast answers look like unsolicited flows."""
    services = (
        (net.group("224.0.0.251"), 5353, 5353, Spread(30, 900)),
        (net.group("239.255.255.250"), 1900, None, Spread(90, 420)),
        (net.group("224.0.0.252"), 5355, None, Spread(22, 40)),
        (net.broadcast(), 137, 137, Spread(50, 68)),
        (net.broadcast(), net.odd_port(), None, around(net.between(20, 300), 0)),
    )
    service = net.among(net.among(range(len(services)), 6), starts.size)
    for number, (group, port, own_port, size) in enumerate(services):
        times = starts[service == number]
        links = net.links(times, net.favouring(devices, times.size), group, port, own_port)
        send(net, links, size, Spread(1, 5), Spread(0.1, 1))
        times, search = net.bursts(times + 0.005, Spread(0.5, min(devices.size, 30) if port == 1900 else 2), 2)
        askers, responders = links[search], net.among(devices, times.size)
        answers = net.links(
            times, responders, askers["host"][:, CLIENT], askers["port"][:, CLIENT], net.pick(port, None)
        )
        send(net, answers[responders != askers["host"][:, CLIENT]], Spread(60, 450), Spread(1, 9), Spread(1e-4, 0.1))


def service_discovery(net: Network) -> None:
    devices = net.inside(net.count(3, 200))
    discover(net, net.arrivals(devices.size / net.between(10, 200), 4, 14), devices)


def time_clients(net: Network) -> None:
    clients, servers = net.inside(net.count(1, 300)), net.anywhere(net.count(1, 12))
    times, pair = net.rounds(clients.size * servers.size, net.between(16, 1024))
    links = net.links(times, clients[pair // servers.size], servers[pair % servers.size], 123, net.pick(123, None))
    exchange(net, links, 48, 48, answered=net.chances(0.92, servers.size)[pair % servers.size])


def iot_polling(net: Network) -> None:
    """Devices that report to a hub, or a hub that asks its devices."""
    devices, hub, (port, opening) = net.inside(net.count(1, 40)), net.anywhere(1), web_service(net, 0.3)
    times, device = net.rounds(devices.size, net.between(2, 120), 16)
    clients, servers = net.pick((devices[device], hub), (hub, devices[device]))
    question, state = net.counts(40, 500, devices.size)[device], around(net.between(60, 5000), net.pick(0, 0.02, 0.3))
    if net.chance(0.3):
        exchange(net, net.links(times, clients, servers, net.port(5683)), question, Spread(10, 200))
    else:
        converse(
            net, net.links(times, clients, servers, port), [*opening, ask(question), reply(state, Spread(2e-3, 0.2))]
        )


def cloud_unreachable(net: Network) -> None:
    devices, clouds, router = net.inside(net.count(1, 15)), net.outside(net.count(1, 8)), net.inside(1)
    times, device = net.rounds(devices.size, net.between(2, 60), 12)
    links = net.links(times + 0.05, devices[device], net.among(clouds, times.size), net.port(443, 8883, 80))
    fail_to_connect(net, links, net.pick(FILTERED, FILTERED, CLOSED))
    if net.chance(0.5):
        look_up(net, times, devices[device], router)
    else:
        send(
            net,
            net.links(times, devices[device], net.pick(router, net.outside(1)), 53),
            Spread(30, 60),
            Spread(1, 4),
            2.0,
        )
    if net.chance(0.4):
        ping(net, net.links(times, devices[device], net.outside(1), 0), answered=False)


def industrial_polling(net: Network) -> None:
    """Modbus, S7, DNP3 or EtherNet/IP over long-lived connections."""
    controllers, period = net.inside(net.count(1, 30)), net.between(0.01, 2)
    period = controllers.size / net.afford(controllers.size / period, 0, 4)
    starts = net.rng.random(controllers.size) * min(period, net.seconds / 2)
    links = net.links(starts, net.inside(1), controllers, net.pick(502, 102, 20_000, 44_818, 2404))
    poll = [ask(net.count(12, 60), around(period, 0.02)), reply(net.counts(10, 260, links.size), Spread(5e-4, 0.01))]
    converse(net, links, [repeat(net.seconds / period + 1, *poll)], STAYS_OPEN)


def industrial_reconnecting(net: Network) -> None:
    """A master that takes a new source port for every poll, over TCP or UDP."""
    controllers = net.inside(net.count(1, 20))
    times, controller = net.rounds(controllers.size, max(net.between(0.1, 10), controllers.size / 25), 11)
    links = net.links(times, net.inside(1), controllers[controller], net.pick(502, 47_808, 161, 9600, 44_818))
    question, response = net.count(8, 60), net.counts(9, 250, controllers.size)[controller]
    if net.chance(0.5):
        converse(net, links, [repeat(net.count(1, 3), *chat(question, response))])
    else:
        exchange(net, links, question, response, after=np.full(links.size, net.between(3e-4, 0.02)))


KINDS = (service_discovery, time_clients, iot_polling, cloud_unreachable, industrial_polling, industrial_reconnecting)
