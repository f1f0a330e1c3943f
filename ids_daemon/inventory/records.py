"""The inventory's tables, and the keys of their entries."""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.inventory.table import Table, find
from ids_daemon.jit import inlined
from ids_daemon.lookup import in_ranges, mix

LONGEST_HOST_NAME = 95
NAME_PART = 94
"""A destination's longer name goes on in further entries."""
MOST_PREFIXES = 64

# Where a host's name came from, the least believed first.
ASKED_FOR, POINTER, ANSWERED, REGISTERED, ANNOUNCED, LEASED = range(1, 7)
_NAME = np.dtype([("origin", "u1"), ("length", "u1"), ("text", "u1", LONGEST_HOST_NAME)])

HOST = np.dtype(
    [
        ("address", "u8", 2),
        ("mac", "u8"),
        ("taken_over", "i8"),  # When the address last changed hands, or 0.
        ("zone", "u4"),
        ("device_is_proven", "?"),
        ("mac_is_own_claim", "?"),  # From DHCP or its own ARP question. Any other MAC may be a router's.
        ("own_name", _NAME),  # What it calls itself, where its MAC is not known.
        ("dns_name", _NAME),
    ],
    align=True,
)
DEVICE = np.dtype(
    [
        ("mac", "u8"),
        ("address", "u8", 2),  # Its IPv4 address.
        ("address_time", "i8"),
        ("zone", "u4"),
        ("shared", "?"),  # It sends for several addresses, as a router does.
        ("leased_name", _NAME),
        ("announced_name", _NAME),
    ],
    align=True,
)
SERVICE = np.dtype([("address", "u8", 2), ("zone", "u4"), ("port", "u2"), ("protocol", "u1")], align=True)
DESTINATION = np.dtype([("length", "u2"), ("text", "u1", NAME_PART)])
"""A name. An address has no text: its key is enough."""
PREFIX = np.dtype([("range", "u8", (2, 2)), ("until", "i8")])
FLOW_FACTS = np.dtype([("server_name", "u8"), ("attempted", "?"), ("answered", "?"), ("succeeded", "?")], align=True)
STATE = np.dtype([(name, "i8") for name in ("event", "update", "began", "now", "prefixes", "flows", "homeless_flows")])

# The kinds of key.
(
    HOST_KEY,  # A home address.
    DEVICE_KEY,  # A MAC.
    SERVICE_KEY,  # A home address, with a protocol and port.
    ADDRESS_KEY,  # A destination that has no name.
    USER_KEY,  # A home host and a destination.
    CLIENT_KEY,  # Any host that has had a successful exchange.
    CHANNEL_KEY,  # Any client, a server's address, and a protocol and port.
    RESOLVED_KEY,  # A client and the address that it was given for a name. Without a client: any that was.
) = range(1, 9)
NO_ADDRESS = np.zeros(2, np.uint64)


TABLES = {
    "hosts": "host_details",
    "devices": "device_details",
    "services": "service_details",
    "destinations": "destination_details",
    "contacts": None,
    "resolved": None,
}
"""Each table, and the array of details that lies beside it."""
SAVED_TABLES = {name: details for name, details in TABLES.items() if name != "resolved"} | {"destinations": None}


class Tables(NamedTuple):
    """Each array of details lies beside the table before it, place by place."""

    state: np.ndarray
    home: np.ndarray
    """The ranges of the home networks that are known from the start."""
    prefixes: np.ndarray
    """Those that routers have advertised. It is empty if none may be learned."""
    hosts: Table
    host_details: np.ndarray
    devices: Table
    device_details: np.ndarray
    services: Table
    """The value counts the flows that were answered."""
    service_details: np.ndarray
    destinations: Table
    """By name or address. The value counts the home hosts that use it, and is 0 for a name that was only looked up."""
    destination_details: np.ndarray
    contacts: Table
    """Users, clients and channels. The value counts successful exchanges."""
    resolved: Table
    """The value is the key of the name."""
    flows: np.ndarray
    """By flow handle."""


@inlined
def key_of(kind: int, zone: int, one: np.ndarray, other: np.ndarray, number: int | np.uint64) -> np.uint64:
    """From up to two addresses and a number. Saved inventories hold these keys, so this must not change."""
    return mix(mix(mix(mix(mix(np.uint64(zone << 8 | kind), one[0]), one[1]), other[0]), other[1]), number)


@inlined
def find_host(tables: Tables, zone: int, address: np.ndarray) -> int:
    return find(tables.hosts, key_of(HOST_KEY, zone, address, NO_ADDRESS, 0))


@inlined
def device_key(zone: int, mac: np.uint64) -> np.uint64:
    return key_of(DEVICE_KEY, zone, NO_ADDRESS, NO_ADDRESS, mac)


@inlined
def has_own_mac(tables: Tables, host: Record) -> bool:
    """Whether the MAC that the host's packets come from is its own, and not a router's."""
    device = find(tables.devices, device_key(host["zone"], host["mac"]))
    return host["mac_is_own_claim"] or (device >= 0 and not tables.device_details[device]["shared"])


@inlined
def service_number(protocol: int, port: int) -> int:
    return protocol << 16 | port


@inlined
def is_home(tables: Tables, address: np.ndarray) -> bool:
    if in_ranges(tables.home, address):
        return True
    for place in range(tables.state[0]["prefixes"]):
        prefix = tables.prefixes[place]
        if prefix["range"][0, 0] <= address[0] <= prefix["range"][1, 0] and tables.state[0]["now"] < prefix["until"]:
            return True
    return False
