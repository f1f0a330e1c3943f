"""Port scans of one host, sweeps of one port, and blocks of both."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ids_daemon.simulation.connectionless import (
    CLOSED,
    FILTERED,
    OPEN,
    answer,
    fail_to_connect,
    ping,
    probe,
    rate_limited,
    reject,
    send,
)
from ids_daemon.simulation.network import SERVER, Network
from ids_daemon.simulation.packets import (
    ACK,
    ECHO,
    FIN,
    NO_HOST,
    PROHIBITED,
    PSH,
    SYN,
    TIMESTAMP,
    URG,
    neighbours,
    runs,
)
from ids_daemon.simulation.protocols import telnet
from ids_daemon.simulation.rng import Spread
from ids_daemon.simulation.tcp import CLIENT_CLOSES, CLIENT_RESETS, Script, ask, converse, repeat, reply

POPULAR_PORTS = (22, 23, 80, 443, 445, 3389, 21, 25, 53, 139, 502, 1433, 3306, 5555, 5900, 8080, 123, 161, 1900, 5060)
_STEALTH_FLAGS = {"fin": FIN, "null": 0, "xmas": FIN | PSH | URG, "ack": ACK, "maimon": FIN | ACK}


class Targets(NamedTuple):
    """One link for each probe, and the state of the port that it goes to."""

    links: np.ndarray
    states: np.ndarray


Choice = Callable[[Network], Targets]


def _probe_count(net: Network) -> int:
    return net.pick(net.count(16, 120), net.count(100, 3000), net.count(100, 3000), 1000, net.count(1000, 30_000))


def ports_to_scan(net: Network, size: int) -> np.ndarray:
    in_sequence = np.arange(size) + net.pick(1, 1, net.count(1, 65_535 - size))
    likely_first = np.argsort(net.rng.exponential(size=65_535) * np.arange(1, 65_536) ** net.pick(0, 1, 1.5))[:size] + 1
    return net.pick(in_sequence, net.rng.permutation(in_sequence), net.rng.permutation(likely_first), likely_first)


def _hosts_to_sweep(net: Network, size: int, scattered: bool) -> np.ndarray:
    if scattered:
        return net.outside(size)
    subnet = net.pick(net.subnet, int(net.outside(1)[0]) & ~0xFFFF)
    return neighbours(subnet, net.pick(np.arange(size), net.rng.permutation(size)))


def _aim(net: Network, hosts: np.ndarray, ports: np.ndarray, states: np.ndarray) -> Targets:
    rate = net.pick(net.between(1 / 15, 5), net.between(5, 500), net.between(5, 5000), net.between(500, 50_000))
    scanner = net.anywhere(1)[0]
    kept = np.flatnonzero(hosts != scanner)[: max(20, int(rate * 3600))]
    return Targets(net.links(net.paced(kept.size, rate), scanner, hosts[kept], ports[kept]), states[kept])


def _states(net: Network, size: int, open_share: float, filtered_share: float) -> np.ndarray:
    return np.where(net.chances(open_share, size), OPEN, np.where(net.chances(filtered_share, size), FILTERED, CLOSED))


def _port_states(net: Network, size: int) -> np.ndarray:
    open_share = min(0.3, net.between(0.5, 30) / size)
    return _states(net, size, open_share, net.pick(0, 0, 1, 1, net.between(0.01, 1)))


def _one_host(net: Network) -> Targets:
    size = _probe_count(net)
    return _aim(net, net.anywhere(1).repeat(size), ports_to_scan(net, size), _port_states(net, size))


def _one_port(net: Network, scattered: bool = False) -> Targets:
    size = net.pick(_probe_count(net), _probe_count(net), net.count(16, 60), 254)
    alive = net.pick(0, net.between(0.005, 0.3), net.between(0.02, 0.6), net.between(0.6, 1))
    states = _states(net, size, alive * net.between(0.03, 0.9), 1 - alive)
    hosts = _hosts_to_sweep(net, size, scattered or net.chance(0.25))
    return _aim(net, hosts, np.full(size, net.port(*POPULAR_PORTS)), states)


def _block(net: Network) -> Targets:
    host_count = net.count(2, 254)
    port_count = max(2, -(-_probe_count(net) // host_count))
    host, port = runs(np.full(host_count, port_count))
    states = np.where(net.chances(net.between(0.05, 1), host_count)[host], _port_states(net, host.size), FILTERED)
    order = net.pick(np.arange(host.size), np.argsort(port, kind="stable"), net.rng.permutation(host.size))
    hosts, ports = _hosts_to_sweep(net, host_count, net.chance(0.1)), ports_to_scan(net, port_count)
    return _aim(net, hosts[host][order], ports[port][order], states[order])


def _any_choice(net: Network) -> Targets:
    return net.pick(_one_host, _one_host, _one_host, _one_port, _block)(net)


def _from_raw_socket(net: Network, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Scanners that craft packets mostly keep one source port. nmap retries from the next one, as a new flow."""
    links, states = targets
    if net.chance(0.7):
        links["port"][:, 0] = net.pick(53, 20) if net.chance(0.05) else net.odd_port()
    if net.chance(0.4):
        retries = links[states == FILTERED]
        retries["start"] += net.between(0.1, 2)
        retries["port"][:, 0] += 1
        return np.concatenate([links, retries]), np.concatenate([states, np.full(retries.size, FILTERED)])
    return links, states


