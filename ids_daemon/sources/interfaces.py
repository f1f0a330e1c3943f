"""What the kernel says about network interfaces. It is asked directly: /sys may show another network namespace."""

import ctypes
import fcntl
import socket
import struct
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Literal

import psutil

from ids_daemon.config import ANY
from ids_daemon.errors import UserError

LinkState = Literal["up", "without carrier", "down", "missing"]

HARDWARE_ETHERNET, HARDWARE_LOOPBACK = 1, 772
_GET_FLAGS, _GET_HARDWARE, _GET_INDEX, _ETHTOOL = 0x8913, 0x8927, 0x8933, 0x8946
_NEW_LINK, _GET_LINK, _REQUEST, _ALTERNATIVE_NAME = 16, 18, 1, 53  # From linux/rtnetlink.h and linux/if_link.h.
_UP, _RUNNING = 0x01, 0x40
_LONGEST_NAME, _LONGEST_ALTERNATIVE_NAME = 15, 127
_SHORTEST_PREFIX = {4: 16, 6: 48}  # By IP version. Anything larger is not one site's link.
_MERGING_OFFLOADS = {"gro": (0x2B, 1), "lro": (0x25, 1 << 15)}  # ethtool's command, and the bit of its answer.


def link_state(name: str) -> LinkState:
    if name == ANY:
        return "up"
    try:
        flags = _number(name, _GET_FLAGS)
    except (OSError, ValueError):
        return "missing"
    return "down" if not flags & _UP else "up" if flags & _RUNNING else "without carrier"


def interface_index(name: str) -> int | None:
    """The same for every name that an interface has."""
    try:
        return struct.unpack_from("i", _ask(name, _GET_INDEX))[0]
    except (OSError, ValueError):
        return None


def short_name(name: str) -> str:
    """An alternative name may be too long for the ordinary calls. Then this gives the interface's main name."""
    if len(name.encode()) <= _LONGEST_NAME or "\0" in name:
        return name
    text = name.encode()[: _LONGEST_ALTERNATIVE_NAME + 1] + b"\0"
    attribute = struct.pack("HH", 4 + len(text), _ALTERNATIVE_NAME) + text + bytes(-len(text) % 4)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as handle:
        handle.send(struct.pack("IHH24x", 32 + len(attribute), _GET_LINK, _REQUEST) + attribute)
        kind, index = struct.unpack_from("4xH14xi", handle.recv(1 << 16))
    return socket.if_indextoname(index) if kind == _NEW_LINK else name


def require_interface(name: str) -> None:
    if link_state(name) == "missing":
        known = ", ".join([*(name for _, name in socket.if_nameindex()[:20]), ANY])
        raise UserError(f"there is no interface {name}; use one of {known}, or set capture.wait_for_interfaces")


def has_ethernet_header(name: str) -> bool:
    return name != ANY and _number(name, _GET_HARDWARE) in (HARDWARE_ETHERNET, HARDWARE_LOOPBACK)


def merging_offloads(name: str) -> list[str]:
    """The offloads in force that merge packets before capture sees them, by ethtool's names."""
    found = []
    for offload, (command, bit) in _MERGING_OFFLOADS.items():
        value = (ctypes.c_uint32 * 2)(command)
        try:
            _ask(name, _ETHTOOL, struct.pack("P", ctypes.addressof(value)))
        except OSError:  # The driver has no such setting.
            continue
        if value[1] & bit:
            found.append(offload)
    return found


def own_networks() -> list[str]:
    """What counts as home on account of this host's own addresses."""
    networks = (
        home_around(each.address.partition("%")[0], each.netmask)
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6)
    )
    return list(dict.fromkeys(networks))


def home_around(address: str, netmask: str | None) -> str:
    """The address's subnet, or the address alone where strangers are likely to share that subnet.

    A public IPv4 subnet is usually a hosting or access provider's, and no size tells the operator's own from those.
    """
    own = ip_address(address)
    length = int(ip_address(netmask)).bit_count() if netmask else own.max_prefixlen
    shared = length < _SHORTEST_PREFIX[own.version] or (own.version == 4 and own.is_global)
    return str(ip_network((own, own.max_prefixlen if shared else length), strict=False))


def default_interface() -> str:
    """The interface of the preferred IPv4 default route."""
    routes = (line.split() for line in Path("/proc/self/net/route").read_text(errors="replace").splitlines()[1:])
    defaults = [(int(metric), name) for name, _, _, _, _, _, metric, mask, *_ in routes if not int(mask, 16)]
    if not defaults:
        raise UserError("no interface is named and there is no default route; give one with -i or capture.interfaces")
    return min(defaults)[1]


def _number(name: str, request: int) -> int:
    return struct.unpack_from("H", _ask(name, request))[0]


def _ask(name: str, request: int, argument: bytes = b"") -> bytes:
    encoded = short_name(name).encode()
    if len(encoded) > _LONGEST_NAME or b"\0" in encoded or b":" in encoded:  # The kernel would cut it to another's.
        raise ValueError(name)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        return fcntl.ioctl(handle, request, struct.pack("16s24s", encoded, argument))[16:]
