"""Floods of packets, of connections and of requests, direct and reflected."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ids_daemon.simulation.connectionless import (
    CLOSED,
    FILTERED,
    OPEN,
    Sent,
    exchange,
    fail_to_connect,
    ping,
    probe,
    rate_limited,
    reject,
    respond,
    send,
)
from ids_daemon.simulation.network import CLIENT, SERVER, Hosts, Network
from ids_daemon.simulation.packets import ACK, ECHO_REPLY, FIN, ICMP, PSH, RST, SYN, TCP, UDP, UNREACHABLE, URG
from ids_daemon.simulation.protocols import DNS_ANSWER, web_service
from ids_daemon.simulation.rng import Amount, Spread, around
from ids_daemon.simulation.tcp import SERVER_RESETS, STAYS_OPEN, USUAL_ENDINGS, ask, converse, repeat, reply

# The service's port, and the sizes of its amplified answers.
_AMPLIFIERS = {
    53: Spread(500, 4096),
    123: Spread(440, 468),
    1900: Spread(230, 420),
    161: Spread(100, 6000),
    11211: Spread(1400, 1400),
    389: Spread(1300, 3200),
    19: Spread(200, 5000),
    137: Spread(150, 400),
}


def _times(net: Network, slowest: float, fastest: float = 100_000, most: int = 20_000) -> np.ndarray:
    rate = net.between(slowest, fastest)
    seconds = max(net.between(0.02, 120), net.between(200, 2500) / rate)
    return net.paced(int(min(rate * seconds, most * net.between(0.3, 1))), rate)


def _sources(net: Network, times: np.ndarray, forged: bool) -> np.ndarray:
    if forged:
        return net.outside(times.size)
    # Each source sends at least five a second. Any slower, and a bot would look like an ordinary client.
    most = 1 + times.size / (times.max() + 1e-3) / 5
    return net.among(net.anywhere(int(min(net.pick(1, 1, 1, net.count(2, 12), net.count(10, 1000)), most))), times.size)


def _aim(net: Network, times: np.ndarray, ports: Hosts, forged: bool = False) -> np.ndarray:
    """A link to one victim for each time."""
    return net.links(times, _sources(net, times, forged), net.anywhere(1), ports)


def _crafted(net: Network, times: np.ndarray, ports: Hosts) -> np.ndarray:
    """One link for each packet, from a fixed, rising or random source port."""
    links, first = _aim(net, times, ports, net.chance(0.35)), net.odd_port()
    rising, scattered = (first + np.arange(times.size)) % 65_536, net.rng.integers(1024, 65_536, times.size)
    links["port"][:, CLIENT] = net.pick(np.full(times.size, first), rising, rising, scattered, scattered)
    return links


def _in_few_flows(net: Network, times: np.ndarray, port: int, most: int = 30) -> tuple[np.ndarray, int, Spread]:
    """Links that each carry a share of the packets, with the count and the gap on each."""
    flows = net.pick(1, 1, min(net.count(2, most), times.size // 60))
    gap = times[-1] / times.size * flows
    return _aim(net, net.rng.random(flows) * gap, port), times.size // flows, around(gap, net.between(0.02, 3))


def _payload(net: Network) -> Amount:
    fixed = net.pick(0, net.count(1, 100), net.count(100, 1472), net.pick(512, 1024, 1400))
    return net.pick(fixed, fixed, fixed, Spread(net.count(1, 800), 1400))


def _target_ports(net: Network, times: np.ndarray, scattered_share: float = 0.15, above_rate: float = 3000) -> Hosts:
    """Random ports only at high rates: slower than that, it would be a scan."""
    if times.size > above_rate * times[-1] and net.chance(scattered_share):
        return net.rng.integers(1, 65_536, times.size)
    return net.port(80, 80, 443, 22, 53, 21, 445, 502, 0)


def _syn(net: Network) -> None:
    times = _times(net, 15)
    links = _crafted(net, times, _target_ports(net, times))
    one_port = np.ptp(links["port"][:, SERVER]) == 0
    states = np.full(times.size, OPEN if one_port and net.chance(0.5) else net.pick(CLOSED, FILTERED))
    if net.chance(0.3):  # The backlog fills.
        states[(np.arange(times.size) > net.count(64, 1024)) & net.chances(0.9, times.size)] = FILTERED
    real_source = np.unique(links["host"][:, CLIENT]).size < 13
    size = net.pick(0, 0, 0, net.count(20, 1400))
    probe(net, links, states, resets=real_source and net.chance(0.7), size=size)


def _segments(net: Network, flags: int) -> None:
    times = _times(net, 100)
    links = _crafted(net, times, _target_ports(net, times))
    if flags == RST | ACK:  # From one host, these would be a scanned victim's replies.
        links["host"][:, CLIENT] = net.outside(links.size)
    probe(net, links, net.pick(CLOSED, FILTERED), flags, size=net.pick(0, 0, _payload(net)))


def _odd_flags(net: Network) -> None:
    _segments(net, net.pick(FIN, FIN | ACK, FIN | PSH | URG, 0, SYN | FIN, 63))


def _tcp_in_one_flow(net: Network) -> None:
    links, count, gap = _in_few_flows(net, _times(net, 20), net.port(80, 443, 22), 4)
    sent = send(net, links, net.pick(0, 0, 120), count, gap, TCP, flags=net.pick(SYN, SYN, SYN, RST, FIN), ack=0)
    if sent.packets["flags"][0] == SYN and net.chance(0.6):
        respond(net, sent, net.pick(SYN | ACK, RST | ACK))


def _maybe_rejected(net: Network, sent: Sent) -> None:
    if net.chance(0.45):
        reject(net, rate_limited(sent, net.pick(1, 1, 200, 1000, 1e6)))


def _udp_in_many_flows(net: Network) -> None:
    times = _times(net, 25)
    links = _crafted(net, times, _target_ports(net, times, 0.4, 200))
    scattered = np.ptp(links["port"][:, SERVER]) > 0
    _maybe_rejected(net, send(net, links, net.count(200, 1472) if scattered and net.chance(0.7) else _payload(net)))


def _udp_in_one_flow(net: Network) -> None:
    port, size = net.port(80, 80, 53, 443, 123, 22, 21), _payload(net)
    # Voice and video are steady one-way streams too. Only packets of one size to a well-known port differ from them
    # enough to count as a flood at a low rate.
    unlike_media = port < 1024 and not isinstance(size, Spread)
    links, count, gap = _in_few_flows(net, _times(net, 40 if unlike_media else 300), port)
    _maybe_rejected(net, send(net, links, size, count, gap))


def _fragments(net: Network, protocol: int) -> None:
    size = net.count(1500, 65_000)
    times = _times(net, max(5, 200 * 1480 / size), 30e6 / size, max(400, 20_000 * 1480 // size))
    links, count, gap = _in_few_flows(net, times, net.port(80, 53), 4)
    if protocol == ICMP:
        ping(net, links, size, count, gap, net.chance(0.5))
    elif net.chance(0.5):
        _maybe_rejected(net, send(net, links, size, count, gap))
    else:
        send(net, _crafted(net, times, net.odd_port()), size)


def _pings(net: Network) -> None:
    times, size = _times(net, 20), net.pick(0, 56, 56, net.count(8, 1472))
    if net.chance(0.35):
        ping(net, _aim(net, times, 0, net.chance(0.8)), size, answered=net.chance(0.5))
    else:
        links, count, gap = _in_few_flows(net, times, 0)
        ping(net, links, size, count, gap, net.chance(0.6))


def _smurf(net: Network) -> None:
    times, amplifiers = _times(net, 150), net.anywhere(net.count(3, 250))
    links = net.links(times[: amplifiers.size], amplifiers[: times.size], net.anywhere(1), 0, net.odd_port())
    gap = around(times[-1] / times.size * links.size)
    send(net, links, net.pick(0, 56, 1000), times.size // links.size, gap, ICMP, icmp_type=ECHO_REPLY)


def _unreachables(net: Network) -> None:
    links = _aim(net, _times(net, 150), net.odd_port(), net.chance(0.4))
    quote = {"quoted_protocol": net.pick(TCP, UDP), "quoted_dst": net.pick(links["host"][:, CLIENT], net.outside(1))}
    send(net, links, 0, 1, 1.0, ICMP, 1, icmp_type=UNREACHABLE, icmp_code=net.pick(1, 3, 3), **quote)


def _dns_queries(net: Network) -> None:
    links, question = _crafted(net, _times(net, 200), 53), around(net.between(28, 70), net.pick(0, 0.15))
    served = net.chances(net.pick(0, 1, net.between(0.05, 1)), links.size)
    exchange(net, links, question, around(net.between(*DNS_ANSWER), 0.05), answered=served)


def _reflection(net: Network) -> None:
    times = _times(net, 40, most=12_000)
    port, size = net.pick(*_AMPLIFIERS.items(), *[(net.odd_port(), around(net.between(60, 2000)))] * 3)
    reflectors = net.anywhere(net.count(1, 20)) if net.chance(0.3) else net.outside(net.count(20, 8000))
    burst = net.pick(1, 1, min(net.count(2, 100), 1 + times.size // 40))
    starts = times[::burst]
    victim_ports = net.pick(net.port(80, 443), net.rng.integers(1024, 65_536, starts.size))
    links = net.links(starts, net.among(reflectors, starts.size), net.anywhere(1), victim_ports, port)
    sizes = net.pick(size, net.between(*size), net.each(size, starts.size))
    _maybe_rejected(net, send(net, links, sizes, burst, Spread(1e-5, 5e-4)))


def _syn_ack_reflection(net: Network) -> None:
    times = _times(net, 150, most=10_000)
    reflectors = net.among(net.outside(net.count(5, 5000)), times.size)
    ports = net.pick(net.port(80, 443), net.rng.integers(1024, 65_536, times.size))
    links = net.links(times, reflectors, net.anywhere(1), ports, net.pick(80, 443, 22, 179))
    probe(net, links, net.pick(CLOSED, FILTERED), SYN | ACK, net.pick(1, 1, 3))


def _overload(net: Network, links: np.ndarray) -> tuple[np.ndarray, Spread]:
    """The links that the server accepts, and how long it takes over a request."""
    if net.chance(0.6):
        return links, around(net.between(2e-4, 0.03), 1)
    dropped = net.chances(net.between(0.05, 0.8), links.size) & (np.arange(links.size) > net.count(20, 300))
    fail_to_connect(net, links[dropped], net.pick(FILTERED, FILTERED, CLOSED))
    return links[~dropped], net.pick(*[Spread(0.01, net.between(0.2, 15))] * 2, Spread(net.between(0.3, 4), 30))


def _connections(net: Network) -> None:
    links, _ = _overload(net, _aim(net, _times(net, 40, 10_000, 4000), net.port(80, 443, 22, 21, 25, 502, 1883)))
    junk = [ask(net.count(1, 1400))]
    script = net.pick([], [], junk, [reply(net.count(20, 60), Spread(1e-3, 0.02))])
    converse(net, links, script, linger=around(net.between(1e-4, 0.5), 1))


def _junk_stream(net: Network) -> None:
    """LOIC's TCP mode: one short message over and over."""
    links, count, gap = _in_few_flows(net, _times(net, 500, 30_000, 12_000), net.port(80, 443), 50)
    converse(net, links, [repeat(count, ask(net.count(10, 200), gap))], net.pick(SERVER_RESETS, STAYS_OPEN))


