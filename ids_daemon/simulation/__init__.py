"""Seeded, labelled, synthetic traffic to train and test on. Its sources are forged, so it only goes to files."""

from ids_daemon.simulation.attacks import ATTACKS, attack
from ids_daemon.simulation.everyday import ORDINARY, ordinary
from ids_daemon.simulation.mixtures import (
    PublicServerDay,
    attack_beside_flood,
    attack_in_traffic,
    demo,
    public_server_day,
)
from ids_daemon.simulation.packets import halves
from ids_daemon.simulation.pcap import EPOCH, write_pcap
from ids_daemon.simulation.scenario import (
    Attack,
    Scenario,
    merge,
    mid_connection,
    one_direction,
    poorly_mirrored,
    shifted,
)

__all__ = [
    "ATTACKS",
    "EPOCH",
    "ORDINARY",
    "Attack",
    "PublicServerDay",
    "Scenario",
    "attack",
    "attack_beside_flood",
    "attack_in_traffic",
    "demo",
    "halves",
    "merge",
    "mid_connection",
    "one_direction",
    "ordinary",
    "poorly_mirrored",
    "public_server_day",
    "shifted",
    "write_pcap",
]
