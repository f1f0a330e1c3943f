"""The inventory as Python sees it: feeding it the flow table's steps, and asking it about hosts and contacts."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ids_daemon.addresses import AddressSet, address_of
from ids_daemon.config import Config
from ids_daemon.decode.records import SECOND
from ids_daemon.flows.clock import NEVER
from ids_daemon.flows.table import Step
from ids_daemon.inventory.memory import MEMORY, Memory
from ids_daemon.inventory.naming import IDENTITY, identify_one, mac_text, spell_destination, text_of
from ids_daemon.inventory.records import (
    DESTINATION,
    DEVICE,
    DEVICE_KEY,
    FLOW_FACTS,
    HOST,
    HOST_KEY,
    MOST_PREFIXES,
    NO_ADDRESS,
    PREFIX,
    SAVED_TABLES,
    SERVICE,
    STATE,
    TABLES,
    Tables,
    key_of,
)
from ids_daemon.inventory.table import ENTRY, Table, find, new_table, remove_unused, worth
from ids_daemon.inventory.usage import take_in
from ids_daemon.jit import kernel
from ids_daemon.memory import sparse_zeros

_SERVICES_PER_HOST, _CONTACTS_PER_DESTINATION = 2, 2
WHOLE_KEY = 0  # In place of a kind of key: the number is the key.
_FLOWS_TO_JUDGE_HOME = 20
_LONGEST_MEMORY = 7 * 86_400 * SECOND


class Identity(NamedTuple):
    name: str | None = None
    mac: str | None = None


class Name(NamedTuple):
    name: str | None
    configured: bool


class Inventory:
    def __init__(self, config: Config, home: AddressSet) -> None:
        hosts, destinations = config.inventory.host_capacity, config.inventory.destination_capacity
        self.tables = Tables(
            state=np.zeros(1, STATE),
            home=home.ranges,
            prefixes=np.zeros(MOST_PREFIXES if config.detection.home_networks is None else 0, PREFIX),
            hosts=new_table(hosts),
            host_details=sparse_zeros((hosts,), HOST),
            devices=new_table(hosts),
            device_details=sparse_zeros((hosts,), DEVICE),
            services=new_table(_SERVICES_PER_HOST * hosts),
            service_details=sparse_zeros((_SERVICES_PER_HOST * hosts,), SERVICE),
            destinations=new_table(destinations),
            destination_details=sparse_zeros((destinations,), DESTINATION),
            contacts=new_table(_CONTACTS_PER_DESTINATION * destinations),
            resolved=new_table(destinations // 4),
            flows=sparse_zeros((config.flows.capacity + 1,), FLOW_FACTS),  # The last is for messages without a flow.
        )
        self.configured_names = config.inventory.names_by_host()
        self._configured_home, self._separate_vlans = home, config.flows.separate_vlans
        self.memories: dict[str, Memory] = {}
        """The detectors'. They are saved, restored and expired with the rest."""
        self._earlier_flows: Counter[str] = Counter()
        self._step: Step | None = None
        self._taken_until = -1

    def begin_step(self, step: Step) -> None:
        if not self._separate_vlans:  # As the flow table has done with the packets.
            step.names.events["zone"] = 0
        self._step, self._taken_until = step, -1
        self.tables.state[0]["event"] = self.tables.state[0]["update"] = 0

    def advance(self, until: int) -> None:
        """Take in the present step up to the end of a tick. What is then asked does not depend on the batch size."""
        if (step := self._step) and until > self._taken_until:
            self._taken_until = until
            events, text = step.names.events, step.names.text
            take_in(self.tables, events, text, step.first, step.places, step.ticks, step.updates, step.positions, until)

    def end_step(self) -> None:
        self.advance(NEVER)
        self._step = None

    def take_over(self, earlier: "Inventory") -> None:
        """Keep all that another knows, as far as there is room. The other must not be used again."""
        self._take_state(earlier.tables.state, earlier.prefixes)
        self._earlier_flows, shared = earlier._earlier_flows, []
        for name, details in TABLES.items():
            ours, theirs = getattr(self.tables, name), getattr(earlier.tables, name)
            if len(ours.entries) == len(theirs.entries):
                shared += [name, details] if details else [name]
            else:
                self._fill(name, theirs.entries[: theirs.used], getattr(earlier.tables, details) if details else None)
                ours.state["evictions"] = theirs.state["evictions"]
        shared += ["flows"] if len(self.tables.flows) == len(earlier.tables.flows) else []
        self.tables = self.tables._replace(**{name: getattr(earlier.tables, name) for name in shared})

    def contents(self) -> dict[str, np.ndarray]:
        """Views of what is worth saving. That leaves out who looked up what, and the text of destinations' names."""
        contents = {"state": self.tables.state, "prefixes": self.prefixes}
        for name, details in SAVED_TABLES.items():
            table = getattr(self.tables, name)
            contents[name] = table.entries[: table.used]
            if details:
                contents[details] = getattr(self.tables, details)[: table.used]
        for name, memory in self.memories.items():
            contents[f"{MEMORY}{name}.entries"], contents[f"{MEMORY}{name}.records"] = memory.contents()
        return contents

    def restore(self, contents: dict[str, np.ndarray]) -> None:
        """Fill a new inventory. The worthiest entries are kept if not all fit."""
        self._take_state(contents["state"], contents["prefixes"])
        self.tables.state["flows"] = self.tables.state["homeless_flows"] = 0
        for name, details in SAVED_TABLES.items():
            self._fill(name, contents[name], contents[details] if details else None)
        for name, memory in self.memories.items():
            if (records := contents.get(f"{MEMORY}{name}.records")) is not None:
                memory.restore(contents[f"{MEMORY}{name}.entries"], records)

    def expire(self, before: int) -> None:
        """Forget what was last used before this time."""
        for name, details in TABLES.items():
            rows = getattr(self.tables, details)[:, None].view(np.uint8) if details else np.empty((0, 0), np.uint8)
            remove_unused(getattr(self.tables, name), rows, before // SECOND)
        for memory in self.memories.values():
            memory.expire(max(before, int(self.tables.state[0]["now"]) - _LONGEST_MEMORY) // SECOND)

    def clear(self) -> None:
        """Forget everything, but keep counting."""
        self._earlier_flows = self.flow_counts
        self.tables.state.fill(0)
        for name in TABLES:
            getattr(self.tables, name).fill(np.empty(0, ENTRY))

    def _take_state(self, state: np.ndarray, prefixes: np.ndarray) -> None:
        prefixes = prefixes[: len(self.tables.prefixes)]
        self.tables.state[:], self.tables.prefixes[: len(prefixes)] = state, prefixes
        self.tables.state["prefixes"] = len(prefixes)

    def _fill(self, name: str, entries: np.ndarray, details: np.ndarray | None) -> None:
        table, kept = getattr(self.tables, name), np.arange(len(entries))
        if len(entries) > len(table.entries):
            kept = np.sort(np.argsort(-worth(entries), kind="stable")[: len(table.entries)])
        table.fill(entries.take(kept))
        if details is not None:
            getattr(self.tables, str(TABLES[name]))[: len(kept)] = details.take(kept)

    @property
    def began(self) -> int:
        """When it first saw traffic. Nothing can be known to be new, or old, from before then."""
        return int(self.tables.state[0]["began"])

    @property
    def sizes(self) -> dict[str, int]:
        return {name: getattr(self.tables, name).used for name in TABLES}

    @property
    def evictions(self) -> dict[str, int]:
        """By table: the entries that it gave up or turned away because it was full."""
        return {name: int(getattr(self.tables, name).state[0]["evictions"]) for name in TABLES}

    @property
    def flow_counts(self) -> Counter[str]:
        """How many flows went to a single host, and how many of those had no end at home."""
        state = self.tables.state[0]
        counts = Counter(unicast_flows=int(state["flows"]), homeless_flows=int(state["homeless_flows"]))
        counts.update(self._earlier_flows)
        return counts

    @property
    def prefixes(self) -> np.ndarray:
        return self.tables.prefixes[: self.tables.state[0]["prefixes"]]

    @property
    def home(self) -> AddressSet:
        """The configured networks, and the prefixes that the link's routers advertise at present."""
        if not len(prefixes := self.prefixes):
            return self._configured_home
        ranges = np.concatenate([self.tables.home, prefixes["range"][prefixes["until"] > self.tables.state[0]["now"]]])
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
        return _look_up(table, kind, zone, one, other, number)[1]

    def identify(self, address: np.ndarray, zone: int = 0, client: np.ndarray = NO_ADDRESS) -> Identity:
        """A home host's own name and MAC, or else the name under which the client, or anyone, reached the address."""
        found = np.empty(1, IDENTITY)
        identify_one(self.tables, int(zone), np.array(address), np.array(client), found)
        return Identity(self.names_in(found, address[None])[0].name, mac_text(found[0]["mac"]))

    def names_in(self, identities: np.ndarray, addresses: np.ndarray) -> list[Name]:
        """The names that the kernels found for these addresses, or those that the config gives them."""
        lengths, configured = identities["length"].tolist(), self.configured_names
        texts = (text_of(identities[row]) if length else None for row, length in enumerate(lengths))
        if not configured:
            return [Name(text, False) for text in texts]
        given = (
            configured.get(str(address_of(address))) or configured.get(mac_text(mac) or "")
            for address, mac in zip(addresses, identities["mac"].tolist(), strict=True)
        )
        return [Name(name or text, bool(name)) for name, text in zip(given, texts, strict=True)]

    def is_router(self, address: np.ndarray, zone: int) -> bool:
        """Whether the host's MAC also sends for other addresses."""
        if (place := _look_up(self.tables.hosts, HOST_KEY, zone, address)[0][0]) < 0:
            return False
        mac = self.tables.host_details[place]["mac"]
        place = _look_up(self.tables.devices, DEVICE_KEY, zone, NO_ADDRESS, number=mac)[0][0]
        return bool(place >= 0 and self.tables.device_details[place]["shared"])

    def destination_name(self, key: int) -> str:
        """Empty if the destination is an address, or its name has not been seen since the start or is forgotten."""
        found = np.empty(1, IDENTITY)
        spell_destination(self.tables, np.uint64(key), found)
        return text_of(found[0])


def homeless_warning(flow_counts: Mapping[str, int]) -> str | None:
    """What to say if most of these flows had no end at home."""
    flows, homeless = flow_counts["unicast_flows"], flow_counts["homeless_flows"]
    if flows < _FLOWS_TO_JUDGE_HOME or 2 * homeless <= flows:
        return None
    return (
        f"{homeless:,} of {flows:,} flows have neither end in the home networks, so attacks among those hosts count as "
        "outside noise; name your networks in detection.home_networks"
    )


def _look_up(
    table: Table, kind: int, zone: int, one: np.ndarray, other: np.ndarray = NO_ADDRESS, number: int | np.ndarray = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The place of each key or -1, and its entry or zeros."""
    parts = np.empty((max(one.size // 2, other.size // 2, np.size(number)) if one.size and other.size else 0, 5), "u8")
    parts[:, :2], parts[:, 2:4], parts[:, 4] = one, other, number
    places, entries = np.empty(len(parts), np.int64), np.zeros(len(parts), ENTRY)
    _find_all(table, kind, int(zone), parts, places, entries)
    return places, entries


@kernel
def _find_all(table: Table, kind: int, zone: int, parts: np.ndarray, places: np.ndarray, entries: np.ndarray) -> None:
    for row in range(len(parts)):
        one, other, number = parts[row, :2], parts[row, 2:4], parts[row, 4]
        places[row] = find(table, number if kind == WHOLE_KEY else key_of(kind, zone, one, other, number))
        if places[row] >= 0:
            entries[row] = table.entries[places[row]]
