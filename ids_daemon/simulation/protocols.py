"""The shapes of application protocols, shared by attacks and ordinary traffic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ids_daemon.simulation.datagrams import exchange
from ids_daemon.simulation.dice import Amount, Dice, Spread, around
from ids_daemon.simulation.network import Hosts, Network
from ids_daemon.simulation.script import Script, ask, chat, repeat, reply

DNS_QUESTION, DNS_ANSWER = Spread(28, 75), Spread(60, 420)


def tls(dice: Dice) -> Script:
    hello = dice.pick(517, dice.count(180, 700), dice.count(1700, 2100))
    certificate = around(dice.between(1200, 6000), 0.002)
    return chat(hello, certificate, dice.pick(64, 80, 93, 126), dice.pick(51, 258, 274, 542))


def web_service(net: Network, encrypted_share: float = 0.5) -> tuple[int, Script]:
    """A port, and what opens every connection to it."""
    return (net.port(443, 443, 8443), tls(net)) if net.chance(encrypted_share) else (net.port(80, 80, 8080, 8000), [])


def requests(dice: Dice, more: Amount, pause: Amount, largest: float = 60_000) -> Script:
    """A request and so many `more`, for different things that take different times to serve."""
    question, work = around(dice.between(150, 900), dice.between(0.1, 1)), around(dice.between(5e-4, 0.1), 5)
    response = reply(Spread(dice.between(120, 600), largest), work)
    return [ask(question), response, repeat(more, ask(question, pause), response)]


def look_up(net: Network, starts: np.ndarray, clients: Hosts, resolver: Hosts) -> None:
    links = net.links(starts, clients, resolver, 53)
    exchange(net, links, DNS_QUESTION, DNS_ANSWER, net.pick(1, 1, 2), 1e-4, Spread(2e-4, 0.15))


class Login(NamedTuple):
    """A service up to the password, and one password with the server's verdict."""

    ports: tuple[int, ...]
    opening: Script
    attempt: Callable[[Amount], Script]
    most_attempts: int  # In one connection.
    failure_delay: float


def _attempt(password: Amount, verdict: Amount, *before: Amount) -> Callable[[Amount], Script]:
    return lambda delay: [*chat(*before), ask(password), reply(verdict, delay)]


def _greeting(dice: Dice, low: int, high: int) -> Script:
    return [reply(dice.count(low, high), around(dice.between(5e-4, 0.05), 0.5))]


def ssh(dice: Dice) -> Login:
    ours, theirs = chat(dice.count(18, 42)), _greeting(dice, 20, 42)
    algorithms = [ask(dice.count(500, 1600)), reply(dice.count(600, 1150))]
    keys = [ask(dice.pick(48, 80, 144, 272, 1208)), reply(dice.count(280, 1650), around(dice.between(2e-3, 0.04)))]
    block = dice.pick(44, 52, 64, 68)
    service = [ask(16), *chat(block, block), *chat(block + 24, block + 8) * dice.pick(0, 1)]
    password = dice.pick(84, 100, 148, Spread(84, 116))
    opening = [*dice.pick(ours + theirs, theirs + ours), *algorithms, *keys, *service]
    attempt = _attempt(password, block + 8, *[block, block] * dice.pick(0, 0, 1))
    return Login((22, 22, 2222), opening, attempt, 6, dice.between(1.8, 3.2))


def ftp(dice: Dice) -> Login:
    attempt = _attempt(Spread(10, 20), dice.count(21, 40), dice.count(10, 18), dice.count(30, 45))
    return Login((21,), _greeting(dice, 20, 300), attempt, dice.pick(3, 3, 20), dice.between(1, 4))


def telnet(dice: Dice) -> Login:
    negotiation = [*_greeting(dice, 9, 21), *chat(Spread(3, 30), Spread(3, 24), Spread(3, 30), dice.count(8, 90))]
    attempt = _attempt(Spread(3, 14), dice.count(20, 45), Spread(5, 9), Spread(5, 9), 2, 10)
    return Login((23, 2323), negotiation, attempt, 5, dice.between(1, 3.5))


def mail(dice: Dice) -> Login:
    hello = [*_greeting(dice, 20, 150), *chat(dice.count(6, 30), dice.count(60, 260))]
    attempt = _attempt(Spread(10, 40), dice.count(25, 70), *dice.pick([], [14, 5], [12, 18, Spread(10, 30), 18]))
    if dice.chance(0.4):
        return Login((465, 993, 995), tls(dice) + hello, attempt, 3, dice.between(1.5, 5))
    return Login((25, 587, 110, 143), hello, attempt, 10, dice.between(1.5, 5))


def database(dice: Dice) -> Login:
    verdict = around(dice.between(70, 130), 0.02)
    if dice.chance(0.5):
        return Login((3306,), _greeting(dice, 74, 110), _attempt(around(dice.between(60, 220), 0.03), verdict), 1, 0)
    opening = chat(8, 1, dice.count(40, 90), dice.pick(13, 24))
    return Login((5432, 1433), opening, _attempt(dice.count(41, 110), verdict), 1, 0)


def rdp(dice: Dice) -> Login:
    attempt = _attempt(around(dice.between(500, 900), 0.02), dice.count(40, 90), dice.count(85, 130), 300)
    return Login((3389,), chat(around(45), 19) + tls(dice), attempt, 1, 0)


def smb(dice: Dice) -> Login:
    attempt = _attempt(around(dice.between(300, 620), 0.02), dice.pick(39, 77), dice.count(140, 170), 330)
    return Login((445, 445, 139), chat(dice.count(60, 240), dice.count(130, 260)), attempt, dice.pick(1, 50), 0)


def vnc(dice: Dice) -> Login:
    return Login((5900, 5901), _greeting(dice, 12, 12) + chat(12, 2, 1, 16), _attempt(16, dice.count(4, 40)), 1, 1)


def http_login(dice: Dice) -> Login:
    form = [dice.count(90, 450), dice.count(900, 7000)] * dice.pick(0, 0, 1)
    attempt = _attempt(around(dice.between(150, 750), 0.015), dice.count(250, 7000), *form)
    ports, opening = dice.pick(((80, 8080), []), ((80, 8000), []), ((443,), tls(dice)))
    return Login(ports, opening, attempt, dice.pick(1, 1, 100), 0)


def logged_in(dice: Dice, login: Login) -> Script:
    return login.opening + login.attempt(around(dice.between(2e-3, 0.1), 0.5))


def ssh_command(dice: Dice, login: Login, output: Amount) -> Script:
    session = [ask(dice.count(112, 1200)), reply(dice.count(500, 900), around(dice.between(0.02, 0.6), 0.5))]
    command = [reply(44), ask(Spread(100, 900)), reply(dice.pick(72, 108)), reply(output, Spread(3e-3, 1.5))]
    return [*logged_in(dice, login), *session, *command, reply(dice.count(120, 180)), ask(36), ask(60)]
