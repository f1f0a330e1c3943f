"""Harmless traffic that is rare, but comes closest to an attack when it happens."""

import numpy as np

from ids_daemon.simulation.connectionless import CLOSED, FILTERED, exchange, fail_to_connect, ping, reject, send
from ids_daemon.simulation.network import CLIENT, Network
from ids_daemon.simulation.packets import NO_HOST
from ids_daemon.simulation.protocols import DNS_ANSWER, DNS_QUESTION, look_up, requests, web_service
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import Script, ask, chat, converse, repeat, reply


def uplink_down(net: Network) -> None:
    """Programs try every address that they know, and none answers."""
    device, known = net.inside(1), net.outside(net.count(8, 70))
    times, _ = net.bursts(net.arrivals(net.between(0.03, 1), 3, 12), Spread(1, 5), net.between(0.05, 3))
    ports = np.where(net.chances(net.between(0.02, 0.9), times.size), 80, 443)
    links = net.links(times, device, net.among(known, times.size), ports)
    fail_to_connect(net, links, net.pick(FILTERED, FILTERED, FILTERED, CLOSED), net.count(1, 7))
    if net.chance(0.6):
        look_up(net, times, device, net.inside(1))
    for port, size, servers in ((123, 48, net.count(2, 30)), (53, DNS_QUESTION, net.count(2, 14)), (443, 1250, 25)):
        if net.chance(0.5):
            asked = net.links(times, device, net.among(net.outside(servers), times.size), port)
            sent = send(net, asked, size, Spread(1, 4), 1.0)
            reject(net, sent.on(net.chances(net.pick(0, 0, 1), times.size)), NO_HOST, router=net.subnet + 254)


def late_answers(net: Network) -> None:
    """Answers whose questions the sensor missed. They look like one service scanning a client's ports."""
    starts = net.arrivals(net.between(0.05, 40), packets=1)
    port, size = net.pick((53, DNS_ANSWER), (53, DNS_ANSWER), (123, 48), (161, Spread(45, 900)))
    servers = net.among(net.anywhere(net.count(1, 4)), starts.size)
    send(net, net.links(starts, servers, net.inside(1), net.ephemeral_ports(starts.size), port), size)


def broadcast_polling(net: Network) -> None:
    """Engineering tools and games that ask, and are answered, by broadcast or multicast."""
    size, port = net.count(5, 400), net.odd_port()
    times, _ = net.bursts(net.arrivals(net.between(0.01, 0.5), 2 * size, 2 * size), size, size / net.between(5, 300))
    everyone = net.pick(net.broadcast(), net.group("239.255.255.250"))
    questions = net.links(times, net.inside(1), everyone, port, net.pick(None, None, port))
    send(net, questions, Spread(20, net.count(21, 1200)))
    if net.chance(0.6):
        send(
            net, net.links(times + 0.004, net.inside(1), everyone, questions["port"][:, CLIENT], port), Spread(20, 600)
        )


def finding_the_nearest(net: Network) -> None:
    """A client times a published list of game, VPN or name servers, nearly all of which answer."""
    servers = net.outside(net.count(10, 400))
    times, server = net.rounds(servers.size, net.between(20, 900), 3)
    links = net.links(times, net.inside(1), servers[server], net.port(443, 53, 27_015, 3478), net.pick(None, 27_005))
    up = net.chances(net.between(0.7, 1), servers.size)[server]
    exchange(net, links, around(net.between(20, 600)), Spread(40, 900), net.count(1, 3), 0.2, answered=up)


def crawler(net: Network) -> None:
    """A feed reader, link checker or outgoing mail server talks to one port of a great many hosts."""
    starts, (port, opening) = net.arrivals(net.between(0.3, 60), packets=30), web_service(net, 0.7)
    links = net.links(starts, net.inside(1), net.outside(starts.size), net.pick(port, port, 25))
    gone = net.chances(net.between(0.02, 0.25), starts.size)
    fail_to_connect(net, links[gone], net.among([FILTERED, CLOSED], gone.sum()))
    converse(net, links[~gone], opening + requests(net, 0, 0, 30_000))


