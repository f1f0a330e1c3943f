"""Every kind of ordinary traffic, chosen for how much it resembles an attack."""

from collections.abc import Callable
from functools import partial
from math import inf

from ids_daemon.simulation.everyday import devices, oddities, operations, people, servers, streams
from ids_daemon.simulation.network import Budget, Network
from ids_daemon.simulation.scenario import Scenario, mid_connection, one_direction

Kind = Callable[[Network], Scenario]


def _whole(net: Network, play: Callable[[Network], None]) -> Scenario:
    play(net)
    return Scenario(play.__name__, net.capture())


def _started_late(net: Network) -> Scenario:
    missed = min(net.between(5, 600), net.seconds)
    net.seconds += missed
    pools = (servers.websocket_pool, servers.database_pool, servers.idle_keep_alive_pool, devices.industrial_polling)
    scenario = _whole(net, net.pick(*pools, servers.busy_web_server, people.nat_gateway, streams.video_calls))
    return mid_connection(scenario, min(missed, scenario.seconds / 2))


def _asymmetric(net: Network, from_clients: bool) -> Scenario:
    busy = (servers.busy_web_server, servers.reverse_proxy, people.nat_gateway, people.desktop_browsing)
    return one_direction(_whole(net, net.pick(*busy, servers.websocket_pool, operations.backups)), from_clients)


ORDINARY: dict[str, Kind] = {
    **{
        play.__name__.replace("_", "-"): partial(_whole, play=play)
        for module in (servers, people, operations, streams, devices, oddities)
        for play in module.KINDS
    },
    "mid-connection": _started_late,
    "requests-only": partial(_asymmetric, from_clients=True),
    "replies-only": partial(_asymmetric, from_clients=False),
}


def ordinary(
    kind: str, seed: int, seconds: float, max_flows: float = inf, max_packets: float = inf, keep_duration: bool = False
) -> Scenario:
    """Traffic without an attack.

    The caps cut it short. With `keep_duration` they lower its rate instead, and are met only roughly.
    """
    net = Network(kind, seed, seconds, Budget(max_flows, max_packets, keep_duration))
    return Scenario(kind, ORDINARY[kind](net).packets)
