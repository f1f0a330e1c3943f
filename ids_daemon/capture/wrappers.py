"""Wrappers that the decoder cannot read: recognising them, and telling the operator which one hides the traffic."""

from collections import Counter

import numpy as np

from ids_daemon.capture.links import IPV4, IPV6, LINK, PPP_FRAME, claimed_ip_length
from ids_daemon.capture.octets import be16, u8
from ids_daemon.capture.records import FRAGMENT, ICMP, ICMP6, LATER_FRAGMENT, SCTP, TCP, UDP, Record
from ids_daemon.jit import inlined, subroutine

# A wrapper's code is one of these kinds, plus the ethertype, port or protocol number.
_BY_ETHERTYPE, _BY_UDP_PORT, _BY_PROTOCOL = 1 << 16, 2 << 16, 3 << 16
_FIRST_ETHERTYPE, _FIRST_USER_PORT, _ESP = 0x0600, 1_024, 50
_LONGEST_WRAPPER, _LONGEST_TRAILER = 96, 64
# ARP, wake-on-LAN, RARP, flow control, LACP, PPP control, PPPoE discovery, 802.1X, LLDP, PTP and loop detection.
_CARRY_NO_IP = (0x0806, 0x0842, 0x8035, 0x8808, 0x8809, PPP_FRAME, 0x8863, 0x888E, 0x88CC, 0x88F7, 0x9000)


def wrapper_name(code: int) -> str:
    number = code & 0xFFFF
    names = {_BY_ETHERTYPE: f"ethertype 0x{number:04x}", _BY_UDP_PORT: f"UDP port {number}"}
    return names.get(code - number, f"IP protocol {number}")


def unread_warning(wrappers: Counter[int], frames: int) -> str | None:
    """What to say if most frames are in wrappers that cannot be read."""
    if 2 * wrappers.total() <= frames:
        return None
    ((commonest, _),) = wrappers.most_common(1)
    return (
        f"{wrappers.total():,} of {frames:,} packets are in a wrapper that cannot be read ({wrapper_name(commonest)}), "
        "so attacks inside it are not seen; mirror them plain, or by ERSPAN, VXLAN or TZSP on the usual port"
    )


@inlined
def ethertype_wrapper(layer: int) -> int:
    """The code for a layer at which decoding stopped, or 0 if that is no wrapper."""
    return _BY_ETHERTYPE | layer if _FIRST_ETHERTYPE <= layer < LINK and layer not in _CARRY_NO_IP else 0


@inlined
def transport_wrapper(packet: Record) -> int:
    return _BY_UDP_PORT | packet["port"][1] if packet["protocol"] == UDP else _BY_PROTOCOL | packet["protocol"]


@inlined
def may_be_wrapper(packet: Record) -> bool:
    if packet["protocol"] == UDP:
        return min(packet["port"][0], packet["port"][1]) >= _FIRST_USER_PORT
    return packet["protocol"] not in (TCP, ICMP, ICMP6, SCTP, _ESP) and not packet["traits"] & LATER_FRAGMENT


@subroutine
def find_wrapped_ip(data: np.ndarray, start: int, end: int, packet: Record) -> tuple[int, int]:
    """Search a payload for an IP header whose packet ends with it. Returns IPV4 or IPV6 and its offset, or 0."""
    for at in range(start, min(start + _LONGEST_WRAPPER, end - 19)):
        first = u8(data, at)
        if first == 0x45 or first >> 4 == 6:
            layer = IPV4 if first == 0x45 else IPV6
            spare = start + packet["payload"] - at - claimed_ip_length(data, at, end)
            if at >= start + 2 and be16(data, at - 2) == layer:  # Inside an Ethernet frame, which may be padded.
                if 0 <= spare <= _LONGEST_TRAILER or packet["traits"] & FRAGMENT:
                    return layer, at
            elif spare == 0 and (layer == IPV4 or u8(data, at + 6) in (TCP, UDP, ICMP6)):
                return layer, at
    return 0, start
