"""Finding the check-ins among a step's flow updates, packets and look-ups."""

from typing import NamedTuple

import numpy as np

from ids_daemon.decode.names.events import LISTED_SUFFIX, Kind, Via, records_before
from ids_daemon.decode.records import TCP, TO_GROUP, UDP, Record
from ids_daemon.detectors.beacon.tracks import (
    CONNECTIONS,
    FAILED,
    HELLOS,
    JOINED_LATE,
    LOOK_UPS,
    MILLISECOND,
    PACKETS,
    PLAIN_HTTP,
    PROXIED,
    RECEIVED,
    REQUESTS,
    SENT,
    SILENCES,
    Tracks,
    check_in,
    open_track,
)
from ids_daemon.detectors.episodes import host_key
from ids_daemon.flows.update import FINAL, FIRST, OPEN, RECORDED, SAMPLED, SAW_SYN, failed, is_excused
from ids_daemon.inventory.records import ADDRESS_KEY, NO_ADDRESS, USER_KEY, key_of, service_number
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import in_ranges
from ids_daemon.memory import ahead, prefetch
from ids_daemon.model.popularity import UNRANKED, rank_of

_PROXY_PORTS = (3_128, 8_080, 8_118, 9_090)
# Look-ups are followed by name, and every host asks the time at fixed intervals.
_DNS_PORT, _NTP_PORT, _ENCRYPTED_DNS_PORT = 53, 123, 853
_PTR = 12
_POPULAR = np.uint64(1)  # In place of a domain's hash.
_NAME_CELLS, _HOST_CELLS = 1 << 17, 1 << 16
_HAS_HTTP, _HAS_HELLO, _VIA_PROXY, _WATCHED, _SIDE_1_ASKS = (1 << bit for bit in range(5))
_FLOW = np.dtype([("key", "u8"), ("name", "u8"), ("noted", "i8")])
_BUSY = SILENCES[0] * MILLISECOND // 4  # A busy flow's requests are noted only this often.


class State(NamedTuple):
    home: np.ndarray
    ranks: np.ndarray
    domains: np.ndarray
    """By hash: a name's hash, and its domain's."""
    naming_hosts: np.ndarray
    """By hash: a host that has been seen to ask for a name."""
    marks: np.ndarray
    """By flow handle: the bits above. It is small, because each packet reads it."""
    flows: np.ndarray
    """By flow handle, if it is watched: its track and name."""

    def clear(self) -> None:
        self.naming_hosts.fill(0)
        self.marks.fill(0)


def new_state(home: np.ndarray, ranks: np.ndarray, handles: int) -> State:
    domains, hosts = np.zeros((_NAME_CELLS, 2), np.uint64), np.zeros(_HOST_CELLS, np.uint64)
    return State(home, ranks, domains, hosts, np.zeros(handles, np.uint8), np.zeros(handles, _FLOW))


class Input(NamedTuple):
    """A step, as a kernel can take it."""

    packets: np.ndarray
    """Empty where the input is flow records."""
    places: np.ndarray
    updates: np.ndarray
    positions: np.ndarray
    previews: np.ndarray
    events: np.ndarray
    first: int


_records_before = inlined(records_before)


@kernel
def find_beacons(state: State, tracks: Tracks, step: Input, fewest: int, reports: np.ndarray) -> int:
    """Go through the step in the order in which things arose. Returns how many reports it has filled.

    `reports` needs room for one from each packet, event and update.
    """
    count = event = packet = 0
    for number in range(len(step.updates) + 1):
        end = step.positions[number] if number < len(step.updates) else len(step.places)
        while True:
            due = _records_before(step.events[event]) - step.first if event < len(step.events) else end + 1
            while packet < min(due, end, len(step.packets)):
                place, packet = step.places[packet], packet + 1
                mark = state.marks[place >> 1] if place >= 0 else 0
                asks = mark & (_WATCHED | _SIDE_1_ASKS) == _WATCHED | _SIDE_1_ASKS * (place & 1)
                if asks and _request(tracks, state.flows[place >> 1], step.packets[packet - 1], fewest, reports[count]):
                    count = _keep(state, reports, count, packet, 0)
            if due > end:
                break
            prefetch(state.domains, step.events[ahead(step.events, event)]["name_hash"] % np.uint64(_NAME_CELLS), 1)
            if _note_event(state, tracks, step.events[event], step.places, step.first, fewest, reports[count]):
                count = _keep(state, reports, count, due, 0)
            event += 1
        if number < len(step.updates):
            update, seen = step.updates[number], step.previews[number]
            prefetch(state.marks, step.updates[ahead(step.updates, number)]["handle"], 1)
            relevant = state.marks[update["handle"]] & _WATCHED or (update["event"] & FIRST and seen["at_home"][0])
            if relevant and _note_update(state, tracks, update, seen, fewest, reports[count]):
                count = _keep(state, reports, count, end, update["tick"])
            if update["event"] & FINAL:
                state.marks[update["handle"]] = 0
    return count


