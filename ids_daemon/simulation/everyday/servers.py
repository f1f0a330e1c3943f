"""Servers and the middle boxes in front of them: many connections to one place."""

import numpy as np

from ids_daemon.simulation import protocols
from ids_daemon.simulation.connectionless import CLOSED, FILTERED, OPEN, exchange, probe
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.packets import ACK, RST, SYN
from ids_daemon.simulation.protocols import DNS_ANSWER, DNS_QUESTION, logged_in, requests, web_service
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import STAYS_OPEN, USUAL_ENDINGS, Script, ask, chat, converse, repeat, reply


def serve_visitors(net: Network, starts: np.ndarray, server: int, port: int, opening: Script) -> None:
    """Each visit is a few parallel connections, some of them opened in advance and never used."""
    visitors = net.pick(net.outside, net.outside, net.inside)(min(starts.size, net.count(200, 30_000)))
    times, visit = net.bursts(starts, Spread(1, 7), net.between(0.02, 2))
    links = net.links(times, net.among(visitors, starts.size)[visit], server, port)
    used = ~net.chances(net.between(0.01, 0.2), links.size)
    talk = requests(net, Spread(0.2, net.between(1, 6)), Spread(0.005, 4), net.between(3000, 60_000))
    converse(net, links, [*opening, repeat(used, *talk)], net.among(USUAL_ENDINGS, links.size), Spread(1e-3, 65))


def busy_web_server(net: Network) -> None:
    starts = net.arrivals(net.between(1, 500), 3, 110)
    serve_visitors(net, starts, net.inside(1)[0], *web_service(net, 0.7))


def reverse_proxy(net: Network) -> None:
    starts, proxy = net.arrivals(net.between(3, 600), 2, 40), net.inside(1)
    port, opening = web_service(net)
    script = requests(net, 0, 0, net.between(2000, 30_000))
    backends = net.among(net.inside(net.count(1, 12)), starts.size)
    converse(net, net.links(starts + 0.03, proxy, backends, net.port(80, 8080, 3000)), script)
    if net.chance(0.6):  # Otherwise the sensor is behind the proxy.
        visitors = net.favouring(net.outside(net.count(300, 20_000)), starts.size)
        converse(net, net.links(starts, visitors, proxy, port), opening + script, linger=Spread(1e-3, 30))


def dns_resolver(net: Network) -> None:
    starts, resolver = net.arrivals(net.between(30, 3000), 1.5, 3.2), net.inside(1)
    clients = net.favouring(net.inside(net.count(20, 2000)), starts.size)
    exchange(net, net.links(starts, clients, resolver, 53), DNS_QUESTION, DNS_ANSWER, after=Spread(1e-4, 0.1))
    missed = starts[net.chances(net.between(0.2, 0.7), starts.size)]
    authorities = net.favouring(net.outside(net.pick(2, net.count(100, 8000), 8000)), missed.size)
    reached = ~net.chances(net.between(0.002, 0.08), missed.size)
    exchange(net, net.links(missed, resolver, authorities, 53), DNS_QUESTION, Spread(80, 1600), answered=reached)


def public_udp_server(net: Network) -> None:
    """An authoritative name server or a time server: one question each from a great many strangers."""
    starts = net.arrivals(net.between(10, 1500))
    port, question, response = net.pick((53, DNS_QUESTION, DNS_ANSWER), (123, Spread(48, 48.5), Spread(48, 48.5)))
    clients = net.favouring(net.outside(net.count(500, 100_000)), starts.size)
    exchange(net, net.links(starts, clients, net.inside(1), port), question, response)


def _pool(net: Network, size: int, clients: np.ndarray, port: int, ramp: float) -> tuple[np.ndarray, np.ndarray]:
    """Long connections that open within `ramp` seconds, and how long each lasts."""
    starts = np.sort(net.rng.random(size)) * min(ramp, net.seconds)
    links = net.links(starts - starts[0], net.among(clients, size), net.anywhere(1), port)
    return links, net.seconds * np.minimum(net.several(0.3, 30, size), 1)


def _affordable_pool(net: Network, size: int, period: float) -> int:
    """How many connections, each with one exchange in every period, the budget allows."""
    size = int(min(size, net.budget.flows))
    return max(1, round(net.afford(size / period, 0, 4) * period))


