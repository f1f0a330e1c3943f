"""Querying the saved inventory: the daemon's, or else the hosts that replays found."""

import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ipaddress import ip_network
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ids_daemon.app.incidents import StoredIncident, page_of_incidents
from ids_daemon.config import Config, host_key
from ids_daemon.errors import UserError
from ids_daemon.inventory.known_host import KnownHost, address_order, most_notable, with_configured_names
from ids_daemon.inventory.listing import known_hosts
from ids_daemon.inventory.vendors import vendor_of
from ids_daemon.sinks.eve import timestamp
from ids_daemon.store.arrays import DamagedFileError
from ids_daemon.store.inventory import read_inventory, read_replayed_hosts
from ids_daemon.store.search import Query
from ids_daemon.store.state import StateDirectory

_TIMES = ("first_seen", "last_seen")


class HostHistory(NamedTuple):
    host: KnownHost | None
    """None for an address that only incidents know, such as an outside attacker's."""
    incidents: list[StoredIncident]
    """In order of time."""
    cut_short: bool
    """Whether the limit has left earlier incidents out."""


def saved_hosts(
    state: StateDirectory, config: Config, since: int | None = None, limit: int | None = None
) -> tuple[list[KnownHost], int]:
    """Those seen since this time, by address, and how many they are without the limit."""
    hosts = [host for host in _read(state, config) if since is None or host.last_seen >= since]
    return presented(most_notable(hosts, limit)), len(hosts)


def host_histories(state: StateDirectory, config: Config, wanted: str, limit: int | None = None) -> list[HostHistory]:
    """Of each host that has this address, MAC or name. A name's case, and its domain, may be left out."""
    key = wanted.casefold()
    with suppress(ValueError):
        key = host_key(wanted)
    histories = [
        history_of(state, host, host.addresses, Query(limit=limit))
        for host in presented(host for host in _read(state, config) if key in _keys(host))
    ]
    if not histories and _is_address(key):
        histories = [history for history in [history_of(state, None, [key], Query(limit=limit))] if history.incidents]
    if not histories:
        raise UserError(f"no host has the address, MAC or name {wanted}; `ids-daemon hosts list` shows them")
    return histories


def presented(hosts: Iterable[KnownHost]) -> list[KnownHost]:
    """With their vendors, in order of address."""
    found = (replace(host, vendor=vendor_of(host.mac)) if host.mac else host for host in hosts)
    return sorted(found, key=lambda host: (address_order(host.addresses[0]), host.first_seen))


def host_record(host: KnownHost) -> dict[str, Any]:
    """For JSON, with times as events write them."""
    record = {"name": host.name, **msgspec.to_builtins(host)}
    for timed in (record, *record["services"]):
        timed |= {field: timestamp(timed[field]) for field in _TIMES}
    return record | {"taken_over": {address: timestamp(time) for address, time in host.taken_over.items()}}


def _read(state: StateDirectory, config: Config) -> list[KnownHost]:
    state.require()
    path = state.inventory if state.inventory.exists() else state.replayed_hosts
    try:
        if path == state.inventory:
            saved = read_inventory(state)
            hosts = known_hosts(saved.contents, saved.configured_names)
        else:
            hosts = read_replayed_hosts(state)
    except FileNotFoundError:
        raise UserError(f"{state.path} has no inventory; start the daemon, or use `replay --state-dir`") from None
    except DamagedFileError as error:
        raise UserError(f"cannot read {path} ({error}); restart the daemon or replay again for a new one") from error
    configured = config.inventory.names_by_host()
    return [with_configured_names(host, configured) for host in hosts]


def _keys(host: KnownHost) -> set[str | None]:
    names = [name.name.casefold() for name in host.names]
    return {*host.addresses, host.mac, *names, *(name.partition(".")[0] for name in names)}


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(address_order(text))
    return False


def history_of(state: StateDirectory, host: KnownHost | None, addresses: Sequence[str], query: Query) -> HostHistory:
    """What happened at an address before the host got it is not the host's."""
    found, cut_short, limit = dict[str, StoredIncident](), False, query.limit
    for address in addresses if state.has_store else ():
        since = host.taken_over.get(address) if host else None
        some, more = page_of_incidents(state, dataclasses.replace(query, network=ip_network(address), since=since))
        found |= {stored.notice.incident.incident_id: stored for stored in some}
        cut_short |= more
    ordered = sorted(found.values(), key=lambda stored: stored.notice.incident.start)
    return HostHistory(host, ordered[-limit if limit else 0 :], cut_short or len(ordered) > (limit or len(ordered)))