@inlined
def _keep(state: State, reports: np.ndarray, count: int, position: int, tick: int) -> int:
    report = reports[count]
    host = host_key(report["track"]["zone"], report["track"]["address"][0])
    report["position"], report["tick"] = position, tick
    report["names_in_view"] = state.naming_hosts[host % np.uint64(_HOST_CELLS)] == host
    return count + 1


@inlined
def _note_event(
    state: State, tracks: Tracks, event: Record, places: np.ndarray, first: int, fewest: int, report: Record
) -> bool:
    kind = event["kind"]
    names_flow = kind in (Kind.HELLO.value, Kind.HTTP_HOST.value, Kind.HTTP_CONNECT.value)
    if not (names_flow or (event["via"] == Via.DNS.value and kind in (Kind.QUESTION.value, Kind.ADDRESS.value))):
        return False
    place, is_public = places[event["position"] - first], event["flags"] & LISTED_SUFFIX != 0
    if names_flow and place >= 0:
        asks_proxy = kind == Kind.HTTP_HOST.value and is_public and event["port"][1] in _PROXY_PORTS
        state.marks[place >> 1] |= _VIA_PROXY * (asks_proxy or kind == Kind.HTTP_CONNECT.value)
        state.marks[place >> 1] |= _HAS_HELLO if kind == Kind.HELLO.value else _HAS_HTTP
    if not event["name_length"]:
        return False
    host = host_key(event["zone"], event["address"][int(kind == Kind.ADDRESS.value)])
    cell = state.domains[event["name_hash"] % np.uint64(_NAME_CELLS)]
    state.naming_hosts[host % np.uint64(_HOST_CELLS)] = host
    if cell[0] != event["name_hash"]:
        popular = rank_of(state.ranks, event["domain_hash"]) < UNRANKED
        cell[0], cell[1] = event["name_hash"], _POPULAR if popular else event["domain_hash"]
    if kind != Kind.QUESTION.value or cell[1] == _POPULAR or not is_public or event["record_type"] == _PTR:
        return False
    return in_ranges(state.home, event["address"][0]) and _look_up(tracks, event, fewest, report)


@subroutine
def _look_up(tracks: Tracks, event: Record, fewest: int, report: Record) -> bool:
    """Look-ups of one name have a track of their own, since a cache gives them another rhythm than the connections."""
    key = key_of(ADDRESS_KEY, event["zone"], event["address"][0], NO_ADDRESS, event["name_hash"])
    place = open_track(tracks, key, event["time"], False)
    if place < 0:
        return False
    track = tracks.memory.records[place]
    _set_ends(track, event, 0, event["name_hash"])
    track["record_type"] = event["record_type"]
    track["counts"][LOOK_UPS] += 1
    track["counts"][PACKETS] += 1
    track["counts"][SENT] += event["size"]
    return check_in(tracks, place, event["time"], fewest, report)


@inlined
def _request(tracks: Tracks, flow: Record, packet: Record, fewest: int, report: Record) -> bool:
    """A keep-alive probe has one byte at most."""
    if packet["payload"] <= 1 or abs(packet["time"] - flow["noted"]) < _BUSY:
        return False
    flow["noted"] = packet["time"]
    place = open_track(tracks, flow["key"], packet["time"], True)
    if place < 0:
        return False
    tracks.memory.records[place]["counts"][REQUESTS] += 1
    return check_in(tracks, place, packet["time"], fewest, report)


