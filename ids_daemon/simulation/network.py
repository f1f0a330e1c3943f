"""The simulated network of one scenario: its hosts, delays and timing, and the packets recorded so far."""

from dataclasses import dataclass
from math import inf

import numpy as np

from ids_daemon.simulation.packets import IPV6, fragmented, host, in_time_order, neighbours, public_hosts, runs
from ids_daemon.simulation.rng import Amount, Rng, Spread

CLIENT, SERVER = 0, 1
# A link is one conversation's start time and its two endpoints, indexed by CLIENT or SERVER. `rtt` is the round trip
# between the sensor and that endpoint.
LINK_FIELDS: list[tuple] = [("start", "f8"), ("host", "i8", 2), ("rtt", "f8", 2), ("port", "u2", 2)]
LINK = np.dtype(LINK_FIELDS, align=True)

PROMPTLY = Spread(5e-5, 2e-3)
"""The seconds that a program takes to answer when it has nothing to wait for."""
MOST_PACKETS = 6_000_000
_EPHEMERAL_PORTS = 28_229  # A prime, so any stride visits them all before one repeats.

Hosts = int | np.ndarray


@dataclass(frozen=True)
class Budget:
    """Caps on a scenario's size. They shorten it, or with `keep_duration` slow it to about that size."""

    flows: float = inf
    packets: float = inf
    keep_duration: bool = False


_UNLIMITED = Budget()


