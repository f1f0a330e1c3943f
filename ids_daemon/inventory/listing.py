"""Turning an inventory's arrays into known hosts."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ids_daemon.addresses import address_of
from ids_daemon.decode.records import SECOND, protocol_name
from ids_daemon.inventory.known_host import (
    HostName,
    KnownHost,
    NameSource,
    Service,
    merged,
    ranked,
    with_configured_names,
)
from ids_daemon.inventory.naming import mac_text, text_of
from ids_daemon.inventory.records import ANNOUNCED, ANSWERED, ASKED_FOR, LEASED, POINTER, REGISTERED

_SOURCES: dict[int, NameSource] = {
    LEASED: "dhcp",
    ANNOUNCED: "mdns",
    REGISTERED: "netbios",
    ANSWERED: "local answer",
    POINTER: "ptr",
    ASKED_FOR: "dns",
}


def known_hosts(contents: Mapping[str, np.ndarray], configured_names: Mapping[str, str]) -> list[KnownHost]:
    """From `Inventory.contents`."""
    devices = {(int(device["zone"]), int(device["mac"])): device for device in contents["device_details"]}
    services, hosts = _services(contents), []
    for (first, last), host in zip(_times(contents["hosts"]), contents["host_details"], strict=True):
        zone, address, taken_over = int(host["zone"]), str(address_of(host["address"])), int(host["taken_over"])
        if taken_over >= last and not host["mac"]:  # Its holder has moved, and nobody has used it since.
            continue
        device, names = devices.get((zone, int(host["mac"]))), [host["own_name"], host["dns_name"]]
        has_own_mac = host["mac_is_own_claim"] or (device is not None and not device["shared"])
        if has_own_mac and device is not None:
            names += [device["leased_name"], device["announced_name"]]
        hosts.append(
            KnownHost(
                addresses=[address],
                mac=mac_text(host["mac"]) if has_own_mac else None,
                names=ranked(HostName(text_of(name), _SOURCES[name["origin"]]) for name in names if name["length"]),
                first_seen=first,
                last_seen=last,
                services=[service for service in services[zone, address] if service.last_seen >= taken_over],
                zone=zone,
                taken_over={address: taken_over} if taken_over else {},
            )
        )
    return [with_configured_names(host, configured_names) for host in merged(hosts)]


def _services(contents: Mapping[str, np.ndarray]) -> dict[tuple[int, str], list[Service]]:
    services, details = defaultdict(list), contents["service_details"]
    times = _times(contents["services"])
    for place in np.lexsort((details["protocol"], details["port"])).tolist():
        address, zone, port, protocol = details[place].tolist()
        services[zone, str(address_of(address))].append(Service(protocol_name(protocol), port, *times[place]))
    return services


def _times(entries: np.ndarray) -> list[tuple[int, int]]:
    """The first and last use of each. The last is kept in whole seconds."""
    last = np.maximum(entries["last"].astype(np.int64) * SECOND, entries["first"])
    return list(zip(entries["first"].tolist(), last.tolist(), strict=True))
