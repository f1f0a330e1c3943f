"""Learning from flow updates which hosts exist, what they serve, and who has had a successful exchange with whom."""

import numpy as np

from ids_daemon.decode.names.events import Via, records_before
from ids_daemon.decode.records import ICMP, ICMP6, SECOND, TCP, TO_GROUP, UDP, Record
from ids_daemon.flows.update import FINAL, FIRST, FORGEABLE, SAW_SYN, SAW_SYN_ACK, established, is_excused, is_proven
from ids_daemon.inventory.identity import keep_destination, note_event, prefetch_for_event, touch_host
from ids_daemon.inventory.records import (
    ADDRESS_KEY,
    CHANNEL_KEY,
    CLIENT_KEY,
    NO_ADDRESS,
    RESOLVED_KEY,
    SERVICE_KEY,
    USER_KEY,
    Tables,
    is_home,
    key_of,
    service_number,
)
from ids_daemon.inventory.table import CLAIMED, PROVEN, RECURRING, find, touch
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.memory import ahead, prefetch

_FIRST_CLIENT_PORT = 32_768
_SECOND_VISIT = 60 * SECOND


def _take_in(
    tables: Tables,
    events: np.ndarray,
    text: np.ndarray,
    first: int,
    places: np.ndarray,
    ticks: np.ndarray,
    updates: np.ndarray,
    positions: np.ndarray,
    until: int,
) -> None:
    """Go on through a step's name events and flow updates, in the order in which they arose, up to a tick."""
    state = tables.state[0]
    while state["event"] < len(events) or state["update"] < len(updates):
        next_update = positions[state["update"]] if state["update"] < len(updates) else len(places)
        if state["event"] < len(events) and _records_before(events[state["event"]]) - first <= next_update:
            event = events[state["event"]]
            if ticks[_records_before(event) - first] > until:
                return
            _set_time(state, event["time"])
            prefetch_for_event(tables, events[ahead(events, state["event"])])
            note_event(tables, event, text, -1 if event["via"] == Via.ARP.value else places[event["position"] - first])
            state["event"] += 1
        else:
            update = updates[state["update"]]
            if update["tick"] > until:
                return
            _set_time(state, update["time"] + update["clock_offset"])
            prefetch(tables.flows, updates[ahead(updates, state["update"])]["handle"], 1)
            _note_update(tables, update, text[:0])
            state["update"] += 1


take_in, take_in_within_kernel = kernel(_take_in), subroutine(_take_in)
_records_before = inlined(records_before)


@inlined
def _set_time(state: Record, time: int) -> None:
    state["began"], state["now"] = state["began"] or time, time


@inlined
def _note_update(tables: Tables, update: Record, no_name: np.ndarray) -> None:
    facts = tables.flows[update["handle"]]
    if update["new_packets"][0] + update["new_packets"][1] and not is_excused(update):
        client, server = update["address"][update["originator"]], update["address"][1 - update["originator"]]
        from_home, to_home = is_home(tables, client), is_home(tables, server)
        if update["event"] & FIRST and not update["traits"] & TO_GROUP:
            tables.state[0]["flows"] += 1
            tables.state[0]["homeless_flows"] += not (from_home or to_home)
        if from_home or to_home or _succeeded(update):
            _note_flow(tables, update, facts, from_home, to_home, no_name)
    if update["event"] & FINAL:
        facts["server_name"], facts["attempted"], facts["answered"], facts["succeeded"] = 0, False, False, False


@subroutine
def _note_flow(
    tables: Tables, update: Record, facts: Record, from_home: bool, to_home: bool, no_name: np.ndarray
) -> None:
    side, zone = update["originator"], update["zone"]
    client, server, time = update["address"][side], update["address"][1 - side], update["last"] + update["clock_offset"]
    start, succeeded = update["start"] + update["clock_offset"], _succeeded(update)
    port = 0 if update["protocol"] in (ICMP, ICMP6) else update["port"][1 - side]
    service, forgeable = service_number(update["protocol"], port), update["state"] & FORGEABLE != 0
    # Anyone can send a datagram in another's name and have it answered, so only TCP proves a client.
    tier = PROVEN if succeeded and is_proven(update) else CLAIMED
    server_tier = PROVEN if succeeded and not forgeable else CLAIMED

    since = 0
    if from_home and update["packets"][side]:
        since = _see_host(tables, zone, client, start, time, tier)
    if to_home and update["packets"][1 - side]:
        _see_host(tables, zone, server, start, time, server_tier)
        if _answered_as_server(update):
            _note_service(tables, update, facts, service, time, server_tier)
    if update["traits"] & TO_GROUP or facts["succeeded"]:
        return
    # A connection may still send its hello, which names its destination better than its address does.
    settled = succeeded or not established(update) or update["event"] & FINAL != 0
    if from_home and settled and (succeeded or not facts["attempted"]):
        facts["attempted"] = True
        _note_user(tables, update, facts["server_name"], start, since, succeeded, no_name)
    if succeeded:
        facts["succeeded"] = True
        if from_home or tier == PROVEN:
            _note_contact(tables, key_of(CHANNEL_KEY, zone, client, server, service), start, since, tier, True)
            if update["protocol"] == TCP:
                _note_contact(tables, key_of(CLIENT_KEY, zone, client, NO_ADDRESS, 0), start, since, tier, True)


