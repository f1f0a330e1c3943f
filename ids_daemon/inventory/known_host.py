"""A home host as users see it. Times are microseconds since 1970."""

from collections.abc import Hashable, Iterable, Mapping
from ipaddress import ip_address
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

NameSource = Literal["config", "dhcp", "mdns", "netbios", "local answer", "ptr", "dns"]
"""Where a name can come from, the most believed first."""
_SOURCES = get_args(NameSource)


class HostName(Struct, frozen=True):
    name: str
    source: NameSource


class Service(Struct, frozen=True):
    protocol: str
    port: int
    first_seen: int
    last_seen: int


class KnownHost(Struct, frozen=True, kw_only=True):
    """One device with all its addresses, or one address whose MAC is not known."""

    addresses: list[str]
    mac: str | None = None
    vendor: str | None = None
    names: list[HostName] = []
    """The most believed first."""
    first_seen: int
    last_seen: int
    services: list[Service] = []
    zone: int = 0
    """Tells VLANs and tunnels apart under `flows.separate_vlans`."""
    taken_over: dict[str, int] = {}
    """When it got each of its addresses that another device had before."""

    @property
    def name(self) -> str | None:
        return self.names[0].name if self.names else None


def address_order(address: str) -> tuple[int, int]:
    parsed = ip_address(address)
    return parsed.version, int(parsed)


def merged(hosts: Iterable[KnownHost]) -> list[KnownHost]:
    """Join the records that have one MAC, or that have none and agree in address and name."""
    groups: dict[Hashable, list[KnownHost]] = {}
    for host in hosts:
        groups.setdefault((host.zone, host.mac or (host.addresses[0], host.name)), []).append(host)
    return [_joined(group) if len(group) > 1 else group[0] for group in groups.values()]


def with_configured_names(host: KnownHost, configured: Mapping[str, str]) -> KnownHost:
    given = [HostName(configured[key], "config") for key in (*host.addresses, host.mac) if key and key in configured]
    others = [name for name in host.names if name.source != "config"]
    return replace(host, names=ranked([*given, *others])) if given else host


def ranked(names: Iterable[HostName]) -> list[HostName]:
    return sorted(dict.fromkeys(names), key=lambda name: _SOURCES.index(name.source))


def most_notable(hosts: Iterable[KnownHost], count: int | None) -> list[KnownHost]:
    """Those that were seen last, but a bare address, which may be forged, only if there is room."""
    return sorted(hosts, key=lambda host: (not (host.mac or host.names or host.services), -host.last_seen))[:count]


def _joined(group: list[KnownHost]) -> KnownHost:
    group = sorted(group, key=lambda host: -host.last_seen)
    services: dict[tuple[int, str], Service] = {}
    for service in (service for host in group for service in host.services):
        other = services.get((service.port, service.protocol), service)
        first, last = min(service.first_seen, other.first_seen), max(service.last_seen, other.last_seen)
        services[service.port, service.protocol] = replace(service, first_seen=first, last_seen=last)
    return replace(
        group[0],
        addresses=sorted({address for host in group for address in host.addresses}, key=address_order),
        names=ranked(name for host in group for name in host.names),
        first_seen=min(host.first_seen for host in group),
        services=[services[key] for key in sorted(services)],
        taken_over={address: time for host in reversed(group) for address, time in host.taken_over.items()},
    )
