"""TCP attempts that never become a connection, and what open, closed and filtered ports do with them."""

import numpy as np

from ids_daemon.simulation.datagrams import Sent, answer, send
from ids_daemon.simulation.dice import Amount, Spread
from ids_daemon.simulation.network import Network
from ids_daemon.simulation.packets import ACK, FIN, RST, SYN, TCP

OPEN, CLOSED, FILTERED = range(3)
_IN_THE_KERNEL = Spread(5e-6, 1e-4)


def respond(net: Network, sent: Sent, flags: int, after: Amount = _IN_THE_KERNEL) -> Sent:
    """Answer segments as a TCP stack does, with the numbers that it would use."""

    def acknowledging(packets: np.ndarray) -> np.ndarray:
        used = packets["payload"] * (flags & SYN == 0) + (packets["flags"] & (SYN | FIN) > 0)
        return (packets["seq"] + used) * bool(flags & ACK)

    # A SYN-ACK's number is a function of the SYN's, so that its repeats agree.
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