def identical_requests(net: Network) -> None:
    """A dashboard or data logger that opens a connection for every reading, steadily or in runs."""
    port, opening = web_service(net, 0.3)
    if net.chance(0.5):
        times, _ = net.rounds(1, 1 / net.between(0.2, 4), 14)
    else:
        size = net.count(10, 110)
        times, _ = net.bursts(net.arrivals(net.between(0.002, 0.01), size, 14 * size), size, size / net.between(3, 60))
    reading = chat(around(net.between(30, 900), net.pick(0, 0.02)), around(net.between(4, 4000), net.pick(0, 0.02)))
    converse(net, net.links(times, net.inside(1), net.anywhere(1), port), opening + reading * net.pick(1, 1, 2))


def chatty_storage(net: Network) -> None:
    """File shares, caches and queues take thousands of turns a second on a few connections."""
    turns = net.count(200, 8000)
    starts = net.arrivals(net.between(0.01, 0.1), packets=4 * turns)
    clients = net.among(net.inside(net.count(1, 8)), starts.size)
    links = net.links(starts, clients, net.inside(1), net.port(445, 2049, 6379, 3260, 9092))
    work = [ask(Spread(30, net.count(100, 3000)), around(net.between(5e-5, 0.01), 2)), reply(Spread(5, 3000), 1e-4)]
    converse(net, links, [*chat(Spread(50, 400), Spread(50, 400)), repeat(turns, *work)])


def neighbour_checks(net: Network) -> None:
    """A device tries a handful of vendor ports on a few known neighbours."""
    neighbours, ports = net.inside(net.count(1, 7)), net.odd_port() + np.arange(net.count(2, 7))
    times, turn = net.rounds(neighbours.size * ports.size, net.between(5, 200), 4)
    links = net.links(times, net.inside(1), neighbours[turn // ports.size], ports[turn % ports.size])
    fail_to_connect(net, links[turn % ports.size > 0], net.pick(CLOSED, CLOSED, FILTERED), net.count(1, 3))
    converse(net, links[turn % ports.size == 0], chat(net.count(60, 400), net.count(100, 3000)))
    ping(net, links[turn % ports.size == 0], 32)


def one_way_transfers(net: Network) -> None:
    """FTP data, print jobs, netcat, speed tests and log shipping: one side talks, and the other only acknowledges."""
    if net.chance(0.7):
        chunk, gap = net.pick(1400, 1448, 8192, 65_536, Spread(500, net.count(1400, 50_000))), net.between(5e-5, 0.2)
    else:
        chunk, gap = around(net.between(20, 600), net.pick(0, 0.3, 1)), net.between(6e-3, 1)
    packets = net.count(30, 20_000)
    chunks = max(1, int(packets // (1 + np.mean(chunk) / 1400)))
    starts = net.arrivals(net.between(0.005, 0.1), packets=2 * packets)
    times, transfer = net.bursts(starts, net.pick(1, 1, net.count(2, 10)), 0.05)
    senders = net.among(net.anywhere(net.count(1, 5)), starts.size)[transfer]
    links = net.links(times, senders, net.anywhere(1), net.port(80, 443, 514, 5201, 9100, 20))
    converse(net, links, [repeat(chunks, net.pick(ask, ask, ask, reply)(chunk, around(gap, net.between(0.02, 2))))])


def unknown_programs(net: Network) -> None:
    """A modest number of conversations of any shape, so that the model takes no shape alone for an attack."""
    rounds = net.count(1, 600)
    starts = net.arrivals(net.between(0.01, 3) / rounds**0.5, packets=10 + 8 * rounds)
    clients, servers = (net.among(net.anywhere(net.count(1, 8)), starts.size) for _ in range(2))
    links = net.links(starts, clients, servers, net.port(80, 443, 25, 993, 8080))

    def speak() -> Script:
        size, delay = Spread(low := net.count(4, 1400), low * net.between(1.5, 30)), around(net.between(2e-4, 2), 3)
        return [repeat(Spread(0.4, net.between(1.1, 4)), net.pick(ask, reply)(size, delay))]

    script: Script = [*[ask(Spread(10, 600)), reply(Spread(10, 3000))][:: net.pick(1, -1)]]
    script += [repeat(Spread(1, rounds + 1), *speak(), *speak(), *speak())]
    converse(net, links, script, linger=around(net.between(1e-3, 20), 2))


KINDS = (
    one_way_transfers,
    unknown_programs,
    uplink_down,
    late_answers,
    broadcast_polling,
    finding_the_nearest,
    crawler,
    identical_requests,
    chatty_storage,
    neighbour_checks,
)
