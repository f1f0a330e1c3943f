"""What the inventory will know at each flow update of a step that it has not taken in yet.

The allow-list is applied to a whole step at once, before the inventory goes through it tick by tick. Asking the
inventory as it stands would make the result depend on where the batches end.
"""

import numpy as np

from ids_daemon.decode.names.events import Kind, Via, records_before
from ids_daemon.decode.records import Record
from ids_daemon.flows.table import Step
from ids_daemon.flows.update import CHANGED, FINAL, FIRST
from ids_daemon.inventory.identity import is_dns_answer, names_its_flow, note_prefix
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.inventory.naming import name_text
from ids_daemon.inventory.records import RESOLVED_KEY, Tables, is_home, key_of
from ids_daemon.inventory.table import find
from ids_daemon.jit import inlined, kernel
from ids_daemon.lookup import mix
from ids_daemon.memory import ahead, prefetch

PREVIEW = np.dtype(
    [
        ("name", "u8"),  # The key of the flow's server name, else of the name that its originator looked up, else 0.
        ("at_home", "u1", 2),  # The originator, and the other end.
    ],
    align=True,
)
_KEY, _NAME = range(2)
_records_before = inlined(records_before)


def preview(tables: Tables, step: Step) -> np.ndarray:
    """One record for each update. It is blank unless the update has news, and only a home host's flow gets a name."""
    scratch = tables._replace(state=tables.state.copy(), prefixes=tables.prefixes.copy())
    changes = np.zeros((1 << (3 * len(step.names.events) + len(step.updates)).bit_length(), 2), np.uint64)
    previews = np.zeros(len(step.updates), PREVIEW)
    _preview(scratch, changes, step.names.events, step.first, step.places, step.updates, step.positions, previews)
    return previews


def previewed_names(inventory: Inventory, step: Step, keys: np.ndarray) -> list[str]:
    """The text of each name. The inventory does not have those yet that are new in this step."""
    events = step.names.events
    places = np.flatnonzero(np.isin(events["name_hash"], keys) & (events["name_length"] > 0))
    in_step = dict(zip(events["name_hash"][places].tolist(), places.tolist(), strict=True))
    return [
        name_text(step.names.name(events[in_step[key]]).lower()) if key in in_step else inventory.destination_name(key)
        for key in keys.tolist()
    ]


@kernel
def _preview(
    tables: Tables,
    changes: np.ndarray,
    events: np.ndarray,
    first: int,
    places: np.ndarray,
    updates: np.ndarray,
    positions: np.ndarray,
    previews: np.ndarray,
) -> None:
    """`changes` is a hash table of the names that the step gives to flows and to pairs of client and server."""
    done, seed = 0, tables.resolved.state[0]["seed"]
    for number in range(len(updates)):
        while done < len(events) and _records_before(events[done]) - first <= positions[number]:
            event, done = events[done], done + 1
            place = -1 if event["via"] == Via.ARP.value else places[event["position"] - first]
            source, destination, name = event["address"][0], event["address"][1], event["name_hash"]
            if names_its_flow(event, place):
                _change(changes, seed, _flow_key(place >> 1), name)
                _change(changes, seed, key_of(RESOLVED_KEY, event["zone"], source, destination, 0), name)
            elif is_dns_answer(event, place) and event["kind"] == Kind.ADDRESS.value:
                _change(changes, seed, key_of(RESOLVED_KEY, event["zone"], destination, event["subject"], 0), name)
            elif event["kind"] == Kind.PREFIX.value:
                note_prefix(tables, event)
        update, seen = updates[number], previews[number]
        flow = _flow_key(update["handle"])
        prefetch(tables.flows, updates[ahead(updates, number)]["handle"], 1)
        if update["event"] & (CHANGED | FIRST):
            client, server = update["address"][update["originator"]], update["address"][1 - update["originator"]]
            tables.state[0]["now"] = update["time"] + update["clock_offset"]
            seen["at_home"][0], seen["at_home"][1] = is_home(tables, client), is_home(tables, server)
            if seen["at_home"][0]:
                seen["name"] = _name_of(tables, changes, seed, update, client, server)
        # A later flow may take the handle in this step.
        if update["event"] & FINAL and (done or tables.flows[update["handle"]]["server_name"]):
            cell = changes[_cell(changes, seed, flow)]
            if cell[_KEY] or tables.flows[update["handle"]]["server_name"]:
                cell[_KEY], cell[_NAME] = flow, 0


@inlined
def _name_of(
    tables: Tables, changes: np.ndarray, seed: np.uint64, update: Record, client: np.ndarray, server: np.ndarray
) -> np.uint64:
    cell = changes[_cell(changes, seed, _flow_key(update["handle"]))]
    name = cell[_NAME] if cell[_KEY] else tables.flows[update["handle"]]["server_name"]
    if name:
        return name
    pair = key_of(RESOLVED_KEY, update["zone"], client, server, 0)
    cell = changes[_cell(changes, seed, pair)]
    place = -1 if cell[_KEY] else find(tables.resolved, pair)
    return tables.resolved.entries[place]["value"] if place >= 0 else cell[_NAME]


@inlined
def _flow_key(handle: int) -> np.uint64:
    return np.uint64(handle + 1)


@inlined
def _change(changes: np.ndarray, seed: np.uint64, key: np.uint64, name: np.uint64) -> None:
    cell = changes[_cell(changes, seed, key)]
    cell[_KEY], cell[_NAME] = key, name


@inlined
def _cell(changes: np.ndarray, seed: np.uint64, key: np.uint64) -> np.uint64:
    """Where the key is, or would go."""
    mask = np.uint64(len(changes) - 1)
    cell = mix(seed, key) & mask
    while changes[cell, _KEY] and changes[cell, _KEY] != key:
        cell = cell + np.uint64(1) & mask
    return cell
