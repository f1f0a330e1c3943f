"""Traffic without an established connection: UDP, ICMP, and TCP probes of open, closed and filtered ports."""

from typing import Any, NamedTuple

import numpy as np

from ids_daemon.simulation.network import CLIENT, PROMPTLY, SERVER, Hosts, Network
from ids_daemon.simulation.packets import (
    ACK,
    ECHO,
    ECHO_REPLY,
    FIN,
    ICMP,
    NO_PORT,
    PACKET,
    RST,
    SYN,
    TCP,
    TIMESTAMP,
    UDP,
    UNREACHABLE,
    rows,
    runs,
)
from ids_daemon.simulation.rng import Amount, Spread


class Sent(NamedTuple):
    """Recorded packets, each with the round-trip times of its link and that link's index."""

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
    """The packets that get an ICMP error from a host that rate-limits its errors."""
    order = np.argsort(sent.packets["time"], kind="stable")
    slots = (sent.packets["time"][order] * per_second).astype(np.int64)
    return sent.where(order[(np.diff(slots, prepend=-1) > 0) | (np.arange(order.size) < burst)])


OPEN, CLOSED, FILTERED = range(3)
_IN_THE_KERNEL = Spread(5e-6, 1e-4)


def respond(net: Network, sent: Sent, flags: int, after: Amount = _IN_THE_KERNEL) -> Sent:
    """Answer segments as a TCP stack does, with matching sequence and acknowledgement numbers."""

    def acknowledging(packets: np.ndarray) -> np.ndarray:
        used = packets["payload"] * (flags & SYN == 0) + (packets["flags"] & (SYN | FIN) > 0)
        return (packets["seq"] + used) * bool(flags & ACK)

    # A SYN-ACK's sequence number is derived from the SYN's, so that its retransmissions have the same one.
    numbered = Sent(sent.packets.copy(), sent.rtt, sent.owners)
    numbered.packets["seq"] = sent.packets["seq"] * np.uint32(2_654_435_761) if flags & SYN else sent.packets["ack"]
    numbered.packets["ack"] = acknowledging(sent.packets)
    window = 0 if flags & RST else 29_200
    return answer(net, numbered, 0, after, flags=flags, window=window, option_bytes=4 * bool(flags & SYN))


def probe(
    net: Network,
    links: np.ndarray,
    states: Amount,
    flags: int = SYN,
    tries: Amount = 1,
    gap: Amount = 1.0,
    resets: bool = True,
    size: Amount = 0,
) -> Sent:
    """Record a crafted segment on each link, tried again if unanswered, and return those that went unanswered.

    A sender that `resets` answers a SYN-ACK with RST; otherwise the server repeats it.
    """
    states = net.each(states, links.size)
    accepts = (states == OPEN) & (flags == SYN)
    refuses = (states != FILTERED if flags & ACK else states == CLOSED) & (flags & RST == 0)
    silent = ~accepts & ~refuses
    fields: dict = {"flags": flags, "option_bytes": net.pick(0, 4, 12, 20) * (flags == SYN)}
    fields |= {} if flags & ACK else {"ack": 0}
    sent = send(net, links, size, np.where(silent, net.each(tries, links.size), 1), gap, TCP, **fields)
    respond(net, sent.on(refuses), RST if flags & ACK else RST | ACK)
    accepted = respond(net, sent.on(accepts), SYN | ACK)
    if resets:
        respond(net, accepted, RST)
    else:
        for delay in (1, 3, 7, 15, 31)[: net.pick(0, 0, 2, 5)]:
            respond(net, sent.on(accepts), SYN | ACK, delay)
    return sent.on(silent)


def fail_to_connect(net: Network, links: np.ndarray, states: Amount, tries: Amount | None = None) -> Sent:
    """An operating system's attempts at closed and filtered ports. Returns the SYNs that went unanswered."""
    closed = net.each(states, links.size) == CLOSED
    tries = net.each(net.count(1, 6) if tries is None else tries, links.size)
    fields: dict = {"protocol": TCP, "flags": SYN, "ack": 0, "option_bytes": net.tcp_option_bytes + 8}
    refusals = net.pick(1, 1, 1, 3)  # Windows tries a closed port three times.
    respond(net, send(net, links[closed], 0, refusals, 0.5, **fields), RST | ACK)
    return send(net, links[~closed], 0, tries[~closed], net.pick(1.0, 1.0, 3.0), backoff=2, **fields)