def _service_probe(net: Network, size: int) -> Script:
    greets = net.chances(0.4, size)
    question = ask(Spread(4, 300), net.pick(1e-3, 6.0))
    return [repeat(greets, reply(Spread(12, 120), 0.01)), repeat(~greets, question, reply(Spread(10, 3000), 0.005))]


def _identify_services(net: Network, targets: Targets) -> None:
    found = targets.links[targets.states == OPEN][:100].repeat(net.count(1, 8))
    found["start"] = targets.links["start"].max() + net.several(0.05, 30, found.size)
    found["port"][:, 0] = net.ephemeral_ports(found.size)
    converse(net, found, _service_probe(net, found.size))


def _crafted(net: Network, choose: Choice, flags: int) -> None:
    targets = choose(net)
    links, states = _from_raw_socket(net, targets)
    ignored = probe(net, links, states, flags, net.pick(1, 1, 1, 2, 3), net.between(0.1, 3), net.chance(0.85))
    if net.chance(0.12):
        reject(net, rate_limited(ignored, net.pick(1, 1000)), net.pick(PROHIBITED, NO_HOST))
    if flags == SYN and net.chance(0.25):
        _identify_services(net, targets)


def _connect(net: Network, choose: Choice) -> None:
    links, states = choose(net)
    found = links[states == OPEN]
    script = _service_probe(net, found.size) if net.chance(0.35) else []
    converse(net, found, script, net.pick(CLIENT_CLOSES, CLIENT_RESETS))
    fail_to_connect(net, links[states != OPEN], states[states != OPEN], net.pick(1, 1, 2, 3))


def _udp(net: Network, choose: Choice) -> None:
    links, states = _from_raw_socket(net, choose(net))
    for_known_ports = np.where(net.chances(0.08, links.size), net.counts(8, 200, links.size), 0)
    sizes = 0 if links["port"][0, 0] < 1024 else net.pick(0, for_known_ports, net.count(1, 150))
    sent = send(net, links, sizes, np.where(states == FILTERED, net.pick(1, 1, 2, 3), 1), net.between(0.1, 2))
    answer(net, sent.on(states == OPEN), Spread(20, 600))
    many_hosts = np.unique(links["host"][:, SERVER]).size > 10
    reject(net, rate_limited(sent.on(states == CLOSED), 1e6 if many_hosts else net.pick(1, 1, 200, 1e6)))


def _ping_sweep(net: Network) -> None:
    links, states = _one_port(net)
    if net.chance(0.4):
        links["port"][:, 0] = net.odd_port()
    query, size = (TIMESTAMP, 12) if net.chance(0.15) and not net.ipv6 else (ECHO, net.pick(0, 8, 32, 56, 56))
    sent = ping(net, links, size, net.pick(1, 1, 2, 3), net.between(0.2, 2), states != FILTERED, query)
    if net.chance(0.2):
        reject(net, rate_limited(sent.on(states == FILTERED), 10), NO_HOST, router=net.subnet + 254, after=3.0)


def _host_discovery(net: Network) -> None:
    """nmap's default: a ping, a SYN and an ACK to every host."""
    links, states = _one_port(net)
    ping(net, links, 0, net.pick(1, 2), answered=states != FILTERED)
    for port, flags in ((443, SYN), (80, ACK)):
        links["port"] = net.odd_port(), port
        links["start"] += net.between(1e-4, 1)
        probe(net, links, states, flags, net.pick(1, 2))


def _worm(net: Network) -> None:
    """Mirai and similar worms: endless SYNs to random addresses, and a login wherever one is answered."""
    links, states = _one_port(net, scattered=True)
    links["port"][:, SERVER] = net.among([net.pick(*POPULAR_PORTS) for _ in range(net.count(1, 3))], links.size)
    states[net.chances(0.9, links.size)] = FILTERED
    found, login = links[states == OPEN], telnet(net)
    links["port"][:, 0] = net.pick(links["port"][:, 0], np.full(links.size, net.odd_port()))
    probe(net, links, states)
    found["start"] += 0.5
    converse(net, found, login.opening + login.attempt(login.failure_delay))


_TECHNIQUES: dict[str, Callable[..., None]] = {"syn": partial(_crafted, flags=SYN), "connect": _connect, "udp": _udp}
KINDS: dict[str, Callable[[Network], None]] = {
    **{
        f"{technique}-{shape}": partial(scan, choose=choose)
        for technique, scan in _TECHNIQUES.items()
        for shape, choose in {"scan": _one_host, "sweep": _one_port, "block-scan": _block}.items()
    },
    **{f"{name}-scan": partial(_crafted, choose=_any_choice, flags=flags) for name, flags in _STEALTH_FLAGS.items()},
    "ping-sweep": _ping_sweep,
    "host-discovery": _host_discovery,
    "worm-scan": _worm,
}
