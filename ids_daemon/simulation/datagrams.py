"""Conversations without a connection: streams, exchanges, pings, and the ICMP errors that they draw."""

from typing import Any, NamedTuple

import numpy as np

from ids_daemon.simulation.dice import Amount
from ids_daemon.simulation.network import CLIENT, SERVER, Hosts, Network
from ids_daemon.simulation.packets import (
    ECHO,
    ECHO_REPLY,
    ICMP,
    NO_PORT,
    PACKET,
    TCP,
    TIMESTAMP,
    UDP,
    UNREACHABLE,
    rows,
    runs,
)
from ids_daemon.simulation.script import PROMPTLY


class Sent(NamedTuple):
    """Packets, each with the link that it travelled on and that link's number."""

    packets: np.ndarray
    rtt: np.ndarray
    owners: np.ndarray

    def where(self, selection: np.ndarray) -> "Sent":
        return Sent(rows(self.packets, selection), self.rtt[selection], self.owners[selection])

    def on(self, chosen_links: np.ndarray) -> "Sent":
        return self.where(chosen_links[self.owners])


def send(
    net: Network,
    links: np.ndarray,
    size: Amount,
    count: Amount = 1,
    gap: Amount = 1.0,
    protocol: int = UDP,
    backoff: float = 1,
    **fields: Any,
) -> Sent:
    """Record `count` packets from the client of each link."""
    owners, position = runs(net.each(count, links.size).astype(np.int64))
    elapsed = np.cumsum(net.values(gap, owners) * backoff ** (position - 1.0))
    packets = np.zeros(owners.size, PACKET)
    packets["time"] = links["start"][owners] + (elapsed - elapsed[np.arange(owners.size) - position])
    packets["src"], packets["dst"] = links["host"][owners].T
    packets["src_port"], packets["dst_port"] = links["port"][owners].T
    packets["payload"], packets["protocol"] = net.values(size, owners), protocol
    packets["from_client"], packets["opens_flow"] = True, position == 0
    if protocol == ICMP:
        packets["dst_port"], packets["seq"] = packets["src_port"], position
    elif protocol == TCP:
        packets["seq"], packets["ack"] = net.rng.integers(1, 1 << 32, (2, links.size))[:, owners]
        packets["window"] = net.count(512, 65_534)
    for field, value in fields.items():
        packets[field] = value
    return Sent(net.record(packets), links["rtt"][owners], owners)


def answer(
    net: Network, sent: Sent, size: Amount | None = None, after: Amount = PROMPTLY, count: Amount = 1, **fields: Any
) -> Sent:
    """Record `count` packets in answer to each one that is not lost. Without a `size` they echo its payload."""
    counts = net.values(count, sent.owners).astype(np.int64) * ~net.chances(net.loss, sent.owners.size)
    asked, _ = runs(counts)
    packets, rtt, owners = sent.where(asked)
    packets["time"] += np.where(packets["from_client"], rtt[:, SERVER], rtt[:, CLIENT]) + net.values(after, owners)
    for ours, theirs in (("src", "dst"), ("src_port", "dst_port")):
        packets[ours], packets[theirs] = packets[theirs].copy(), packets[ours].copy()
    packets["from_client"], packets["opens_flow"] = ~packets["from_client"], False
    if size is not None:
        packets["payload"] = net.values(size, owners)
    for field, value in fields.items():
        packets[field] = value(packets) if callable(value) else value
    return Sent(net.record(packets), rtt, owners)


def exchange(
    net: Network,
    links: np.ndarray,
    question: Amount,
    response: Amount,
    count: Amount = 1,
    gap: Amount = 1.0,
    after: Amount = PROMPTLY,
    answered: Amount = True,
) -> None:
    answer(net, send(net, links, question, count, gap), response, after, answered)


def stream_back(net: Network, links: np.ndarray, size: Amount, count: Amount, gap: Amount) -> None:
    """A stream from the server, in flows that the client has opened."""
    reverse = links.copy()
    for field in ("host", "port", "rtt"):
        reverse[field] = links[field][:, ::-1]
    reverse["start"] += links["rtt"][:, SERVER] + 1e-4
    send(net, reverse, size, count, gap, from_client=False, opens_flow=False)


def ping(
    net: Network,
    links: np.ndarray,
    size: Amount = 56,
    count: Amount = 1,
    gap: Amount = 1.0,
    answered: Amount = True,
    query: int = ECHO,
) -> Sent:
    sent = send(net, links, size, count, gap, ICMP, icmp_type=query)
    answer(net, sent, count=answered, icmp_type=TIMESTAMP + 1 if query == TIMESTAMP else ECHO_REPLY)
    return sent


def reject(
    net: Network,
    sent: Sent,
    code: int = NO_PORT,
    error: int = UNREACHABLE,
    router: Hosts | None = None,
    after: Amount = PROMPTLY,
) -> None:
    """Record an ICMP error for each packet, from its destination or from a router on the way."""
    answer(
        net,
        sent,
        after=after,
        quoted_dst=lambda packets: packets["src"],
        quoted_protocol=lambda packets: packets["protocol"],
        src=lambda packets: packets["src"] if router is None else router,
        protocol=ICMP,
        icmp_type=error,
        icmp_code=code,
    )


def rate_limited(sent: Sent, per_second: float, burst: int = 6) -> Sent:
    """The packets that a host with a limit on its ICMP errors reacts to."""
    order = np.argsort(sent.packets["time"], kind="stable")
    slots = (sent.packets["time"][order] * per_second).astype(np.int64)
    return sent.where(order[(np.diff(slots, prepend=-1) > 0) | (np.arange(order.size) < burst)])
