"""The inventory in the state directory: the daemon's tables, and apart from them the hosts that replays found."""

import zipfile
from ipaddress import ip_address
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from ids_daemon.inventory.known_host import KnownHost
from ids_daemon.inventory.memory import MEMORY
from ids_daemon.inventory.records import DEVICE, HOST, LEASED, PREFIX, SAVED_TABLES, SERVICE, STATE
from ids_daemon.inventory.table import ENTRY, PROVEN
from ids_daemon.store.arrays import DamagedFileError, read_arrays
from ids_daemon.store.state import StateDirectory

FORMAT_VERSION = 1
"""The file holds the records as they lie in memory, so a change to one of them needs a new format and a migration."""
_LAYOUTS = {
    "state": STATE,
    "prefixes": PREFIX,
    "host_details": HOST,
    "device_details": DEVICE,
    "service_details": SERVICE,
    **dict.fromkeys(SAVED_TABLES, ENTRY),
}
_NAMES = {"host_details": ("own_name", "dns_name"), "device_details": ("leased_name", "announced_name")}


class SavedInventory(NamedTuple):
    contents: dict[str, np.ndarray]
    """As `Inventory.contents` gives them."""
    names: bool
    """Whether names were being read."""
    configured_names: dict[str, str]


class _Versioned(msgspec.Struct):
    format_version: int


class _Facts(_Versioned):
    names: bool
    configured_names: dict[str, str]


class _ReplayedHosts(_Versioned):
    hosts: list[KnownHost]


Content = TypeVar("Content", bound=_Versioned)


def save_inventory(state: StateDirectory, saved: SavedInventory) -> None:
    """A destination that was only looked up is left out."""
    facts = msgspec.json.encode(_Facts(FORMAT_VERSION, saved.names, saved.configured_names))
    destinations = saved.contents["destinations"]
    used = destinations.take(np.flatnonzero(destinations["value"]))
    arrays = saved.contents | {"facts": np.frombuffer(facts, np.uint8), "destinations": used}
    # NumPy's own level of compression takes several times as long, and hashed keys gain nothing from it.
    with state.writing(state.inventory) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, True, 1) as npz:
        for name, array in arrays.items():
            with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_inventory(state: StateDirectory) -> SavedInventory:
    content = state.inventory.read_bytes()
    facts = _decoded(read_arrays(content, ["facts"])["facts"].tobytes(), _Facts)
    contents = read_arrays(content, _LAYOUTS, MEMORY)
    if not _fit_together(contents):
        raise DamagedFileError("its arrays do not fit together")
    return SavedInventory(contents, facts.names, facts.configured_names)


def save_replayed_hosts(state: StateDirectory, hosts: list[KnownHost]) -> None:
    with state.writing(state.replayed_hosts) as stream:
        stream.write(msgspec.json.encode(_ReplayedHosts(FORMAT_VERSION, hosts)))


def read_replayed_hosts(state: StateDirectory) -> list[KnownHost]:
    hosts = _decoded(state.replayed_hosts.read_bytes(), _ReplayedHosts).hosts
    try:
        for address in (address for host in hosts for address in host.addresses or [""]):
            ip_address(address)
    except ValueError as error:
        raise DamagedFileError(error) from error
    return hosts


def _decoded(content: bytes, kind: type[Content]) -> Content:
    try:
        if (version := msgspec.json.decode(content, type=_Versioned).format_version) != FORMAT_VERSION:
            raise DamagedFileError(f"it has format {version}, not {FORMAT_VERSION}")
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(error) from error


def _fit_together(contents: dict[str, np.ndarray]) -> bool:
    """The kernels check no index, so they must be given only what they could have written."""
    if any(contents[name].dtype != layout or contents[name].ndim != 1 for name, layout in _LAYOUTS.items()):
        return False
    return (
        len(contents["state"]) == 1
        and all(_is_memory(contents, name.rpartition(".")[0]) for name in contents if name.startswith(MEMORY))
        and all(len(contents[name]) == len(contents[details or name]) for name, details in SAVED_TABLES.items())
        and all((contents[name]["tier"] <= PROVEN).all() for name in SAVED_TABLES)
        and all((contents[table][name]["origin"] <= LEASED).all() for table in _NAMES for name in _NAMES[table])
    )


def _is_memory(contents: dict[str, np.ndarray], name: str) -> bool:
    entries, records = (contents.get(f"{name}.{part}", np.empty(())) for part in ("entries", "records"))
    fit = entries.dtype == ENTRY and entries.ndim == 1 and entries.shape == records.shape
    return fit and bool((entries["tier"] <= PROVEN).all())
