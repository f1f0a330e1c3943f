"""The flow record, and what can be read from it.

Side 0 sent the first packet. Times are the engine's, in microseconds; adding `shift` gives the capture's own.
A *look* is a copy of a record that the table hands on, while the flow runs or when it ends.
"""

import numpy as np

from ids_daemon.decode.records import FIN, TCP, Record
from ids_daemon.jit import inlined
from ids_daemon.memory import LINE

FLOW = np.dtype(
    [
        ("address", "u8", (2, 2)),
        ("port", "u2", 2),
        ("zone", "u4"),
        ("protocol", "u1"),
        ("client", "u1"),  # The side that sent the SYN, or else spoke first.
        ("flags", "u1", 2),  # Every TCP flag that each side has sent.
        ("state", "u4"),
        ("start", "i8"),
        ("last", "i8"),
        ("packets", "i8", 2),
        ("payload", "i8", 2),
        ("wire_bytes", "i8", 2),
        ("wake_at", "i8"),  # The packet count at which the next look moves forward.
        ("data_time", "i8"),
        ("smallest", "i4", 2),  # Of the packets with a payload.
        ("largest", "i4", 2),
        ("data_packets", "u4", 2),
        ("turns", "u4"),  # Times that the other side took over sending data.
        ("stalls", "u4"),  # Answers that the server took a second or more to begin.
        ("last_large_turn", "u4"),  # The latest turn in which the server sent a large packet.
        ("repeats", "u4"),  # Small answers of the same size as one of the two before.
        ("answer_sizes", "u2", 2),
        ("first_seq", "u4", 2),
        ("speaker", "i1"),  # The side that sent data last, or NOBODY.
        ("first_speaker", "i1"),
        ("closer", "i1"),  # The side that first sent FIN or RST.
        ("resetter", "i1"),  # The side that sent RST before both had sent FIN.
        ("actor", "u1"),  # The side that is held responsible: the client, unless it never asked for anything.
        ("first_flags", "u1"),
        ("traits", "u1"),  # Of any packet from side 0.
        ("icmp_code", "u1"),
        ("urgent", "u1"),
        ("wrong_fragments", "u1"),
        ("vlan", "u2"),
        ("interface", "u2"),
        ("wheel", "u1"),
        ("event", "u1"),
        ("looked_at", "i8"),  # These hold what the previous look saw.
        ("looked_packets", "i8", 2),
        ("looked_payload", "i8", 2),
        ("looked_turns", "u4"),
        ("looked_state", "u4"),
        ("earlier_time", "i8"),  # How long the conversation had run when the active timeout began this flow.
        ("shift", "i8"),
        ("serial", "i8"),  # Flows are numbered from 1.
        ("due", "i8"),  # The tick of the next timer. In a look: the tick that the look belongs to.
        ("seen", "i8"),  # In a look: its time.
        ("hash", "u4"),
        ("slot", "i4"),
        ("position", "i4"),  # In a look: how many records of the batch came before it.
        ("excused", "i8"),  # Packets that are no attack by their sender: see `is_excused`.
        ("errors", "u4", 2),  # How many ICMP errors each side's packets have excused.
    ],
    align=True,
)
FLOW_LINES = FLOW.itemsize // LINE
PACKET_LINES = 3
"""A packet touches only the fields in so many cache lines at the start of the record."""

NOBODY = -1

(
    TALKED,  # Side 0 sent a TCP packet without SYN or RST. The next bit is for side 1.
    _TALKED_BY_SIDE_1,
    SAW_SYN,
    SAW_SYN_ACK,
    PROVEN,  # The client acknowledged the server's random sequence number, so its address is not forged.
    CLOSED,
    ZERO_WINDOW,  # The client's latest packet refused more data.
    UNREACHABLE,  # An ICMP error quoted this flow.
    FORGEABLE,  # A packet came out of a stranger's tunnel, so a handshake proves nothing.
    RETIRED,  # No more packets can join.
    LOOKED,
    IN_WINDOWS,
    OPEN,  # These two are as of the latest look.
    WAITING,
) = (1 << bit for bit in range(14))

# Why a look was taken. CHANGED: there is something new to score.
# JOINS_WINDOWS marks the first look at which the flow is not excused.
FIRST, CHANGED, FINAL, EVICTED, SHUTDOWN, JOINS_WINDOWS = (1 << bit for bit in range(6))


@inlined
def total_packets(flow: Record) -> int:
    return flow["packets"][0] + flow["packets"][1]


@inlined
def is_excused(flow: Record) -> bool:
    """Whether most packets are ICMP errors about real packets, or carry a mirror's traffic. Such a flow is not scored.

    It takes a majority, so that one excused packet cannot cover a flood in the same flow.
    """
    return 2 * flow["excused"] > total_packets(flow)


@inlined
def is_proven(flow: Record) -> bool:
    """Whether the client's address cannot have been forged."""
    return flow["state"] & (PROVEN | FORGEABLE) == PROVEN


@inlined
def talked(flow: Record, side: int) -> bool:
    return flow["state"] & (TALKED << side) != 0


@inlined
def established(flow: Record) -> bool:
    """Whether this is a TCP connection that both ends took part in, as far as the link shows."""
    if flow["state"] & SAW_SYN:
        return talked(flow, flow["client"])
    if flow["state"] & SAW_SYN_ACK:
        return talked(flow, 0) or talked(flow, 1)
    return talked(flow, 0) and talked(flow, 1)


@inlined
def failed(flow: Record) -> bool:
    """Whether the flow went unanswered, was refused, or was left half open."""
    if flow["protocol"] == TCP:
        return not established(flow)
    return flow["packets"][1] == 0


@inlined
def is_open(flow: Record) -> bool:
    ending = flow["state"] & (CLOSED | RETIRED) or (flow["flags"][0] | flow["flags"][1]) & FIN
    return established(flow) and not ending


@inlined
def is_waiting(flow: Record) -> bool:
    """Whether an open connection ties the server up: it has not answered, or may not send its answer."""
    # In a connection that was joined midway, silence and keep-alive probes do not show whose turn it is.
    asked = flow["state"] & SAW_SYN != 0 or flow["largest"][flow["client"]] > 1
    return is_open(flow) and ((asked and flow["speaker"] != 1 - flow["client"]) or flow["state"] & ZERO_WINDOW != 0)


@inlined
def new_packets(update: Record, side: int) -> int:
    return update["packets"][side] - update["looked_packets"][side]


@inlined
def new_payload(update: Record, side: int) -> int:
    return update["payload"][side] - update["looked_payload"][side]
