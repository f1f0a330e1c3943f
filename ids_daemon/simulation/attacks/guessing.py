"""Password guessing against one service."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ids_daemon.simulation import protocols
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.protocols import Login
from ids_daemon.simulation.rng import Amount, Rng, around
from ids_daemon.simulation.tcp import Script, ask, converse, repeat, reply


def failed_logins(rng: Rng, login: Login, attempts: Amount) -> Script:
    delayed = login.failure_delay and rng.chance(0.75)
    delay = around(login.failure_delay, rng.pick(0.01, 0.25)) if delayed else around(rng.between(3e-4, 0.2), 0.3)
    farewell = rng.pick([], [], [ask(rng.count(6, 70))], [reply(rng.count(14, 90))])
    return [*login.opening, repeat(attempts, *login.attempt(delay)), *farewell]


def _guess(net: Network, service: Callable[[Rng], Login]) -> None:
    login, workers = service(net), net.pick(1, 1, 4, 16, net.count(2, 64))
    most = net.pick(1, net.count(1, login.most_attempts), min(login.most_attempts, net.count(3, 6)))
    size = max(net.count(10, 2500 / most**0.7), workers)
    pause = net.between(2, 25) * workers if workers < 3 and net.chance(0.4) else net.between(2e-3, 1)
    pause = max(pause, workers / 80)  # Faster guessing could as well be labelled a flood.
    pauses = net.each(around(pause, net.pick(0.02, 0.5)), size)
    pauses[:workers] = np.sort(net.rng.random(workers)) * net.between(2e-3, 1)
    attackers = net.among(net.anywhere(net.pick(*[1] * 9, min(workers, 4))), size)
    links = net.links(pauses, attackers, net.anywhere(1), net.port(*login.ports))
    attempts = np.where(net.chances(net.pick(0, 0.2), size), net.counts(1, most, size), most)
    converse(net, links, failed_logins(net, login, attempts), workers=workers)
    net.seconds = 3600


KINDS: dict[str, Callable[[Network], None]] = {
    f"{name}-guessing": partial(_guess, service=service)
    for name, service in {
        "ssh": protocols.ssh,
        "ftp": protocols.ftp,
        "telnet": protocols.telnet,
        "mail": protocols.mail,
        "database": protocols.database,
        "rdp": protocols.rdp,
        "smb": protocols.smb,
        "vnc": protocols.vnc,
        "http": protocols.http_login,
    }.items()
}