def idle_keep_alive_pool(net: Network) -> None:
    period, (port, opening) = net.between(10, 75), web_service(net)
    size = _affordable_pool(net, net.count(20, 2000), period)
    clients = net.anywhere(net.pick(net.count(1, 8), size // 4 + 1))
    links, lives = _pool(net, size, clients, port, net.between(2, 600))
    pause = net.between(30, 600)
    talk = requests(net, lives // pause, around(pause, 2), 8000)
    converse(net, links, opening + talk, linger=around(pause), keepalive=net.pick(period, period, np.inf))


def websocket_pool(net: Network) -> None:
    """WebSocket, MQTT and push connections: a greeting, then small heartbeats that are answered."""
    period, (port, opening) = net.between(10, 60), web_service(net, 0.7)
    size = _affordable_pool(net, net.count(20, 3000), period)
    links, lives = _pool(net, size, net.anywhere(net.pick(net.count(1, 5), size, size)), port, net.between(5, 600))
    beat, (first, second) = net.count(2, 60), net.pick((ask, reply), (reply, ask))
    news = repeat(Spread(0.1, 1.3), reply(Spread(30, 1500)))
    heartbeats = repeat(lives // period, first(beat, around(period, 0.01)), second(beat), news)
    converse(net, links, [*opening, *chat(around(net.between(40, 700)), net.count(4, 300)), heartbeats])


def database_pool(net: Network) -> None:
    period, login = net.between(0.2, 60), protocols.database(net)
    size = _affordable_pool(net, net.count(5, 300), period)
    links, lives = _pool(net, size, net.inside(net.count(1, 8)), net.port(*login.ports), net.between(0.05, 30))
    setup = repeat(net.count(1, 4), *chat(Spread(20, 120), Spread(11, 400)))
    queries = repeat(
        lives / period, ask(Spread(20, 900), around(period, 2)), reply(Spread(11, 4000), Spread(2e-4, 0.05))
    )
    converse(net, links, [*logged_in(net, login), setup, queries], STAYS_OPEN, keepalive=net.pick(np.inf, 60))


def unpooled_database(net: Network) -> None:
    """A web application that logs in to its database for every page."""
    starts, login = net.arrivals(net.between(0.3, 100), packets=45), protocols.database(net)
    links = net.links(
        starts, net.among(net.inside(net.count(1, 4)), starts.size), net.inside(1), net.port(*login.ports)
    )
    queries = repeat(Spread(2, 25), ask(Spread(20, 600)), reply(Spread(11, 6000), Spread(1e-4, 0.02)))
    converse(net, links, [*logged_in(net, login), queries, ask(5)])


def mail_server(net: Network) -> None:
    starts = net.arrivals(net.between(0.1, 20), packets=60)
    links = net.links(starts, net.favouring(net.anywhere(net.count(3, 2000)), starts.size), net.inside(1), 25)
    envelope = chat(Spread(12, 40), 180, Spread(25, 70), 14, Spread(25, 60), 14, 6, 37)
    message = [ask(Spread(800, 150_000)), reply(40, Spread(0.01, 2))]
    converse(net, links, [reply(net.count(30, 90), Spread(1e-3, 1)), *envelope, *message, *chat(6, 15)])


def stray_probes(net: Network, starts: np.ndarray, servers: np.ndarray, open_ports: list[int]) -> None:
    """The internet's background: a stranger sends one to three packets and is never seen again."""
    times, source = net.bursts(starts, Spread(1, 3.3), net.between(1, 600))
    wanted = np.concatenate([[23, 22, 80, 443, 445, 3389, 8080], net.counts(20, 65_000, 3000)])
    strangers = net.outside(starts.size)[source]
    links = net.links(times, strangers, net.among(servers, times.size), net.favouring(wanted, times.size))
    states = np.where(np.isin(links["port"][:, 1], open_ports), OPEN, net.pick(CLOSED, FILTERED))
    manner = net.among([SYN] * 16 + [SYN | ACK, RST | ACK, -1, -1], times.size)
    for flags in (SYN, SYN | ACK, RST | ACK):
        probe(net, links[manner == flags], states[manner == flags], flags, Spread(1, 2.3))
    exchange(net, links[manner < 0], Spread(1, 400), 0, answered=False)


def internet_background(net: Network) -> None:
    stray_probes(net, net.arrivals(net.between(0.02, 3), 2, 4), net.inside(net.pick(1, net.count(2, 250))), [22, 443])


KINDS = (
    busy_web_server,
    reverse_proxy,
    dns_resolver,
    public_udp_server,
    idle_keep_alive_pool,
    websocket_pool,
    database_pool,
    unpooled_database,
    mail_server,
    internet_background,
)
