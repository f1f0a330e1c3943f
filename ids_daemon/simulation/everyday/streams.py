"""Long UDP flows, some of them as fast as a flood."""

import numpy as np

from ids_daemon.simulation.connectionless import answer, exchange, send, stream_back
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.protocols import requests, tls
from ids_daemon.simulation.rng import Amount, Spread, around
from ids_daemon.simulation.tcp import converse


def _sessions(net: Network, packets_per_second: float, longest: float, flows: int = 1) -> tuple[np.ndarray, float]:
    """When sessions start, so that a few run at once, and how long each lasts."""
    length = min(net.between(longest / 10, longest), net.seconds, net.budget.packets / packets_per_second)
    return net.arrivals(net.between(0.5, 4) / length, flows, length * packets_per_second), length


def _both_ways(
    net: Network, links: np.ndarray, length: float, up: tuple[Amount, float], down: tuple[Amount, float]
) -> None:
    """Each direction is a payload size and packets a second."""
    for transmit, (size, rate) in ((send, up), (stream_back, down)):
        transmit(net, links, size, length * rate + 1, around(1 / rate, net.between(0.02, 2)))


def video_calls(net: Network) -> None:
    rate = net.between(80, 700)
    starts, length = _sessions(net, 2 * rate + 100, 1800, 20)
    callers, relays = net.inside(starts.size), net.outside(starts.size)
    converse(net, net.links(starts, callers, net.outside(1), 443), tls(net) + requests(net, length / 5, 5.0, 2000))
    times, call = net.bursts(starts, Spread(4, 40), net.between(0.1, 2))
    candidates = net.outside(6 * starts.size)[6 * call + net.rng.integers(0, 6, call.size)]
    links = net.links(times, callers[call], candidates, net.rng.integers(1024, 65_535, call.size))
    exchange(
        net,
        links,
        Spread(20, 130),
        Spread(32, 110),
        Spread(1, 8),
        Spread(0.05, 0.5),
        answered=net.chances(0.3, call.size),
    )
    port = net.port(3478, 8801, 19_305)
    video, audio = Spread(net.count(200, 900), 1250), Spread(60, 200)
    _both_ways(
        net, net.links(starts + 1, callers, relays, port), length, (video, rate * net.between(0.2, 1)), (video, rate)
    )
    _both_ways(net, net.links(starts + 1, callers, relays, port), length, (audio, 50), (audio, 50))


def quic_downloads(net: Network) -> None:
    rate = net.between(200, 20_000)
    starts, length = _sessions(net, 1.3 * rate, 1e5 / rate)
    links = net.links(starts, net.among(net.inside(net.count(1, 10)), starts.size), net.outside(starts.size), 443)
    data, acknowledgements = (net.count(1200, 1450), rate), (Spread(30, 60), rate / net.between(2, 20))
    _both_ways(net, links, length, *net.pick(*[(acknowledgements, data)] * 4, (data, acknowledgements)))


def vpn_tunnel(net: Network) -> None:
    rate = net.between(20, 3000)
    starts, length = _sessions(net, 1.6 * rate, 3600)
    links = net.links(starts, net.anywhere(starts.size), net.anywhere(1), net.port(1194, 51_820, 4500, 4789))
    heavy, light = (Spread(net.count(100, 1300), net.pick(1420, 1420, 1550)), rate), (Spread(64, 400), rate * 0.6)
    _both_ways(net, links, length, *net.pick((heavy, light), (light, heavy)))


def iptv_multicast(net: Network) -> None:
    rate = net.between(150, 1500)
    starts, length = _sessions(net, rate, 3600)
    groups = net.group("239.1.1.1") + net.rng.integers(0, 200, starts.size)
    send(
        net,
        net.links(starts, net.anywhere(1), groups, net.port(1234, 5004)),
        net.pick(1316, 1328),
        length * rate,
        around(1 / rate),
    )


def one_way_rtp(net: Network) -> None:
    """Announcements, music on hold and cameras."""
    size, rate = net.pick((172, 50.0), (32, 50.0), (252, 33.3), (Spread(400, 1440), net.between(40, 250)))
    starts, length = _sessions(net, rate, 600)
    ports = 2 * net.rng.integers(5000, 16_000, starts.size)
    links = net.links(starts, net.among(net.anywhere(net.count(1, 8)), starts.size), net.anywhere(1), ports)
    send(net, links, size, length * rate + 1, around(1 / rate, net.between(0.01, 1)))


def voice_calls(net: Network) -> None:
    starts, length = _sessions(net, 100, 300, 2)
    phones, exchange_host = net.among(net.inside(net.count(2, 60)), starts.size), net.anywhere(1)
    invitation = send(net, net.links(starts, phones, exchange_host, 5060, 5060), Spread(400, 1200), 3, 0.4)
    answer(net, invitation, Spread(300, 900))
    voice = (net.pick(172, 32, 92), 50.0)
    links = net.links(starts + 1, phones, exchange_host, 2 * net.rng.integers(5000, 10_000, starts.size))
    _both_ways(net, links, length, voice, voice)


def games(net: Network) -> None:
    rate = net.between(15, 128)
    starts, length = _sessions(net, 2 * rate, 1800, 10)
    players, port = net.anywhere(starts.size), net.odd_port()
    times, player = net.bursts(starts, Spread(2, 25), 1)
    regions = net.links(times, players[player], net.outside(times.size), port)
    exchange(
        net, regions, net.count(8, 60), Spread(20, 300), net.count(1, 5), 0.1, answered=net.chances(0.93, times.size)
    )
    links = net.links(starts + 2, players, net.anywhere(1), port)
    _both_ways(net, links, length, (Spread(30, 150), rate), (Spread(60, 1000), rate))


def telemetry_export(net: Network) -> None:
    """Syslog, NetFlow and statsd are never answered."""
    port, size = net.pick((514, Spread(70, 700)), (2055, Spread(300, 1464)), (8125, Spread(20, 200)))
    senders, collector = net.inside(net.count(1, 100)), net.inside(1)
    if net.chance(0.25):  # A new socket for every message.
        starts = net.arrivals(net.between(0.2, 25), packets=1)
        send(net, net.links(starts, net.favouring(senders, starts.size), collector, port), size)
        return
    rates = net.several(1, 50, senders.size)
    rates *= net.afford(min(net.between(2, 1000), 120 * senders.size), 0, 1) / rates.sum()
    links = net.links(net.rng.random(senders.size) * min(1, net.seconds / 2), senders, collector, port)
    for link, rate in zip(links[:, None], rates, strict=True):
        send(net, link, size, rate * net.seconds + 1, Spread(0.01 / rate, 6.5 / rate))


KINDS = (video_calls, quic_downloads, vpn_tunnel, iptv_multicast, one_way_rtp, voice_calls, games, telemetry_export)