class Network(Rng):
    """Every kind of traffic is a function that draws hosts and times from a Network, and records packets in it."""

    def __init__(
        self,
        name: str,
        seed: int,
        seconds: float = inf,
        budget: Budget = _UNLIMITED,
        ipv6: bool | None = None,
    ) -> None:
        super().__init__(name, seed)
        self.seconds, self.budget = seconds, budget
        self.ipv6 = self.chance(0.15) if ipv6 is None else ipv6
        self.family = IPV6 * self.ipv6
        block = self.pick(host("10.0.0.0") + (self.count(1, 250) << 16), host("172.20.0.0"), host("192.168.0.0"))
        self.subnet = self.family + block + (self.count(1, 90) << 8)
        self.local_rtt, self.remote_rtt = self.between(50e-6, 8e-3), self.between(4e-3, 0.2)
        self.loss = self.pick(0, 0, self.between(1e-4, 0.03))
        self.tcp_option_bytes = self.pick(0, 12, 12)
        self._client_share_of_rtt = self.pick(0.03, 0.5, 0.97)
        self._port_stride, self._ports_used = self.pick(1, 2, self.count(100, 20_000)), self.count(1, 28_000)
        self._hosts_used = self.count(1, 120)
        self._recorded: list[np.ndarray] = []

    def settle_around(self, member: int) -> "Network":
        """Make this host's subnet the one that the sensor is in."""
        self.subnet = member & ~0xFF
        return self

    def inside(self, size: int) -> np.ndarray:
        """Hosts of the sensor's network that have not been used yet."""
        self._hosts_used += size
        return neighbours(self.subnet, np.arange(self._hosts_used - size, self._hosts_used))

    def outside(self, size: int) -> np.ndarray:
        return self.family + public_hosts(self.rng, size)

    def anywhere(self, size: int) -> np.ndarray:
        return self.pick(self.inside, self.outside)(size)

    def group(self, address: str) -> int:
        """A multicast group, in this network's address family."""
        return self.family + host(address)

    def broadcast(self) -> int:
        return self.group("224.0.0.1") if self.ipv6 else self.subnet + 255

    def odd_port(self) -> int:
        return self.count(1025, 65_000)

    def port(self, *usual: int) -> int:
        """One of the usual ports or, one time in five, an arbitrary one, since any service can be moved."""
        return self.odd_port() if self.chance(0.2) else self.pick(*usual)

    def ephemeral_ports(self, size: int) -> np.ndarray:
        self._ports_used += size
        return 32_768 + np.arange(self._ports_used - size, self._ports_used) * self._port_stride % _EPHEMERAL_PORTS

    def links(
        self, starts: Hosts | float, clients: Hosts, servers: Hosts, ports: Hosts, client_ports: Hosts | None = None
    ) -> np.ndarray:
        """One link for each element of the arguments, which are broadcast against each other."""
        links = np.zeros(np.broadcast(starts, clients, servers, ports).size, LINK)
        links["start"], links["host"][:, CLIENT], links["host"][:, SERVER] = starts, clients, servers
        links["port"][:, CLIENT] = self.ephemeral_ports(links.size) if client_ports is None else client_ports
        links["port"][:, SERVER] = ports
        local = self.local_rtt * np.array([self._client_share_of_rtt, 1 - self._client_share_of_rtt])
        distance = 0.4 + links["host"] * 7919 % 1000 / 900  # A host keeps its distance from one link to the next.
        links["rtt"] = np.where(links["host"] >> 16 == self.subnet >> 16, local, self.remote_rtt * distance)
        links["rtt"] *= self.several(0.9, 1.2, links.size)[:, None]
        return links

    def afford(self, rate: float, flows: float = 1, packets: float = 2) -> float:
        """The event rate that the budget allows, given each event's flows and packets. May shorten `seconds`."""
        events = min(self.budget.flows / flows if flows else inf, self.budget.packets / packets)
        if not self.budget.keep_duration:
            self.seconds = min(self.seconds, max(events, 1) / rate)
        return min(rate, max(min(events, 0.8 * MOST_PACKETS / packets), 1) / self.seconds)

    def arrivals(self, rate: float, flows: float = 1, packets: float = 2) -> np.ndarray:
        """The times of at least one independent event, at a rate that varies around `rate`."""
        size = max(1, self.rng.poisson(self.afford(rate, flows, packets) * self.seconds))
        load = np.cumsum(self.rng.lognormal(0, self.between(0.05, 0.8), int(self.seconds / self.between(2, 60)) + 2))
        times = np.interp(np.sort(self.rng.uniform(load[0], load[-1], size)), load, np.linspace(0, 1, load.size))
        return (times - times[0]) * self.seconds

    def rounds(self, members: int, period: float, packets: float = 2) -> tuple[np.ndarray, np.ndarray]:
        """Times at which each member acts once a period, together or spread out, and the member for each time."""
        period = 1 / self.afford(1 / period, members, members * packets)
        phases = np.sort(self.rng.random(members)) * min(period, self.seconds) * self.pick(1, self.between(0.002, 1))
        turn, member = runs(np.full(int(self.seconds / period) + 1, members))
        return turn * period + phases[member] - phases[0] + self.rng.random(turn.size) * period * 1e-3, member

    def paced(self, size: int, rate: float) -> np.ndarray:
        """The times of `size` actions of a tool: evenly spaced, at random, or in batches."""
        batch = self.pick(1, 1, self.count(2, max(2, min(size / 8, rate, 200))))
        steadiness = self.pick(1.0, 5.0, 400.0)
        gaps = self.rng.gamma(steadiness, batch / rate / steadiness, size)
        gaps = np.where(np.arange(size) % batch == 0, gaps, min(0.2 / rate, self.between(5e-6, 3e-4)))
        return np.cumsum(gaps) - gaps[0]

    def bursts(self, starts: np.ndarray, sizes: Amount, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Times of the events that follow each start within `width` seconds, and which start each one follows."""
        owners, position = runs(self.each(sizes, starts.size).astype(np.int64))
        return starts[owners] + self.rng.random(owners.size) ** 2 * width * (position > 0), owners

    def record(self, packets: np.ndarray) -> np.ndarray:
        self._recorded.append(fragmented(packets, self.rng))
        return packets

    def capture(self) -> np.ndarray:
        """All that was recorded before the time or the budget ran out."""
        packets = in_time_order(self._recorded)
        end = min(int(np.searchsorted(packets["time"], self.seconds, "right")), MOST_PACKETS)
        if not self.budget.keep_duration:
            within_flows = np.searchsorted(np.cumsum(packets["opens_flow"]), self.budget.flows, "right")
            end = int(min(end, self.budget.packets, int(within_flows)))
        return packets[:end]