@inlined
def _note_update(state: State, tracks: Tracks, update: Record, seen: Record, fewest: int, report: Record) -> bool:
    handle, side = update["handle"], update["originator"]
    flow, mark = state.flows[handle], state.marks[handle]
    if update["event"] & FIRST or (seen["name"] and seen["name"] != flow["name"]):  # A hello may come late.
        flow["key"], flow["name"] = _track_key(state, update, seen, mark), seen["name"]
        mark = state.marks[handle] = mark & ~_WATCHED | _WATCHED * (flow["key"] != 0) | _SIDE_1_ASKS * side
    if not mark & _WATCHED or not (update["event"] & FIRST or update["new_packets"][side]):
        return False
    return _count_flow(tracks, update, flow, mark, fewest, report)


@inlined
def _track_key(state: State, update: Record, seen: Record, mark: int) -> np.uint64:
    """0 for a flow that cannot be a beacon's."""
    side, name = update["originator"], seen["name"]
    client, port = update["address"][side], update["port"][1 - side]
    outbound = not seen["at_home"][1] or (mark & _VIA_PROXY != 0 and name != 0)
    ordinary = port == _ENCRYPTED_DNS_PORT or (update["protocol"] == UDP and port in (_DNS_PORT, _NTP_PORT))
    unusable = update["traits"] & TO_GROUP or update["state"] & SAMPLED or is_excused(update)
    if not outbound or ordinary or unusable or update["protocol"] not in (TCP, UDP):
        return np.uint64(0)
    if not name:
        service = service_number(update["protocol"], port)
        return key_of(USER_KEY, update["zone"], client, update["address"][1 - side], service)
    cell = state.domains[name % np.uint64(_NAME_CELLS)]
    domain = cell[1] if cell[0] == name else name
    return np.uint64(0) if domain == _POPULAR else key_of(USER_KEY, update["zone"], client, NO_ADDRESS, domain)


@subroutine
def _count_flow(tracks: Tracks, update: Record, flow: Record, mark: int, fewest: int, report: Record) -> bool:
    side, start, first = update["originator"], update["start"] + update["clock_offset"], update["event"] & FIRST != 0
    time = start if first else update["last"] + update["clock_offset"]
    place = open_track(tracks, flow["key"], time, update["state"] & OPEN != 0)
    if place < 0:
        return False
    track, counts = tracks.memory.records[place], tracks.memory.records[place]["counts"]
    # In records, a slice of a long connection looks like a new one, but has the same port.
    goes_on = update["state"] & RECORDED and update["protocol"] == TCP and track["port"][0] == update["port"][side]
    _set_ends(track, update, side, flow["name"])
    counts[PACKETS] += update["new_packets"][side]
    counts[SENT] += update["new_payload"][side]
    counts[RECEIVED] += update["new_payload"][1 - side]
    if not first or update["earlier_time"] or goes_on:
        return False
    joined_late = update["protocol"] == TCP and not update["state"] & SAW_SYN
    counts[CONNECTIONS] += 1
    counts[JOINED_LATE] += joined_late
    counts[FAILED] += failed(update)
    counts[PLAIN_HTTP] += mark & (_HAS_HTTP | _HAS_HELLO) == _HAS_HTTP
    counts[HELLOS] += mark & _HAS_HELLO != 0
    counts[PROXIED] += mark & _VIA_PROXY != 0
    is_bare = joined_late and (update["largest"][side] <= 1 or update["state"] & RECORDED != 0)
    return not is_bare and check_in(tracks, place, start, fewest, report)


@inlined
def _set_ends(track: Record, message: Record, side: int, name: np.uint64) -> None:
    """From a flow update or a name event."""
    for role in range(2):
        track["port"][role] = message["port"][side ^ role]
        for half in range(2):
            track["address"][role, half] = message["address"][side ^ role, half]
    track["zone"], track["interface"], track["protocol"] = message["zone"], message["interface"], message["protocol"]
    track["name"] = name
