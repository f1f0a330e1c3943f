"""Generated packets: their record, their addresses, and operations on arrays of them.

A host is one integer: an IPv4 address, plus the `IPV6` bit if it stands for an IPv6 address derived from that.
"""

import ipaddress

import numpy as np

from ids_daemon.jit import inlined, kernel

IPV6 = 1 << 32
_PUBLIC_FIRST_BYTES = np.setdiff1d(np.arange(11, 224), [100, 127, 169, 172, 192, 198, 203])


def host(address: str) -> int:
    return int(ipaddress.IPv4Address(address))


def public_hosts(rng: np.random.Generator, size: int) -> np.ndarray:
    first_bytes = rng.choice(_PUBLIC_FIRST_BYTES, size)
    return first_bytes << 24 | rng.integers(0, 1 << 16, size) << 8 | rng.integers(1, 255, size)


def neighbours(subnet: int, positions: np.ndarray) -> np.ndarray:
    """The hosts at these positions after the start of a subnet, skipping network and broadcast addresses."""
    return subnet + positions // 254 * 256 + positions % 254 + 1


def halves(hosts: np.ndarray) -> np.ndarray:
    """The high and low 64 bits of each host's address, with IPv4 as ::ffff:a.b.c.d."""
    words = np.empty((len(hosts), 2), np.int64)
    _fill_halves(np.ascontiguousarray(hosts, np.int64), words)
    return words.view(np.uint64)


def from_halves(addresses: np.ndarray) -> np.ndarray:
    return (addresses[:, 1] & np.uint64(IPV6 - 1)).astype(np.int64) | (addresses[:, 0] != 0) * IPV6


@inlined
def is_multicast(host: int) -> bool:
    return host >> 28 & 0xF == 0xE


@inlined
def address_halves(host: int) -> tuple[int, int]:
    """`halves` for one host, in a kernel. They are signed, because numba makes a float of uint64 with int64."""
    low, first_byte = host & 0xFFFFFFFF, host >> 24 & 0xFF
    if host < IPV6:
        return 0, 0xFFFF << 32 | low
    if is_multicast(host):
        return (0xFF02 - 0x10000) << 48, low
    private = first_byte == 10 or first_byte == 172 or first_byte == 192
    return (0xFD00 - 0x10000 if private else 0x2A00) << 48 | low >> 8, low


@kernel
def _fill_halves(hosts: np.ndarray, words: np.ndarray) -> None:
    for index in range(hosts.size):
        words[index, 0], words[index, 1] = address_halves(hosts[index])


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
