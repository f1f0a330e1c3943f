"""DHCP, and the name that a DHCPv6 client gives itself."""

import numpy as np

from ids_daemon.decode.names.events import RELAYED, Kind, Problem
from ids_daemon.decode.names.writer import emit, keep_dotted_name, keep_name, read_mac, set_known_ipv4, write_dns_name
from ids_daemon.decode.octets import be16, be32, u8
from ids_daemon.decode.records import Record
from ids_daemon.jit import inlined, subroutine

_CLIENT_ADDRESS, _YOUR_ADDRESS, _RELAY, _CLIENT_MAC, _SERVER_NAME, _FILE, _COOKIE, _OPTIONS = (
    12, 16, 24, 28, 44, 108, 236, 240,
)  # fmt: skip
_MAGIC = 0x63825363
_PAD, _MASK, _ROUTER, _HOST_NAME, _REQUESTED, _LEASE, _OVERLOAD, _TYPE, _SERVER, _FQDN, _END = (
    0, 1, 3, 12, 50, 51, 52, 53, 54, 81, 255,
)  # fmt: skip
_FQDN_IN_LABELS = 0x04
_FQDN6, _CLIENT_MESSAGES6 = 39, (1, 3, 5, 6)  # Solicit, request, renew and rebind.


@subroutine
def read_dhcp(writer: Record, message: np.ndarray, cut: bool) -> int:
    """Returns a Problem."""
    if len(message) < _OPTIONS:
        return Problem.CUT_SHORT.value if cut else Problem.DHCP_HEADER.value
    if u8(message, 0) not in (1, 2):
        return Problem.DHCP_HEADER.value
    if be32(message, _COOKIE) != _MAGIC:  # Plain BOOTP.
        return 0
    event, writer["keeps_case"] = writer["event"], True
    event["id"], event["mac"] = be32(message, 4), (read_mac(message, _CLIENT_MAC) if u8(message, 2) == 6 else 0)
    event["flags"] |= RELAYED if be32(message, _RELAY) else 0
    set_known_ipv4(event["subject"], be32(message, _YOUR_ADDRESS) or be32(message, _CLIENT_ADDRESS))
    problem, overload = _read_options(writer, message[_OPTIONS:], cut)
    if overload & 1 and not problem:
        problem, _ = _read_options(writer, message[_FILE:_COOKIE], False)
    if overload & 2 and not problem:
        problem, _ = _read_options(writer, message[_SERVER_NAME:_FILE], False)
    if event["dhcp_type"]:
        emit(writer, Kind.DHCP.value)
    return problem


@subroutine
def _read_options(writer: Record, options: np.ndarray, cut: bool) -> tuple[int, int]:
    """Returns a Problem, and which other fields hold options."""
    event = writer["event"]
    at = overload = problem = host_name_at = fqdn_at = 0
    while at < len(options) and u8(options, at) != _END:
        code = u8(options, at)
        if code == _PAD:
            at += 1
            continue
        if at + 2 > len(options) or at + 2 + u8(options, at + 1) > len(options):
            problem = Problem.DHCP_OPTION.value
            break
        length, at = u8(options, at + 1), at + 2
        if code == _HOST_NAME and length:
            host_name_at = host_name_at or at
        elif code == _FQDN and length > 3:
            fqdn_at = fqdn_at or at
        elif code == _TYPE and length:
            event["dhcp_type"] = u8(options, at)
        elif code == _OVERLOAD and length:
            overload = u8(options, at)
        elif length >= 4:
            _note_number(event, code, be32(options, at))
        at += length
    if cut and (problem or at == len(options)):
        problem = Problem.CUT_SHORT.value
    if host_name_at:
        keep_dotted_name(writer, options[host_name_at : host_name_at + u8(options, host_name_at - 1)])
    elif fqdn_at and not event["name_length"]:
        name = options[fqdn_at + 3 : fqdn_at + u8(options, fqdn_at - 1)]
        if not u8(options, fqdn_at) & _FQDN_IN_LABELS:
            keep_dotted_name(writer, name)
        elif not _keep_labels(writer, name):
            problem = Problem.DHCP_OPTION.value
    return problem, overload


@inlined
def _note_number(event: Record, code: int, number: int) -> None:
    if code == _REQUESTED and not event["subject"][1]:
        set_known_ipv4(event["subject"], number)
    elif code == _LEASE:
        event["lifetime"] = number
    elif code == _SERVER:
        event["dhcp_server"] = number
    elif code == _ROUTER:
        event["dhcp_router"] = number
    elif code == _MASK:
        ones = 0
        while ones < 32 and number >> 31 - ones & 1:
            ones += 1
        event["prefix_length"] = ones


@inlined
def _keep_labels(writer: Record, name: np.ndarray) -> bool:
    after, length = write_dns_name(writer, name, 0, True)
    keep_name(writer, length)
    return after >= 0


@subroutine
def read_dhcp6(writer: Record, message: np.ndarray, cut: bool) -> int:
    """The event's subject is the client's link-local address. Returns a Problem."""
    if len(message) < 4:
        return Problem.CUT_SHORT.value if cut else Problem.DHCP_HEADER.value
    event, at, writer["keeps_case"] = writer["event"], 4, True
    if u8(message, 0) not in _CLIENT_MESSAGES6:
        return 0
    while at + 4 <= len(message):
        end = at + 4 + be16(message, at + 2)
        if end > len(message):
            break
        if be16(message, at) == _FQDN6 and end > at + 5:
            if not _keep_labels(writer, message[at + 5 : end]):
                return Problem.DHCP_OPTION.value
            event["dhcp_type"], event["id"], event["mac"] = (
                u8(message, 0),
                be32(message, 0) & 0xFFFFFF,
                event["source_mac"],
            )
            event["subject"][0], event["subject"][1] = event["address"][0, 0], event["address"][0, 1]
            emit(writer, Kind.DHCP.value)
            return 0
        at = end
    return Problem.CUT_SHORT.value if cut else Problem.DHCP_OPTION.value if at < len(message) else 0
