"""Every kind of attack, with the class that it belongs to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ids_daemon.simulation.attacks import floods, guessing, scans, slow
from ids_daemon.simulation.network import Budget, Network
from ids_daemon.simulation.packets import halves
from ids_daemon.simulation.scenario import Attack, Scenario, one_direction


class AttackKind(NamedTuple):
    label: str
    play: Callable[[Network], None]


ATTACKS = {
    kind: AttackKind(label, play)
    for label, module in {"scan": scans, "flood": floods, "slow-dos": slow, "brute-force": guessing}.items()
    for kind, play in module.KINDS.items()
}
_SHARE_WITHOUT_REPLIES = {"scan": 0.12, "flood": 0.2, "slow-dos": 0.06, "brute-force": 0.04}
_BUDGET = Budget(packets=60_000)


def attack(kind: str, seed: int) -> Scenario:
    """One attack with nothing else in the capture."""
    net = Network(kind, seed, budget=_BUDGET)
    ATTACKS[kind].play(net)
    scenario = labelled(kind, net)
    return one_direction(scenario) if net.chance(_SHARE_WITHOUT_REPLIES[ATTACKS[kind].label]) else scenario


def labelled(kind: str, net: Network) -> Scenario:
    """The capture of a network in which every client is an attacker."""
    packets = net.capture()
    hostile = packets["from_client"]
    attackers, victims = (halves(np.unique(packets[end][hostile])) for end in ("src", "dst"))
    start, end = packets["time"][hostile][[0, -1]]
    return Scenario(kind, packets, [Attack(ATTACKS[kind].label, kind, attackers, victims, float(start), float(end))])
