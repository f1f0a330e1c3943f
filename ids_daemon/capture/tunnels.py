"""Tunnels over IP: finding the packet inside."""

import numpy as np

from ids_daemon.capture.links import ETHERNET, NOT_IP, RAW_IP, enter_zone, next_protocol
from ids_daemon.capture.octets import be16, be32, u8
from ids_daemon.capture.records import UDP, Record
from ids_daemon.hashing import mix
from ids_daemon.jit import inlined, subroutine

_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_VXLAN_PORTS, _VXLAN_GPE_PORT, _GENEVE_PORT, _GTP_PORT, _TZSP_PORT = (4789, 8472), 4790, 6081, 2152, 37008
_TUNNEL_PORTS = (*_VXLAN_PORTS, _VXLAN_GPE_PORT, _GENEVE_PORT, _GTP_PORT, _TZSP_PORT)
_TZSP_PADDING, _TZSP_END, _TZSP_ETHERNET = 0, 1, 1
_ERSPAN, _SEQUENCE = 0x88BE, 0x1000


@inlined
def may_be_tunnel(packet: Record) -> bool:
    if packet["protocol"] == UDP:
        return packet["port"][1] in _TUNNEL_PORTS
    return packet["protocol"] in (_IP_IN_IP, _IPV6_IN_IP, _GRE)


@subroutine
def enter_tunnel(data: np.ndarray, at: int, end: int, packet: Record) -> tuple[int, int]:
    """The layer inside the decoded `packet`, whose payload starts at `at`, and that layer's offset."""
    if at + 8 > end:
        return NOT_IP, at
    if packet["protocol"] == UDP:
        return _over_udp(data, at, end, packet)
    address = packet["address"]
    enter_zone(packet, mix(address[0, 0], address[0, 1]) + mix(address[1, 0], address[1, 1]))
    return _gre(data, at, end, packet) if packet["protocol"] == _GRE else (RAW_IP, at)


@inlined
def _over_udp(data: np.ndarray, at: int, end: int, packet: Record) -> tuple[int, int]:
    first = u8(data, at)
    if packet["port"][1] == _GTP_PORT:
        return _gtp(data, at, end)
    if packet["port"][1] == _TZSP_PORT:
        return _tzsp(data, at, end)
    enter_zone(packet, be32(data, at + 4) >> 8 | 1 << 24)
    if packet["port"][1] == _VXLAN_GPE_PORT and first & 0x04:
        return next_protocol(u8(data, at + 3)), at + 8
    if packet["port"][1] == _GENEVE_PORT:
        return (be16(data, at + 2) if first >> 6 == 0 else NOT_IP), at + 8 + 4 * (first & 0x3F)
    return (ETHERNET if first & 0x08 else NOT_IP), at + 8


@inlined
def _tzsp(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if u8(data, at) != 1 or u8(data, at + 1) > 1 or be16(data, at + 2) != _TZSP_ETHERNET:
        return NOT_IP, at
    at += 4
    while at + 2 <= end and u8(data, at) != _TZSP_END:
        at += 1 if u8(data, at) == _TZSP_PADDING else 2 + u8(data, at + 1)
    return ETHERNET, at + 1


@inlined
def _gtp(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    first = u8(data, at)
    if first >> 4 != 3 or u8(data, at + 1) != 0xFF:
        return NOT_IP, at
    at += 12 if first & 7 else 8
    while first & 4 and at < end and u8(data, at - 1) and u8(data, at):  # Each extension ends with the next one's type.
        at += 4 * u8(data, at)
    return RAW_IP, at


@inlined
def _gre(data: np.ndarray, at: int, end: int, packet: Record) -> tuple[int, int]:
    flags, inside = be16(data, at), be16(data, at + 2)
    at += 8 if flags & 0x8000 else 4
    if flags & 0x2000:
        if flags & 7 == 0 and at + 4 <= end:  # In PPTP, version 1, the key holds a length.
            enter_zone(packet, be32(data, at) >> (8 if inside == 0x6558 else 0))  # NVGRE varies the last byte.
        at += 4
    at += (4 if flags & _SEQUENCE else 0) + (4 if flags & 0x80 else 0)
    if inside == _ERSPAN and not flags & _SEQUENCE:  # Type I has no header.
        return ETHERNET, at
    return inside, at
