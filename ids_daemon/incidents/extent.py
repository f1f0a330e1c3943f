"""Working out which hosts and ports an incident touched, in a form that is small enough to store."""

from ipaddress import IPv4Network, IPv6Network
from itertools import chain

import numpy as np

from ids_daemon.addresses import AddressSet, address_texts
from ids_daemon.decode.records import ICMP, ICMP6
from ids_daemon.incidents.candidates import Tables
from ids_daemon.incidents.flow_summary import ATTACKER, VICTIM
from ids_daemon.incidents.hosts import MAX_LISTED, HostTables
from ids_daemon.incidents.incident import Extent
from ids_daemon.model.site import MAX_PORT_RANGES

_WIDE_GAP = 16  # Times the usual step from port to port. Ports drawn at random almost never leave such a gap.


def extent_of(tables: Tables, slot: int, prefix: IPv4Network | IPv6Network | None) -> Extent:
    """A prefix stands for victims that are too many to list."""
    attackers = _listed(tables.counters.hosts, slot, ATTACKER)
    victims = _listed(tables.counters.hosts, slot, VICTIM)
    protocols, ports = _set_bits(tables.candidates[slot]["protocols"]).tolist(), _set_bits(tables.counters.ports[slot])
    if icmp := {ICMP, ICMP6}.intersection(protocols):  # Its flows are matched as port 0.
        ports = np.union1d(ports[:0] if len(icmp) == len(protocols) else ports, [0])
    if prefix and not victims:
        victims = AddressSet.of([prefix]).texts()
    first = tables.counters.hosts.listed[slot, VICTIM]
    return Extent(
        attackers, victims, protocols, port_ranges(ports), [] if victims else AddressSet(first, first).texts()
    )


def _listed(hosts: HostTables, slot: int, role: int) -> list[str] | None:
    count = hosts.counts[slot, role]["listed"]
    listed = hosts.listed[slot, role, :count]
    if count == 1:
        return address_texts(listed)
    return AddressSet(listed, listed).texts() if count <= MAX_LISTED else None


def joined(one: Extent, other: Extent) -> Extent:
    ports = np.unique(np.concatenate([np.arange(first, last + 1) for first, last in chain(one.ports, other.ports)]))
    return Extent(
        _joined_hosts(one.attackers, other.attackers),
        _joined_hosts(one.victims, other.victims),
        sorted({*one.protocols, *other.protocols}),
        port_ranges(ports),
        one.first_victims or other.first_victims,
    )


def port_ranges(ports: np.ndarray) -> list[tuple[int, int]]:
    """A few sorted ports are kept exactly. Of many, the stretches that they fill are kept.

    A job that picks its ports at random picks others next time, but from the same stretch.
    """
    steps = np.diff(ports)
    if len(ports) <= MAX_PORT_RANGES:
        breaks = np.flatnonzero(steps > 1)
    else:
        wide = np.flatnonzero(steps > _WIDE_GAP * np.median(steps))
        breaks = np.sort(wide[np.argsort(-steps[wide], kind="stable")[: MAX_PORT_RANGES - 1]])
    return [(int(run[0]), int(run[-1])) for run in np.split(ports, breaks + 1)]


def _joined_hosts(one: list[str] | None, other: list[str] | None) -> list[str] | None:
    if one is None or other is None:
        return None
    both = AddressSet.from_texts(one + other)
    return both.texts() if len(both.ranges) <= MAX_LISTED else None


def _set_bits(words: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little").view(bool))
