"""The packet record, and operations on arrays of them."""

import numpy as np

from ids_daemon.simulation.hosts import IPV6

ICMP, TCP, UDP = 1, 6, 17
FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
# ICMP is described in IPv4's numbers, and translated on writing.
ECHO_REPLY, UNREACHABLE, ECHO, TIME_EXCEEDED, TIMESTAMP = 0, 3, 8, 11, 13
NO_HOST, NO_PORT, PROHIBITED = 1, 3, 13
SHORT_HEADER = 8  # Of UDP and ICMP.

PACKET = np.dtype(
    [
        ("time", "f8"),
        ("src", "i8"),
        ("dst", "i8"),
        ("quoted_dst", "i8"),  # In an ICMP error: where the offending packet was going.
        ("seq", "u4"),
        ("ack", "u4"),
        ("src_port", "u2"),  # An ICMP query has its identifier in both ports.
        ("dst_port", "u2"),
        ("payload", "u2"),  # Of the whole datagram in a fragment, and of the offending packet in an ICMP error.
        ("window", "u2"),
        ("fragment_id", "u2"),
        ("fragment_offset", "u2"),
        ("fragment_size", "u2"),  # Zero unless this is a fragment.
        ("protocol", "u1"),
        ("flags", "u1"),
        ("option_bytes", "u1"),
        ("icmp_type", "u1"),
        ("icmp_code", "u1"),
        ("quoted_protocol", "u1"),
        ("from_client", "?"),
        ("opens_flow", "?"),
    ],
    align=True,
)
_OPAQUE = np.dtype((np.void, PACKET.itemsize))  # numpy copies these several times faster than records.


def rows(packets: np.ndarray, selection: np.ndarray) -> np.ndarray:
    return packets.view(_OPAQUE)[selection].view(PACKET)


def in_time_order(parts: list[np.ndarray]) -> np.ndarray:
    packets = np.concatenate([np.empty(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)]).view(PACKET)
    return rows(packets, np.argsort(packets["time"], kind="stable"))


def runs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For consecutive runs of these lengths: which run each element is in, and its position there."""
    owners = np.repeat(np.arange(counts.size), counts)
    return owners, np.arange(owners.size) - (np.cumsum(counts) - counts)[owners]


def fragmented(packets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split the datagrams that do not fit an Ethernet frame."""
    room = np.where(packets["src"] >= IPV6, 1448, 1480)
    length = packets["payload"].astype(np.int64) + SHORT_HEADER
    splits = (length > room) & (packets["protocol"] != TCP) & (packets["quoted_protocol"] == 0)
    if not splits.any():
        return packets
    owners, position = runs(np.where(splits, -(-length // room), 1))
    pieces, offset = rows(packets, owners), position * room[owners]
    pieces["fragment_id"] = (owners + rng.integers(1 << 16)) & 0xFFFF
    pieces["fragment_offset"] = offset
    pieces["fragment_size"] = np.minimum(length[owners] - offset, room[owners]) * splits[owners]
    pieces["opens_flow"] &= position == 0
    pieces["time"] += position * 1e-6
    return pieces
