"""Programs that run by the clock or in a loop: checks, polls, retries, scripts and transfers."""

import numpy as np

from ids_daemon.simulation import protocols
from ids_daemon.simulation.connectionless import (
    CLOSED,
    FILTERED,
    OPEN,
    exchange,
    fail_to_connect,
    ping,
    probe,
    reject,
    send,
)
from ids_daemon.simulation.network import CLIENT, SERVER, Network
from ids_daemon.simulation.packets import ICMP, TIME_EXCEEDED, runs
from ids_daemon.simulation.protocols import logged_in, look_up, requests, ssh_command, web_service
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import CLIENT_CLOSES, CLIENT_RESETS, ask, chat, converse, repeat, reply, stall


def _checks(net: Network) -> np.ndarray:
    """Record the failed checks of a few balancers on their backends, and return the links of the others."""
    balancers, backends = net.inside(net.count(1, 4)), net.inside(net.count(1, 14))
    times, pair = net.rounds(balancers.size * backends.size, net.between(1, 30), 10)
    backend = pair % backends.size
    links = net.links(times, balancers[pair // backends.size], backends[backend], net.port(80, 443, 8080, 3306, 22))
    down = (net.chances(0.08, backends.size) & (np.arange(backends.size) > 0))[backend]
    fail_to_connect(net, links[down], net.pick(CLOSED, FILTERED), 2)
    return links[~down]


def health_checks(net: Network) -> None:
    page = [ask(net.count(20, 180)), reply(around(net.between(40, 900), net.pick(0, 0.02)), Spread(2e-4, 0.01))]
    converse(net, _checks(net), net.pick([], [], protocols.tls(net)) + page)


def connect_checks(net: Network) -> None:
    converse(net, _checks(net), net.pick([], [], [reply(net.count(20, 80))]), net.pick(CLIENT_CLOSES, CLIENT_RESETS))


def half_open_checks(net: Network) -> None:
    probe(net, _checks(net), OPEN)


def monitoring_poller(net: Network) -> None:
    fleet, poller = net.inside(net.count(5, 400)), net.inside(1)
    times, member = net.rounds(fleet.size, net.between(10, 300), 40)
    up = ~net.chances(net.between(0.01, 0.1), fleet.size)[member]
    ping(net, net.links(times, poller, fleet[member], 0), 56, net.pick(1, 3, 5), net.pick(0.02, 1.0), up)
    if net.chance(0.75):
        walk = np.where(up, net.counts(1, 25, fleet.size)[member], 3)
        links = net.links(times + 0.05, poller, fleet[member], 161)
        exchange(net, links, Spread(40, 110), Spread(45, 1200), walk, np.where(up, 0.01, 1), answered=up)
    for port in net.among([22, 80, 443, 5666, 9100, 10_050], net.pick(0, 1, 3)):
        links = net.links(times + net.between(0.01, 3), poller, fleet[member], port)
        fail_to_connect(net, links[~up], FILTERED, 3)
        converse(net, links[up], net.pick([], [reply(40)], chat(net.count(15, 250), Spread(10, 9000))))


def dead_server_retries(net: Network) -> None:
    clients, period = net.inside(net.pick(1, net.count(2, 80))), net.between(0.5, 60)
    times, client = net.rounds(clients.size, max(period, clients.size / 12), 4)
    links = net.links(times, clients[client], net.anywhere(1), net.port(443, 80, 5432, 6379, 1883, 445, 514))
    if net.chance(0.8):
        fail_to_connect(net, links, net.pick(CLOSED, FILTERED))
    else:
        sent = send(net, links, net.count(30, 300), net.count(1, 3))
        reject(net, sent.where(np.full(sent.owners.size, net.chance(0.6))))


def backups(net: Network) -> None:
    size = net.between(2e6, 1e8)
    starts = net.arrivals(net.between(0.002, 0.05), packets=size / 900)
    size = min(size, net.budget.packets * 900)
    sources = net.among(net.inside(net.count(1, 30)), starts.size)
    links = net.links(starts, sources, net.anywhere(1), net.port(22, 873, 445, 443, 2049, 9103))
    chunks = net.count(1, 200)
    upload = [ask(around(size / chunks, 0.5)), reply(Spread(20, 200))]
    slow_disk = repeat(Spread(0.1, 1.5), stall(Spread(0.01, 3)))
    download = [ask(Spread(20, 200)), reply(around(size / chunks, 0.5)), slow_disk]
    converse(net, links, [*logged_in(net, protocols.ssh(net)), repeat(chunks, *net.pick(upload, download))])


def scripted_ssh(net: Network) -> None:
    """Configuration management: several commands on every host, each over a new connection."""
    fleet, tasks = net.inside(net.count(1, 60)), net.count(1, 15)
    starts = net.arrivals(net.between(0.002, 0.02), fleet.size * tasks, fleet.size * tasks * 50)
    run, step = runs(np.full(starts.size, fleet.size * tasks))
    times = starts[run] + (step // fleet.size + net.rng.random(run.size) * 0.5) * net.between(1, 20)
    links = net.links(times - times.min(), net.anywhere(1), fleet[step % fleet.size], net.port(22))
    upload = repeat(net.chances(0.4, links.size), ask(Spread(2000, 90_000)), reply(44))
    converse(net, links, [*ssh_command(net, protocols.ssh(net), Spread(40, 9000)), upload])


def git_fetches(net: Network) -> None:
    starts = net.arrivals(net.between(0.02, 2), packets=110)
    runners = net.among(net.inside(net.count(1, 20)), starts.size)
    pack = repeat(net.chances(0.3, starts.size), *chat(Spread(200, 2000), Spread(2000, 1e6)))
    script = [*ssh_command(net, protocols.ssh(net), Spread(300, 30_000)), pack]
    converse(net, net.links(starts, runners, net.anywhere(1), net.port(22)), script)


def passive_ftp(net: Network) -> None:
    """Every file gets a connection to a new port of the same server."""
    files, gap = net.count(3, 300), net.between(0.03, 3)
    starts = net.arrivals(net.between(0.002, 0.03), files, files * 70)
    client, server = net.anywhere(1), net.anywhere(1)
    commands = repeat(files, ask(6, around(gap, 0.05)), reply(50), *chat(Spread(12, 60), 70), reply(24))
    converse(net, net.links(starts, client, server, 21), [*logged_in(net, protocols.ftp(net)), commands])
    session, file = runs(np.full(starts.size, files))
    ports = net.pick(net.rng.integers(30_000, 60_000, file.size), 50_000 + np.arange(file.size) % 1000)
    links = net.links(starts[session] + 0.2 + (file + 1) * gap, client, server, ports)
    converse(net, links, [net.pick(ask, reply, reply)(Spread(100, 300_000), 0.002)])


def api_clients(net: Network) -> None:
    clients, (port, opening) = net.inside(net.count(1, 10)), web_service(net, 0.7)
    more = net.pick(0, 0, net.count(3, 100))
    starts = net.arrivals(net.between(0.1, 15) / (1 + more), packets=22 + 5 * more)
    services = net.favouring(net.anywhere(net.count(1, 8)), starts.size)
    script = opening + requests(net, more, Spread(0.01, 3), net.between(2000, 40_000))
    converse(net, net.links(starts, net.among(clients, starts.size), services, port), script)


def package_downloads(net: Network) -> None:
    files, (port, opening) = net.count(5, 300), web_service(net, 0.7)
    times, _ = net.bursts(
        net.arrivals(net.between(0.001, 0.01), files, files * 200), files, files * net.between(0.05, 1)
    )
    client, mirrors = net.inside(1), net.favouring(net.outside(net.count(1, 5)), times.size)
    look_up(net, times[:: net.pick(1, 20)], client, net.anywhere(1))
    converse(net, net.links(times, client, mirrors, port), opening + requests(net, Spread(0.3, 2), 0.01, 1e6))


def bulk_look_ups(net: Network) -> None:
    starts = net.arrivals(net.between(2, 120), packets=3)
    links = net.links(starts, net.inside(1), net.among(net.anywhere(net.count(1, 3)), starts.size), 53)
    delay, answered = Spread(1e-3, net.between(0.05, 10)), ~net.chances(net.between(0.001, 0.15), starts.size)
    exchange(net, links, protocols.DNS_QUESTION, protocols.DNS_ANSWER, after=delay, answered=answered)


def traceroute(net: Network) -> None:
    starts, hops = net.arrivals(net.between(0.002, 0.02), 45, 90), net.count(6, 20)
    trace, attempt = runs(np.full(starts.size, 3 * hops))
    times = starts[trace] + attempt * net.between(1e-3, 0.3)
    links = net.links(times, net.inside(1), net.outside(starts.size)[trace], 33_434 + attempt)
    if net.chance(0.6):
        sent = send(net, links, net.pick(12, 24, 32))
    else:
        links["port"][:, CLIENT] = trace
        sent = ping(net, links, 64, answered=attempt // 3 == hops - 1)
    hop, routers = attempt // 3, net.outside(hops)
    on_the_way = (hop < hops - 1) & net.chances(0.85, hops)[hop]
    for number, router in enumerate(routers):
        reject(net, sent.on(on_the_way & (hop == number)), 0, TIME_EXCEEDED, router)
    reject(net, sent.on((hop == hops - 1) & (sent.packets["protocol"] != ICMP)))


def ordinary_ping(net: Network) -> None:
    count, gap = net.count(3, 2000), net.pick(1.0, 1.0, 1.0, 0.2, 5.0)
    starts = net.arrivals(net.between(0.002, 0.05), packets=2 * count)
    users, targets = (net.among(net.anywhere(net.count(1, 6)), starts.size) for _ in range(2))
    links = net.links(starts, users, targets, 0)
    reachable = net.chances(0.85, 256)[links["host"][:, SERVER] & 0xFF]
    ping(net, links, net.pick(32, 56, 56, net.count(100, 4000)), count, around(gap, 0.002), reachable)


KINDS = (
    health_checks,
    connect_checks,
    half_open_checks,
    monitoring_poller,
    dead_server_retries,
    backups,
    scripted_ssh,
    git_fetches,
    passive_ftp,
    api_clients,
    package_downloads,
    bulk_look_ups,
    traceroute,
    ordinary_ping,
)
