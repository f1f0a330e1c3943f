"""What desktops and phones do: many connections from one place."""

import numpy as np

from ids_daemon.simulation import protocols
from ids_daemon.simulation.connectionless import CLOSED, FILTERED, answer, exchange, fail_to_connect, ping, reject, send
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.protocols import logged_in, look_up, requests, tls
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import USUAL_ENDINGS, Script, ask, chat, converse, repeat, reply, stall

_FLOWS_PER_PAGE, _PACKETS_PER_PAGE = 35, 900


def browse(net: Network, starts: np.ndarray, users: np.ndarray, widest_page: float = 50) -> None:
    """Each start is a page: look-ups, then parallel connections to each of several hosts."""
    times, page = net.bursts(starts, Spread(1, widest_page), net.between(0.5, 8))
    clients, sites = net.among(users, starts.size)[page], net.favouring(net.outside(20_000), times.size)
    look_up(net, times, clients, net.anywhere(1))
    over_quic = net.chances(net.pick(0, net.between(0.05, 0.5)), times.size)
    links = net.links(times[over_quic] + 0.02, clients[over_quic], sites[over_quic], 443)
    answer(net, send(net, links, Spread(33, 1350), Spread(4, 20), Spread(1e-3, 0.3)), Spread(300, 1400), count=2)
    times, site = net.bursts(times[~over_quic] + 0.02, Spread(0.9, 1.3) if net.chance(0.2) else Spread(1, 5), 0.3)
    ports = np.where(net.chances(net.pick(0.03, 0.2, 0.8), over_quic.size), 80, 443)[~over_quic][site]
    links = net.links(times, clients[~over_quic][site], sites[~over_quic][site], ports)
    blocked = net.chances(net.between(0.002, 0.08), links.size)
    fail_to_connect(net, links[blocked], net.pick(CLOSED, FILTERED, FILTERED))
    links = links[~blocked]
    talk = requests(net, Spread(0.2, 5), Spread(0.003, 10), net.between(10_000, 150_000))
    paused = repeat(net.chances(0.01, links.size), stall(Spread(0.05, 20)), reply(Spread(5000, 100_000)))
    used = repeat(~net.chances(net.between(0.05, 0.35), links.size), *talk, paused)
    script: Script = [repeat(links["port"][:, 1] == 443, *tls(net)), used]
    endings = net.among(USUAL_ENDINGS, links.size)
    converse(net, links, script, endings, Spread(0.05, 300), net.pick(10, 45, 45, np.inf))


def _pages(net: Network, rate: float) -> np.ndarray:
    return net.arrivals(rate, _FLOWS_PER_PAGE, _PACKETS_PER_PAGE)


def desktop_browsing(net: Network) -> None:
    users = net.inside(net.pick(1, net.count(2, 40)))
    browse(net, _pages(net, users.size * net.between(0.01, 0.15)), users, net.between(15, 120))


