"""Attacks that hold many connections open with almost no data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ids_daemon.simulation.connectionless import FILTERED, fail_to_connect
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.protocols import web_service
from ids_daemon.simulation.rng import Spread, around
from ids_daemon.simulation.tcp import (
    CLIENT_CLOSES,
    CLIENT_RESETS,
    SERVER_CLOSES,
    SERVER_RESETS,
    Script,
    ask,
    converse,
    repeat,
    reply,
    stall,
)

Holding = Callable[[Network, np.ndarray], tuple[Script, np.ndarray]]
"""Takes how long each connection is held. Returns its script, and how long it is silent after the script."""


def _hold(net: Network, holding: Holding) -> None:
    size, (port, opening) = net.count(40, 2000), web_service(net, 0.2)
    starts = net.paced(size, max(net.between(5, 3000), size / 60))
    seconds = starts[-1] + net.between(15, max(40, min(400, 100_000 / size)))
    server_timeout = net.between(10, 90) if net.chance(0.45) else np.inf
    if server_timeout < seconds:  # The server times connections out, and the tool replaces them.
        starts = (starts + np.arange(0, seconds, server_timeout + net.between(0.1, 15))[:, None]).ravel()
        starts = starts[starts < seconds]
    attackers = net.anywhere(net.pick(1, 1, 1, 1, net.count(2, 1 + size // 20)))
    links = net.links(starts, net.among(attackers, starts.size), net.anywhere(1), port)
    unserved = np.arange(starts.size) % size >= net.pick(size, size, max(40, size * net.between(0.2, 1)))
    fail_to_connect(net, links[unserved], FILTERED, net.count(3, 7))
    links = links[~unserved]
    timed_out = links["start"] + server_timeout < seconds
    script, silence = holding(net, np.minimum(server_timeout, seconds - links["start"]))
    timeout_reply = repeat(timed_out & net.chance(0.6), reply(net.count(150, 600), silence))
    endings = np.where(
        timed_out, net.pick(SERVER_CLOSES, SERVER_CLOSES, SERVER_RESETS), net.pick(CLIENT_CLOSES, CLIENT_RESETS)
    )
    converse(net, links, [*opening, *script, timeout_reply], endings, np.where(timeout_reply.times, 1e-4, silence))
    if holding is not _nothing and net.chance(0.5):  # Many captures stop before the tool does.
        net.seconds = seconds - 1


def _trickle(net: Network, held: np.ndarray, head: Script, size: Spread, gap: float) -> tuple[Script, np.ndarray]:
    gap = min(gap, held.max() / 1.3)
    return [*head, repeat(held // gap, ask(size, around(gap, net.pick(0.002, 0.002, 0.3))))], held % gap


def _headers(net: Network, held: np.ndarray) -> tuple[Script, np.ndarray]:
    line_by_line = [ask(Spread(18, 22)), *[ask(net.count(20, 170)) for _ in range(net.count(1, 3))]]
    head = net.pick(line_by_line, [ask(around(net.between(120, 450), 0.02))])
    size = net.pick(Spread(8, 8), Spread(9, 12), Spread(6, net.count(10, 70)))
    return _trickle(net, held, head, size, net.pick(10, 15, net.between(2, 100)))


def _body(net: Network, held: np.ndarray) -> tuple[Script, np.ndarray]:
    size = net.pick(Spread(1, 1), Spread(2, net.count(4, 70)))
    return _trickle(net, held, [ask(around(net.between(150, 600), 0.02))], size, net.pick(10, net.between(0.5, 30)))


def _read(net: Network, held: np.ndarray) -> tuple[Script, np.ndarray]:
    gap = net.between(4, 120)
    start = [ask(net.count(60, 900)), reply(net.count(200, 6000))]
    small_reads = repeat(held // gap, stall(gap), reply(net.count(16, 1400)))
    return [*start, small_reads, stall(held % gap)], np.zeros(held.size)


def _nothing(net: Network, held: np.ndarray) -> tuple[Script, np.ndarray]:
    return net.pick([], [], [ask(net.count(1, 30))], [reply(net.count(20, 60), 0.005)]), held


KINDS: dict[str, Callable[[Network], None]] = {
    "slowloris": partial(_hold, holding=_headers),
    "slow-post": partial(_hold, holding=_body),
    "slow-read": partial(_hold, holding=_read),
    "idle-connections": partial(_hold, holding=_nothing),
}
