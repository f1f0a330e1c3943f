"""The records that capture sources produce. Times are microseconds since 1970."""

import ipaddress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

Record = Any
"""One element of a structured array, as a kernel sees it."""

SECOND = 1_000_000

FRAME = np.dtype(
    [
        ("time", "i8"),
        ("offset", "i8"),
        ("captured", "i4"),
        ("wire_bytes", "i4"),
        ("link", "u2"),
        ("vlan", "u2"),  # A tag that the kernel took off the frame.
        ("interface", "u2"),
        ("headers", "u2"),  # Set by the decoder: the bytes before the payload, or 0 if the frame gave no packet.
    ],
    align=True,
)

PACKET = np.dtype(
    [
        ("time", "i8"),
        ("address", "u8", (2, 2)),  # Source and destination, each as two halves. IPv4 is ::ffff:a.b.c.d.
        ("port", "u2", 2),  # For ICMP: the type, then the type that answers it or else the code.
        ("zone", "u4"),  # A hash of the VLANs and tunnels around the packet.
        ("seq", "u4"),
        ("ack", "u4"),
        ("payload", "i4"),
        ("wire_bytes", "i4"),
        ("fingerprint", "u4"),  # Equal in the copies of a packet that a mirror port makes.
        ("window", "u2"),
        ("vlan", "u2"),
        ("interface", "u2"),
        ("header", "u1"),
        ("protocol", "u1"),
        ("flags", "u1"),
        ("icmp_code", "u1"),
        ("traits", "u1"),
        ("kind", "u1"),
    ],
    align=True,
)

# Kinds of record. A QUOTE is the packet that the next record, an ICMP error, complains about.
# A TICK only tells the time, on a silent link. END finishes every flow.
REAL, QUOTE, TICK, END = range(4)

# Traits of a packet. An ORPHAN is a later fragment whose first has not been seen.
FRAGMENT, LATER_FRAGMENT, WRONG_FRAGMENT, TO_GROUP, ICMP_ERROR, ICMP_REQUEST, ORPHAN = (1 << bit for bit in range(7))

FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
ICMP, TCP, UDP, ICMP6, SCTP = 1, 6, 17, 58, 132
_PROTOCOL_NAMES = {ICMP: "ICMP", TCP: "TCP", UDP: "UDP", ICMP6: "IPv6-ICMP", SCTP: "SCTP", 47: "GRE", 50: "ESP"}
IPV4_PREFIX = 0xFFFF << 32


class Tally(IntEnum):
    """What became of frames. Those from NOT_IP on are the reasons why one is in no flow."""

    FRAMES = 0
    OVERSIZE = 1
    NOT_IP = 2
    UNSUPPORTED_LINK_TYPE = 3
    TRUNCATED_HEADER = 4
    MALFORMED_IP = 5
    MALFORMED_TRANSPORT = 6
    ENCRYPTED_WIFI = 7
    TOO_MANY_LAYERS = 8


SKIP_REASONS = tuple(tally for tally in Tally if tally >= Tally.NOT_IP)


class Batch(NamedTuple):
    packets: np.ndarray
    tallies: np.ndarray
    heads: np.ndarray | None = None
    """The first bytes of each packet, if the decoder keeps them."""


def marker(kind: int, time: int = 0) -> Batch:
    """A batch that holds one TICK or END."""
    packets = np.zeros(1, PACKET)
    packets["kind"], packets["time"] = kind, time
    return Batch(packets, np.zeros(len(Tally), np.int64))


def ip_address(halves: np.ndarray) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.IPv6Address(int(halves[0]) << 64 | int(halves[1]))
    return address.ipv4_mapped or address


def address_halves(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> tuple[int, int]:
    return divmod(int(address) | (IPV4_PREFIX if address.version == 4 else 0), 1 << 64)


def protocol_name(number: int) -> str:
    """As Suricata writes it."""
    return _PROTOCOL_NAMES.get(number, str(number))
