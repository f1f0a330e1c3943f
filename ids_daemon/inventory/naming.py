"""Saying who is at an address: the name that is believed most, and the MAC."""

from functools import lru_cache

import numpy as np

from ids_daemon.decode.records import Record
from ids_daemon.inventory.identity import copy_text
from ids_daemon.inventory.records import (
    NAME_PART,
    NO_ADDRESS,
    RESOLVED_KEY,
    Tables,
    device_key,
    find_host,
    has_own_mac,
    key_of,
)
from ids_daemon.inventory.table import find
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.text import byte_escapes

_LONGEST_TEXT = 1_024  # A name of 255 bytes, each of them escaped.
IDENTITY = np.dtype(
    [
        ("mac", "u8"),
        ("length", "i4"),
        ("is_host_name", "?"),  # It is a home host's name, and not one under which the address was reached.
        ("text", "u1", _LONGEST_TEXT),
    ],
    align=True,
)


@lru_cache(4_096)
def name_text(name: bytes) -> str:
    r"""A name from a packet, with each byte that is not a printable character written as in DNS, such as `\027`."""
    letters = name.decode(errors="surrogateescape")
    return "".join(letter if letter.isprintable() else byte_escapes(letter) for letter in letters)


def text_of(name: Record) -> str:
    """For any record that has a `text` and its `length`."""
    return name_text(name["text"][: name["length"]].tobytes())


def mac_text(mac: int) -> str | None:
    return int(mac).to_bytes(6).hex(":") if mac else None


@kernel
def identify_one(tables: Tables, zone: int, address: np.ndarray, client: np.ndarray, identities: np.ndarray) -> None:
    identify(tables, zone, address, client, identities[0])


@kernel
def spell_destination(tables: Tables, key: np.uint64, identities: np.ndarray) -> None:
    _spell_destination(tables, key, identities[0])


@subroutine
def identify(tables: Tables, zone: int, address: np.ndarray, client: np.ndarray, identity: Record) -> None:
    """A home host's name, or else the name under which the client, or anyone, reached the address."""
    identity["mac"], identity["length"], taken_over = 0, 0, 0
    place = find_host(tables, zone, address)
    if place >= 0:
        host = tables.host_details[place]
        origin, taken_over = _prefer(identity, 0, host["dns_name"]), host["taken_over"]
        origin = _prefer(identity, origin, host["own_name"])
        if has_own_mac(tables, host):
            identity["mac"], device = host["mac"], find(tables.devices, device_key(zone, host["mac"]))
            if device >= 0:
                origin = _prefer(identity, origin, tables.device_details[device]["announced_name"])
                _prefer(identity, origin, tables.device_details[device]["leased_name"])
    identity["is_host_name"] = identity["length"] > 0
    for key in (key_of(RESOLVED_KEY, zone, client, address, 0), key_of(RESOLVED_KEY, zone, NO_ADDRESS, address, 0)):
        place = -1 if identity["length"] else find(tables.resolved, key)
        if place >= 0 and tables.resolved.entries[place]["first"] >= taken_over:
            _spell_destination(tables, tables.resolved.entries[place]["value"], identity)


@inlined
def _prefer(identity: Record, origin: int, name: Record) -> int:
    """Take the name if it is believed more than one of this origin. Returns the origin of the one that stands."""
    if not name["length"] or name["origin"] <= origin:
        return origin
    copy_text(name["text"][: name["length"]], identity["text"])
    identity["length"] = min(name["length"], len(name["text"]))
    return np.int64(name["origin"])  # type: ignore[return-value]


@subroutine
def _spell_destination(tables: Tables, key: np.uint64, identity: Record) -> None:
    identity["length"], length, part = 0, 1, 0
    while part * NAME_PART < length:
        place = find(tables.destinations, key + np.uint64(part))
        if place < 0 or not tables.destination_details[place]["length"]:
            return
        copy_text(tables.destination_details[place]["text"], identity["text"][part * NAME_PART :])
        length, part = np.int64(tables.destination_details[place]["length"]), part + 1  # type: ignore[assignment]
    identity["length"] = length