@inlined
def _succeeded(update: Record) -> bool:
    """Whether data was exchanged. Where one direction is out of view, a connection that carries data will do."""
    side = update["originator"]
    if update["protocol"] != TCP:
        return update["packets"][side] > 0 and update["packets"][1 - side] > 0
    one_way = not update["packets"][1 - side] and update["state"] & SAW_SYN != 0
    return established(update) and update["payload"][side] > 0 and (update["payload"][1 - side] > 0 or one_way)


@inlined
def _answered_as_server(update: Record) -> bool:
    if update["protocol"] == TCP:
        return update["state"] & SAW_SYN_ACK != 0 and update["originator"] == update["client"]
    # After a pause in UDP, the server may be who speaks first.
    return update["protocol"] == UDP and update["port"][1 - update["originator"]] < _FIRST_CLIENT_PORT


@inlined
def _see_host(tables: Tables, zone: int, address: np.ndarray, start: int, time: int, tier: int) -> int:
    """Returns since when its present holder has had the address."""
    place = touch_host(tables, zone, address, time, tier)
    if place < 0:
        return 0
    entry = tables.hosts.entries[place]
    if not tables.host_details[place]["mac"]:
        entry["first"] = min(entry["first"], start)
    return entry["first"]


@inlined
def _note_service(tables: Tables, update: Record, facts: Record, service: int, time: int, tier: int) -> None:
    address = update["address"][1 - update["originator"]]
    place, new = touch(tables.services, key_of(SERVICE_KEY, update["zone"], address, NO_ADDRESS, service), time, tier)
    if place >= 0:
        if new:
            details = tables.service_details[place]
            details["address"][0], details["address"][1], details["zone"] = address[0], address[1], update["zone"]
            details["protocol"], details["port"] = service >> 16, service & 0xFFFF
        tables.services.entries[place]["value"] += np.uint64(not facts["answered"])
    facts["answered"] = True


@inlined
def _note_user(
    tables: Tables, update: Record, name: np.uint64, start: int, since: int, succeeded: bool, no_name: np.ndarray
) -> None:
    """The destination is the name in the flow's hello, else the name that its client looked up, else its address."""
    client, server, zone = (
        update["address"][update["originator"]],
        update["address"][1 - update["originator"]],
        update["zone"],
    )
    if not name:
        resolved = find(tables.resolved, key_of(RESOLVED_KEY, zone, client, server, 0))
        name = tables.resolved.entries[resolved]["value"] if resolved >= 0 else np.uint64(0)
    known = name != 0 and find(tables.destinations, name) >= 0
    key = name if known else key_of(ADDRESS_KEY, zone, server, NO_ADDRESS, 0)
    # One host can make up any number of names that answer, so it takes a second host, or a second visit, to prove one.
    place = keep_destination(tables, key, no_name, start, CLAIMED)
    if place >= 0:
        entry, user = tables.destinations.entries[place], key_of(USER_KEY, zone, client, NO_ADDRESS, key)
        entry["value"] += np.uint64(_note_contact(tables, user, start, since, CLAIMED, succeeded))
        if succeeded:
            proven = entry["value"] > 1 or (entry["tier"] >= RECURRING and start - entry["first"] > _SECOND_VISIT)
            keep_destination(tables, key, no_name, start, PROVEN if proven else RECURRING)


@subroutine
def _note_contact(tables: Tables, key: np.uint64, start: int, since: int, tier: int, succeeded: bool) -> bool:
    """Returns whether it is new. `first` becomes the time of the first success."""
    place, new = touch(tables.contacts, key, start, tier)
    if place >= 0:
        entry = tables.contacts.entries[place]
        if entry["first"] < since - _SECOND_VISIT:  # That was the address's previous holder.
            entry["value"] = 0
        if not entry["value"]:
            entry["first"] = start
        entry["value"] += np.uint64(succeeded)
    return new
