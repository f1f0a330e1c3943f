"""What the inventory will know at each flow update of a step that it has not taken in yet.

The allow-list is applied to a whole step at once, before the inventory goes through it tick by tick. Asking the
inventory as it stands would make the result depend on where the batches end.
"""

import numpy as np

from ids_daemon.decode.names.events import Kind, Via, records_before
from ids_daemon.flows.table import Step
from ids_daemon.flows.update import FINAL
from ids_daemon.inventory.identity import is_dns_answer, names_its_flow, note_prefix
from ids_daemon.inventory.inventory import Inventory
from ids_daemon.inventory.naming import name_text
from ids_daemon.inventory.records import NO_ADDRESS, RESOLVED_KEY, Tables, is_home, key_of
from ids_daemon.inventory.table import CLAIMED, Table, find, new_table, touch
from ids_daemon.jit import inlined, kernel

PREVIEW = np.dtype(
    [
        ("name", "u8"),  # The key of the flow's server name, else of the name that its originator looked up, else 0.
        ("at_home", "u1", 2),  # The originator, and the other end.
    ],
    align=True,
)
_FLOW_KEY = 0
_records_before = inlined(records_before)


def preview(tables: Tables, step: Step) -> np.ndarray:
    """One record for each update. The inventory is not changed."""
    scratch = tables._replace(state=tables.state.copy(), prefixes=tables.prefixes.copy())
    changes = new_table(2 * len(step.names.events) + len(step.updates) + 1)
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
    changes: Table,
    events: np.ndarray,
    first: int,
    places: np.ndarray,
    updates: np.ndarray,
    positions: np.ndarray,
    previews: np.ndarray,
) -> None:
    """`changes` gathers the names that the step gives to flows and to pairs of client and server."""
    done = 0
    for number in range(len(updates)):
        while done < len(events) and _records_before(events[done]) - first <= positions[number]:
            event, done = events[done], done + 1
            place = -1 if event["via"] == Via.ARP.value else places[event["position"] - first]
            source, destination, name = event["address"][0], event["address"][1], event["name_hash"]
            if names_its_flow(event, place):
                _change(changes, _flow_key(place >> 1), name)
                _change(changes, key_of(RESOLVED_KEY, event["zone"], source, destination, 0), name)
            elif is_dns_answer(event, place) and event["kind"] == Kind.ADDRESS.value:
                _change(changes, key_of(RESOLVED_KEY, event["zone"], destination, event["subject"], 0), name)
            elif event["kind"] == Kind.PREFIX.value:
                note_prefix(tables, event)
        update, seen = updates[number], previews[number]
        client, server = update["address"][update["originator"]], update["address"][1 - update["originator"]]
        tables.state[0]["now"] = update["time"] + update["clock_offset"]
        seen["at_home"][0], seen["at_home"][1] = is_home(tables, client), is_home(tables, server)
        flow, pair = _flow_key(update["handle"]), key_of(RESOLVED_KEY, update["zone"], client, server, 0)
        name = _value(changes, flow, tables.flows[update["handle"]]["server_name"])
        seen["name"] = name or _value(changes, pair, _value(tables.resolved, pair, np.uint64(0)))
        if update["event"] & FINAL:
            _change(changes, flow, np.uint64(0))


@inlined
def _flow_key(handle: int) -> np.uint64:
    return key_of(_FLOW_KEY, 0, NO_ADDRESS, NO_ADDRESS, handle)


@inlined
def _change(changes: Table, key: np.uint64, name: np.uint64) -> None:
    changes.entries[touch(changes, key, 0, CLAIMED)[0]]["value"] = name


@inlined
def _value(table: Table, key: np.uint64, default: np.uint64) -> np.uint64:
    place = find(table, key)
    return table.entries[place]["value"] if place >= 0 else default
