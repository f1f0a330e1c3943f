"""The inventory as Python sees it: feeding it the flow table's steps, and asking it about hosts and contacts."""

from typing import NamedTuple

import numpy as np

from ids_daemon.addresses import AddressSet, address_of
from ids_daemon.config import Config
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.flows.clock import NEVER
from ids_daemon.flows.table import Step
from ids_daemon.inventory.records import (
    DESTINATION,
    DEVICE,
    DEVICE_KEY,
    FLOW_FACTS,
    HOST,
    HOST_KEY,
    MOST_PREFIXES,
    NAME_PART,
    NO_ADDRESS,
    PREFIX,
    RESOLVED_KEY,
    SERVICE,
    STATE,
    Tables,
    key_of,
)
from ids_daemon.inventory.table import ENTRY, Table, find, new_table, worth
from ids_daemon.inventory.usage import take_in
from ids_daemon.jit import kernel

TABLES = {
    "hosts": "host_details",
    "devices": "device_details",
    "services": "service_details",
    "destinations": "destination_details",
    "contacts": None,
    "resolved": None,
}
"""Each table, and the array of details that lies beside it."""
_SERVICES_PER_HOST, _CONTACTS_PER_DESTINATION = 2, 2
_WHOLE_KEY = 0  # In place of a kind of key: the number is the key.


class Identity(NamedTuple):
    name: str | None = None
    mac: str | None = None


