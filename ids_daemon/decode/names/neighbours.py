"""ARP and IPv6 neighbour discovery."""

import numpy as np

from ids_daemon.addresses import IPV4_PREFIX
from ids_daemon.decode.names.events import AUTONOMOUS, ON_LINK, OVERRIDE, ROUTER, SOLICITED, Kind, Problem
from ids_daemon.decode.names.writer import emit, read_ipv6, read_mac, set_known_ipv4
from ids_daemon.decode.octets import be16, be32, u8
from ids_daemon.decode.records import FRAGMENT, Record
from ids_daemon.jit import inlined, subroutine

ROUTER_ADVERTISEMENT, _SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 134, 135, 136
_ARP_BYTES, _IPV4_OVER_MAC = 28, 0x0800_06_04
_SOURCE_MAC, _TARGET_MAC, _PREFIX, _PREFIX_BYTES = 1, 2, 3, 32
_LINK_LOCAL = 0xFE80 >> 6


@subroutine
def read_arp(writer: Record, message: np.ndarray) -> int:
    """Returns a Problem."""
    if len(message) >= 8 and (be32(message, 2) != _IPV4_OVER_MAC or be16(message, 6) not in (1, 2)):
        return 0
    if len(message) < _ARP_BYTES:
        return Problem.CUT_SHORT.value
    event, sender, target = writer["event"], be32(message, 14), be32(message, 24)
    event["address"][0, 1], event["address"][1, 1] = IPV4_PREFIX | sender, IPV4_PREFIX | target
    event["mac"] = read_mac(message, 8)
    set_known_ipv4(event["subject"], sender)
    set_known_ipv4(event["target"], target)
    emit(writer, Kind.ARP_REQUEST.value if be16(message, 6) == 1 else Kind.ARP_REPLY.value)
    return 0


@subroutine
def read_ndp(writer: Record, message: np.ndarray, cut: bool) -> int:
    """What hosts must discard (RFC 4861 and 6980) gives no event. `message` has the ICMP header. Returns a Problem."""
    event, kind = writer["event"], u8(message, 0)
    from_router = kind == ROUTER_ADVERTISEMENT
    if event["hop_limit"] != 255 or (from_router and event["address"][0, 0] >> np.uint64(54) != _LINK_LOCAL):
        return Problem.NDP_OFF_LINK.value
    if u8(message, 1) or event["traits"] & FRAGMENT:
        return Problem.NDP_FORMAT.value
    at = first_option = 16 if from_router else 24
    while at + 2 <= len(message):
        end = at + 8 * u8(message, at + 1)
        if end > len(message):
            break
        if end == at:
            return Problem.NDP_FORMAT.value
        if u8(message, at) == (_TARGET_MAC if kind == NEIGHBOUR_ADVERTISEMENT else _SOURCE_MAC) and end == at + 8:
            event["mac"] = read_mac(message, at + 2)
        at = end
    if at != len(message) and not cut:
        return Problem.NDP_FORMAT.value
    if first_option > len(message):
        return Problem.CUT_SHORT.value

    event["subject"][0], event["subject"][1] = event["address"][0, 0], event["address"][0, 1]
    if from_router:
        event["lifetime"] = be16(message, 6)
        emit(writer, Kind.ROUTER_ADVERTISEMENT.value)
        _read_prefixes(writer, message[first_option:at])
    elif kind == _SOLICITATION:
        read_ipv6(event["target"], message, 8)
        emit(writer, Kind.NEIGHBOUR_SOLICITATION.value)
    else:
        bits = u8(message, 4)
        event["flags"] |= ROUTER * (bits >> 7) | SOLICITED * (bits >> 6 & 1) | OVERRIDE * (bits >> 5 & 1)
        read_ipv6(event["subject"], message, 8)
        emit(writer, Kind.NEIGHBOUR_ADVERTISEMENT.value)
    return Problem.CUT_SHORT.value if cut else 0


@inlined
def _read_prefixes(writer: Record, options: np.ndarray) -> None:
    event, at, flags = writer["event"], 0, writer["event"]["flags"]
    while at < len(options):
        size, length, bits = 8 * u8(options, at + 1), u8(options, at + 2), u8(options, at + 3)
        if u8(options, at) == _PREFIX and size == _PREFIX_BYTES and length <= 128:
            event["flags"] = flags | ON_LINK * (bits >> 7) | AUTONOMOUS * (bits >> 6 & 1)
            event["lifetime"], event["preferred_lifetime"] = be32(options, at + 4), be32(options, at + 8)
            event["prefix_length"] = length
            read_ipv6(event["subject"], options, at + 16)
            for half in range(2):  # The bits after the prefix mean nothing.
                kept = min(length - 64 * half, 64)
                event["subject"][half] &= ~np.uint64(0) << np.uint64(64 - kept) if kept > 0 else np.uint64(0)
            emit(writer, Kind.PREFIX.value)
        at += size
