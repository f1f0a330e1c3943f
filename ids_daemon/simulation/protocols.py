"""The shapes of application protocols, shared by attacks and ordinary traffic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ids_daemon.simulation.connectionless import exchange
from ids_daemon.simulation.network import Hosts, Network
from ids_daemon.simulation.rng import Amount, Rng, Spread, around
from ids_daemon.simulation.tcp import Script, ask, chat, repeat, reply

DNS_QUESTION, DNS_ANSWER = Spread(28, 75), Spread(60, 420)


def tls(rng: Rng) -> Script:
    hello = rng.pick(517, rng.count(180, 700), rng.count(1700, 2100))
    certificate = around(rng.between(1200, 6000), 0.002)
    return chat(hello, certificate, rng.pick(64, 80, 93, 126), rng.pick(51, 258, 274, 542))


def web_service(net: Network, encrypted_share: float = 0.5) -> tuple[int, Script]:
    """A port, and what opens every connection to it."""
    return (net.port(443, 443, 8443), tls(net)) if net.chance(encrypted_share) else (net.port(80, 80, 8080, 8000), [])


def requests(rng: Rng, more: Amount, pause: Amount, largest: float = 60_000) -> Script:
    """One request and `more` after it, each with its own size and time to serve."""
    question, work = around(rng.between(150, 900), rng.between(0.1, 1)), around(rng.between(5e-4, 0.1), 5)
    response = reply(Spread(rng.between(120, 600), largest), work)
    return [ask(question), response, repeat(more, ask(question, pause), response)]


def look_up(net: Network, starts: np.ndarray, clients: Hosts, resolver: Hosts) -> None:
    links = net.links(starts, clients, resolver, 53)
    exchange(net, links, DNS_QUESTION, DNS_ANSWER, net.pick(1, 1, 2), 1e-4, Spread(2e-4, 0.15))


class Login(NamedTuple):
    """A service's login: `opening` runs up to the password, and `attempt(delay)` is one password and its answer."""

    ports: tuple[int, ...]
    opening: Script
    attempt: Callable[[Amount], Script]
    most_attempts: int  # In one connection.
    failure_delay: float


def _attempt(password: Amount, response: Amount, *before: Amount) -> Callable[[Amount], Script]:
    return lambda delay: [*chat(*before), ask(password), reply(response, delay)]


def _greeting(rng: Rng, low: int, high: int) -> Script:
    return [reply(rng.count(low, high), around(rng.between(5e-4, 0.05), 0.5))]


def ssh(rng: Rng) -> Login:
    ours, theirs = chat(rng.count(18, 42)), _greeting(rng, 20, 42)
    algorithms = [ask(rng.count(500, 1600)), reply(rng.count(600, 1150))]
    keys = [ask(rng.pick(48, 80, 144, 272, 1208)), reply(rng.count(280, 1650), around(rng.between(2e-3, 0.04)))]
    block = rng.pick(44, 52, 64, 68)
    service = [ask(16), *chat(block, block), *chat(block + 24, block + 8) * rng.pick(0, 1)]
    password = rng.pick(84, 100, 148, Spread(84, 116))
    opening = [*rng.pick(ours + theirs, theirs + ours), *algorithms, *keys, *service]
    attempt = _attempt(password, block + 8, *[block, block] * rng.pick(0, 0, 1))
    return Login((22, 22, 2222), opening, attempt, 6, rng.between(1.8, 3.2))


def ftp(rng: Rng) -> Login:
    attempt = _attempt(Spread(10, 20), rng.count(21, 40), rng.count(10, 18), rng.count(30, 45))
    return Login((21,), _greeting(rng, 20, 300), attempt, rng.pick(3, 3, 20), rng.between(1, 4))


def telnet(rng: Rng) -> Login:
    negotiation = [*_greeting(rng, 9, 21), *chat(Spread(3, 30), Spread(3, 24), Spread(3, 30), rng.count(8, 90))]
    attempt = _attempt(Spread(3, 14), rng.count(20, 45), Spread(5, 9), Spread(5, 9), 2, 10)
    return Login((23, 2323), negotiation, attempt, 5, rng.between(1, 3.5))


def mail(rng: Rng) -> Login:
    hello = [*_greeting(rng, 20, 150), *chat(rng.count(6, 30), rng.count(60, 260))]
    attempt = _attempt(Spread(10, 40), rng.count(25, 70), *rng.pick([], [14, 5], [12, 18, Spread(10, 30), 18]))
    if rng.chance(0.4):
        return Login((465, 993, 995), tls(rng) + hello, attempt, 3, rng.between(1.5, 5))
    return Login((25, 587, 110, 143), hello, attempt, 10, rng.between(1.5, 5))


def database(rng: Rng) -> Login:
    response = around(rng.between(70, 130), 0.02)
    if rng.chance(0.5):
        return Login((3306,), _greeting(rng, 74, 110), _attempt(around(rng.between(60, 220), 0.03), response), 1, 0)
    opening = chat(8, 1, rng.count(40, 90), rng.pick(13, 24))
    return Login((5432, 1433), opening, _attempt(rng.count(41, 110), response), 1, 0)


def rdp(rng: Rng) -> Login:
    attempt = _attempt(around(rng.between(500, 900), 0.02), rng.count(40, 90), rng.count(85, 130), 300)
    return Login((3389,), chat(around(45), 19) + tls(rng), attempt, 1, 0)


def smb(rng: Rng) -> Login:
    attempt = _attempt(around(rng.between(300, 620), 0.02), rng.pick(39, 77), rng.count(140, 170), 330)
    return Login((445, 445, 139), chat(rng.count(60, 240), rng.count(130, 260)), attempt, rng.pick(1, 50), 0)


def vnc(rng: Rng) -> Login:
    return Login((5900, 5901), _greeting(rng, 12, 12) + chat(12, 2, 1, 16), _attempt(16, rng.count(4, 40)), 1, 1)


def http_login(rng: Rng) -> Login:
    form = [rng.count(90, 450), rng.count(900, 7000)] * rng.pick(0, 0, 1)
    attempt = _attempt(around(rng.between(150, 750), 0.015), rng.count(250, 7000), *form)
    ports, opening = rng.pick(((80, 8080), []), ((80, 8000), []), ((443,), tls(rng)))
    return Login(ports, opening, attempt, rng.pick(1, 1, 100), 0)


def logged_in(rng: Rng, login: Login) -> Script:
    return login.opening + login.attempt(around(rng.between(2e-3, 0.1), 0.5))


def ssh_command(rng: Rng, login: Login, output: Amount) -> Script:
    session = [ask(rng.count(112, 1200)), reply(rng.count(500, 900), around(rng.between(0.02, 0.6), 0.5))]
    command = [reply(44), ask(Spread(100, 900)), reply(rng.pick(72, 108)), reply(output, Spread(3e-3, 1.5))]
    return [*logged_in(rng, login), *session, *command, reply(rng.count(120, 180)), ask(36), ask(60)]