class Inventory:
    def __init__(self, config: Config, home: AddressSet) -> None:
        hosts, destinations = config.inventory.host_capacity, config.inventory.destination_capacity
        self.tables = Tables(
            state=np.zeros(1, STATE),
            home=home.ranges,
            prefixes=np.zeros(MOST_PREFIXES if config.detection.home_networks is None else 0, PREFIX),
            hosts=new_table(hosts),
            host_details=np.zeros(hosts, HOST),
            devices=new_table(hosts),
            device_details=np.zeros(hosts, DEVICE),
            services=new_table(_SERVICES_PER_HOST * hosts),
            service_details=np.zeros(_SERVICES_PER_HOST * hosts, SERVICE),
            destinations=new_table(destinations),
            destination_details=np.zeros(destinations, DESTINATION),
            contacts=new_table(_CONTACTS_PER_DESTINATION * destinations),
            resolved=new_table(destinations // 4),
            flows=np.zeros(config.flows.capacity, FLOW_FACTS),
        )
        self._configured_home, self._configured_names = home, config.inventory.names_by_host()
        self._step: Step | None = None

    def begin_step(self, step: Step) -> None:
        self._step = step
        self.tables.state[0]["event"] = self.tables.state[0]["update"] = 0

    def advance(self, until: int) -> None:
        """Take in the present step up to the end of a tick. What is then asked does not depend on the batch size."""
        if step := self._step:
            events, text = step.names.events, step.names.text
            take_in(self.tables, events, text, step.first, step.places, step.ticks, step.updates, step.positions, until)

    def end_step(self) -> None:
        self.advance(NEVER)
        self._step = None

    def take_over(self, earlier: "Inventory") -> None:
        """Keep all that another knows, as far as there is room."""
        self.restore(earlier.contents())
        if len(self.tables.flows) == len(earlier.tables.flows):
            self.tables = self.tables._replace(flows=earlier.tables.flows)

    def contents(self) -> dict[str, np.ndarray]:
        """What is worth saving, as views."""
        state = self.tables.state
        contents = {"state": state, "prefixes": self.tables.prefixes[: state[0]["prefixes"]]}
        for name, details in TABLES.items():
            table = getattr(self.tables, name)
            contents[name] = table.entries[: table.used]
            if details:
                contents[details] = getattr(self.tables, details)[: table.used]
        return contents

    def restore(self, contents: dict[str, np.ndarray], since: int = 0) -> None:
        """Replace everything by the entries that were used since this time. The worthiest are kept if not all fit."""
        prefixes = contents["prefixes"][: len(self.tables.prefixes)]
        self.tables.state[:], self.tables.prefixes[: len(prefixes)] = contents["state"], prefixes
        self.tables.state["prefixes"] = len(prefixes)
        for name, details in TABLES.items():
            table, entries = getattr(self.tables, name), contents[name]
            kept = np.flatnonzero(entries["last"] >= since // SECOND)
            if len(kept) > len(table.entries):
                kept = np.sort(kept[np.argsort(-worth(entries[kept]), kind="stable")[: len(table.entries)]])
            table.fill(entries[kept])
            if details:
                getattr(self.tables, details)[: len(kept)] = contents[details][kept]

    def clear(self) -> None:
        self.tables.state.fill(0)
        for name in TABLES:
            getattr(self.tables, name).fill(np.empty(0, ENTRY))

    @property
    def began(self) -> int:
        """When it first saw traffic. Nothing can be known to be new, or old, from before then."""
        return int(self.tables.state[0]["began"])

    @property
    def evictions(self) -> int:
        return sum(int(getattr(self.tables, name).state[0]["evictions"]) for name in TABLES)

    @property
    def home(self) -> AddressSet:
        """The configured networks, and the prefixes that the link's routers advertise at present."""
        state = self.tables.state[0]
        if not state["prefixes"]:
            return self._configured_home
        prefixes = self.tables.prefixes[: state["prefixes"]]
        ranges = np.concatenate([self.tables.home, prefixes["range"][prefixes["until"] > state["now"]]])
        return AddressSet(ranges[:, 0], ranges[:, 1])

    def entries(
        self,
        table: Table,
        kind: int,
        zone: int,
        one: np.ndarray,
        other: np.ndarray = NO_ADDRESS,
        number: int | np.ndarray = 0,
    ) -> np.ndarray:
        """The entry of each key, or zeros. The parts of the keys may be arrays, and are broadcast."""
        places = _places(table, kind, zone, one, other, number)
        found = table.entries[places]
        found[places < 0] = 0
        return found

    def identify(self, address: np.ndarray, zone: int = 0, client: np.ndarray = NO_ADDRESS) -> Identity:
        """A home host's own name and MAC, or else the name under which the client, or anyone, reached the address."""
        tables = self.tables
        name = mac = None
        if (place := _places(tables.hosts, HOST_KEY, zone, address)[0]) >= 0:
            name, mac = self.identify_host(tables.host_details[place])
        name = name or self._configured_names.get(str(address_of(address))) or self._asked_name(zone, client, address)
        return Identity(name or None, mac)

    def identify_host(self, host: Record) -> Identity:
        place = _places(self.tables.devices, DEVICE_KEY, host["zone"], NO_ADDRESS, number=host["mac"])[0]
        device = self.tables.device_details[place] if place >= 0 else None
        has_mac = host["mac_is_own_claim"] or (device is not None and not device["shared"])
        mac = int(host["mac"]).to_bytes(6).hex(":") if has_mac else None
        known = [host["own_name"], host["dns_name"]]
        if mac and device is not None:
            known += [device["leased_name"], device["announced_name"]]
        best = max(known, key=lambda name: name["origin"] if name["length"] else 0)
        configured = self._configured_names.get(str(address_of(host["address"]))) or self._configured_names.get(
            mac or ""
        )
        return Identity(configured or name_text(best["text"][: best["length"]].tobytes()) or None, mac)

    def destination_name(self, key: int) -> str:
        """Empty if the destination is an address, or has been forgotten."""
        name, length = b"", 1
        while len(name) < length:
            part = (key + len(name) // NAME_PART) % 2**64
            if (place := _places(self.tables.destinations, _WHOLE_KEY, 0, NO_ADDRESS, number=part)[0]) < 0:
                return ""
            details = self.tables.destination_details[place]
            name, length = name + details["text"].tobytes(), int(details["length"])
        return name_text(name[:length])

    def _asked_name(self, zone: int, client: np.ndarray, server: np.ndarray) -> str:
        asked = self.entries(self.tables.resolved, RESOLVED_KEY, zone, np.stack([client, NO_ADDRESS]), server)
        return next((self.destination_name(key) for key in asked["value"].tolist() if key), "")


def name_text(name: bytes) -> str:
    r"""A name from a packet, with each byte that is not a printable character written as in DNS, such as `\027`."""
    return "".join(
        letter if letter.isprintable() else "".join(f"\\{byte:03}" for byte in letter.encode(errors="surrogateescape"))
        for letter in name.decode(errors="surrogateescape")
    )


def _places(
    table: Table, kind: int, zone: int, one: np.ndarray, other: np.ndarray = NO_ADDRESS, number: int | np.ndarray = 0
) -> np.ndarray:
    parts = np.empty((max(one.size // 2, other.size // 2, np.size(number)) if one.size and other.size else 0, 5), "u8")
    parts[:, :2], parts[:, 2:4], parts[:, 4] = one, other, number
    places = np.empty(len(parts), np.int64)
    _find_all(table, kind, int(zone), parts, places)
    return places


@kernel
def _find_all(table: Table, kind: int, zone: int, parts: np.ndarray, places: np.ndarray) -> None:
    for row in range(len(parts)):
        one, other, number = parts[row, :2], parts[row, 2:4], parts[row, 4]
        places[row] = find(table, number if kind == _WHOLE_KEY else key_of(kind, zone, one, other, number))