def phone(net: Network) -> None:
    """Applications wake together, and a few push connections stay open."""
    device = net.inside(1)
    starts, _ = net.bursts(net.arrivals(net.between(0.005, 0.06), 50, 1300), Spread(1, 10), 5)
    browse(net, starts, device, 12)
    size, period = net.count(1, 6), net.between(30, 600)
    links = net.links(net.rng.random(size), device, net.outside(size), net.among([443, 5223, 5228, 5222], size))
    beats = repeat(net.seconds // period + 1, ask(Spread(24, 90), around(period)), reply(Spread(24, 90)))
    converse(net, links, [*tls(net), beats])


def nat_gateway(net: Network) -> None:
    browse(net, _pages(net, net.count(100, 900) * net.between(0.003, 0.03)), net.inside(1))


def windows_domain(net: Network) -> None:
    """A logon or policy refresh is a burst of short connections to many services of one controller."""
    stations, controller = net.inside(net.count(1, 200)), net.inside(1)
    starts = net.arrivals(stations.size / net.between(60, 900), 22, 350)
    station, width = net.among(stations, starts.size), net.between(0.3, 10)

    def links(port: int, most: float) -> np.ndarray:
        times, burst = net.bursts(starts, Spread(1, most), width)
        return net.links(times, station[burst], controller, port)

    exchange(net, links(53, 8), protocols.DNS_QUESTION, protocols.DNS_ANSWER)
    exchange(net, links(389, 3), Spread(150, 260), Spread(150, 200))
    exchange(net, links(123, 1), 68, 68)
    ping(net, links(0, 1), 32, 2, 0.01)
    converse(net, links(88, 14), chat(Spread(220, 2000), Spread(180, 1900)))
    converse(net, links(135, 3), chat(160, 108, 168, 172), linger=Spread(5, 30))
    for port in (389, 445, 49_152 + net.count(1, 600)):
        work = repeat(Spread(1, 30), ask(Spread(90, 500), Spread(1e-4, 0.2)), reply(Spread(70, 5000)))
        converse(net, links(port, 3), [*chat(250, 300, Spread(1800, 3300), 260), work], linger=Spread(1e-3, 15))


def mail_polling(net: Network) -> None:
    users, login = net.inside(net.count(1, 150)), protocols.mail(net)
    accounts = users.repeat(net.count(1, 3))
    times, account = net.rounds(accounts.size, net.between(45, 600), 40)
    links = net.links(times, accounts[account], net.anywhere(1), net.pick(*login.ports))
    check = repeat(Spread(2, 7), *chat(Spread(6, 70), Spread(9, 500)))
    fetch = repeat(net.chances(0.2, links.size), *chat(Spread(8, 60), Spread(2000, 80_000)))
    converse(net, links, [*logged_in(net, login), check, fetch, *chat(6, 30)])


def remote_sessions(net: Network) -> None:
    """People typing over SSH, Telnet or remote desktop, who sometimes mistype a password first."""
    starts = net.arrivals(net.between(0.003, 0.05), packets=600)
    login = net.pick(protocols.ssh, protocols.ssh, protocols.telnet, protocols.rdp)(net)
    users, servers = (net.among(net.anywhere(net.count(1, 10)), starts.size) for _ in range(2))
    mistake = repeat(net.chances(0.15, starts.size), *login.attempt(login.failure_delay))
    key = net.pick(1, 36, 52)
    output = repeat(Spread(0.2, 1.3), reply(Spread(60, 5000), Spread(1e-3, 0.3)))
    typing = repeat(Spread(10, 800), ask(key, Spread(0.05, 3)), reply(key), output)
    script = [*login.opening, mistake, *login.attempt(0.03), reply(Spread(300, 1500), 0.2), typing]
    converse(net, net.links(starts, users, servers, net.port(*login.ports)), script)


def peer_to_peer(net: Network) -> None:
    """Peers listen on arbitrary ports, and many have left."""
    us, our_port, burst = net.inside(1), net.odd_port(), net.pick(1, net.count(2, 80))
    starts = net.arrivals(net.between(0.5, 25) / burst, 1.5 * burst, 25 * burst)
    starts = np.sort(net.bursts(starts, burst, net.between(0.01, 2))[0])
    swarm, gone_share = net.outside(net.count(200, 20_000)), net.between(0.25, 0.95)
    ports = np.where(
        net.chances(net.between(0.1, 0.6), swarm.size), net.odd_port(), net.counts(1025, 65_535, swarm.size)
    )
    gone, peer = net.chances(gone_share, swarm.size), net.rng.integers(0, swarm.size, starts.size)
    sent = send(
        net,
        net.links(starts, us, swarm[peer], ports[peer], our_port),
        Spread(net.count(16, 90), 150),
        Spread(1, 3),
        3.0,
    )
    answer(net, sent.on(~gone[peer]), Spread(60, 450))
    reject(net, sent.on(gone[peer] & net.chances(0.15, peer.size)))
    dialled = net.chances(net.between(0.1, 0.8), starts.size)
    peer = net.rng.integers(0, swarm.size, dialled.sum())
    links = net.links(starts[dialled], us, swarm[peer], ports[peer])
    fail_to_connect(net, links[gone[peer]], net.among([CLOSED, FILTERED, FILTERED], gone[peer].sum()))
    callers = starts[net.chances(net.between(0.01, 0.3), starts.size)]
    links = np.concatenate([links[~gone[peer]], net.links(callers, net.among(swarm, callers.size), us, our_port)])
    pieces = repeat(Spread(0.05, 12), ask(17, Spread(0.01, 5)), reply(16_397))
    converse(net, links, [*chat(Spread(68, 500), Spread(68, 700)), pieces], linger=Spread(0.01, 120))


KINDS = (desktop_browsing, phone, nat_gateway, windows_domain, mail_polling, remote_sessions, peer_to_peer)