def _http(net: Network, keep_alive: bool) -> None:
    port, opening = web_service(net, 0.2)
    page = net.pick(net.count(150, 1500), net.count(500, 25_000))
    each = net.count(3, 300) if keep_alive else 1
    most = max(60, 30_000 // (8 + each * (3 + page // 1000)))
    links, work = _overload(net, _aim(net, _times(net, max(3, 40 / each), 8000 / each, most), port))
    question = around(net.between(18, 700), net.pick(0, 0, 0.03, 0.3))  # HULK and GoldenEye vary their headers.
    waits = net.chance(0.85)
    script = [*opening, repeat(each, ask(question), *[reply(page, work)] * waits)]
    endings = net.pick(net.pick(*USUAL_ENDINGS), net.among(net.among(USUAL_ENDINGS, 2), links.size))
    converse(net, links, script, endings, around(net.pick(5e-4, 5e-4, net.between(0.01, 5)), 1))


KINDS: dict[str, Callable[[Network], None]] = {
    "syn-flood": _syn,
    "ack-flood": lambda net: _segments(net, net.pick(ACK, ACK, PSH | ACK)),
    "rst-flood": lambda net: _segments(net, net.pick(RST, RST | ACK)),
    "odd-flags-flood": _odd_flags,
    "one-flow-tcp-flood": _tcp_in_one_flow,
    "udp-flood": _udp_in_many_flows,
    "one-flow-udp-flood": _udp_in_one_flow,
    "fragmented-udp-flood": partial(_fragments, protocol=UDP),
    "ping-flood": _pings,
    "fragmented-ping-flood": partial(_fragments, protocol=ICMP),
    "smurf": _smurf,
    "unreachable-flood": _unreachables,
    "dns-flood": _dns_queries,
    "reflection": _reflection,
    "syn-ack-reflection": _syn_ack_reflection,
    "connection-flood": _connections,
    "junk-stream-flood": _junk_stream,
    "http-flood": partial(_http, keep_alive=False),
    "keep-alive-http-flood": partial(_http, keep_alive=True),
}
