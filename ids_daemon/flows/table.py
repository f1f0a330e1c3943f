"""The bounded two-way flow table: packets in, flow updates out."""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ids_daemon.config import FlowSettings
from ids_daemon.decode.names.events import NO_NAMES, Names, join_names, records_before, select_names
from ids_daemon.decode.records import END, PACKET, QUOTE, REAL, SECOND, TICK, Record
from ids_daemon.flows import index
from ids_daemon.flows.clock import JUMP, NEVER, NEW, TICK_LENGTH, new_links, reconcile, set_timer
from ids_daemon.flows.duplicates import is_duplicate, new_recent_packets
from ids_daemon.flows.lifecycle import (
    COUNTERS,
    FIRST_UPDATE_TICKS,
    STATE,
    Table,
    end_replaced,
    evict,
    finish_all,
    idle_limit,
    run_timers,
    wake,
)
from ids_daemon.flows.record import (
    FLOW,
    FLOW_LINES,
    PACKET_LINES,
    add_packet,
    begin,
    note_icmp_error,
    renew,
    starts_new_connection,
)
from ids_daemon.flows.update import CLOSED, FLOW_UPDATE, OBSERVED, total_packets
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.memory import aligned_zeros, prefetch

UPDATES_PER_STEP = 8_192
DONE, _UPDATES_FULL, _NEEDS_NEXT_PACKET = range(3)
_AHEAD = 6
LOOK_AHEAD = 2 * _AHEAD
TIMEOUTS = ("idle_timeout", "tcp_idle_timeout", "closed_timeout", "active_timeout")


class Step(NamedTuple):
    """A run of packets and the updates made among them. The arrays are valid until the next step."""

    packets: np.ndarray
    places: np.ndarray
    """For each packet record: 2 * its flow's handle + its side; -1 if it joined no flow."""
    updates: np.ndarray
    positions: np.ndarray
    """For each update: how many of the records came before it."""
    ticks: np.ndarray
    """ticks[n] is the tick that is under way after n packet records."""
    names: Names
    """The events among these records. Their positions count from the start of the batch."""
    first: int
    """The first record's position in its batch."""


class FlowTable:
    record_type = PACKET
    counter_names: tuple[str, ...] = (*COUNTERS, "wild_timestamps", "clock_steps", "open_flows")

    def __init__(self, settings: FlowSettings, seed: int | None = None) -> None:
        self.capacity = settings.capacity
        flows, updates = aligned_zeros((self.capacity,), FLOW), aligned_zeros((UPDATES_PER_STEP,), FLOW_UPDATE)
        self._table = Table(
            state=np.zeros(1, STATE),
            flows=flows,
            cells=index.new_index(self.capacity),
            links=new_links(self.capacity),
            free_slots=np.arange(self.capacity, dtype=np.int32),
            updates=updates,
            positions=np.zeros(UPDATES_PER_STEP, np.int32),
            observed=_observed_part(flows),
            observed_of_updates=_observed_part(updates),
            replaced=np.zeros(1, FLOW),
            recent_packets=new_recent_packets(),
        )
        self.state = self._table.state[0]
        self.state["seed"] = secrets.randbits(64) if seed is None else seed
        self.configure(settings)
        self._held, self._held_names = np.empty(0, self.record_type), NO_NAMES

    def configure(self, settings: FlowSettings) -> None:
        """Apply every setting but the capacity."""
        for name in TIMEOUTS:
            self.state[name] = getattr(settings, name) * SECOND
        self.state["separate_vlans"], self.state["drop_duplicates"] = settings.separate_vlans, settings.drop_duplicates

    def track(self, packets: np.ndarray, names: Names = NO_NAMES) -> Iterator[Step]:
        """Packets may be changed in place. After an END record the table is empty, and its clock starts again."""
        if len(self._held):
            names = join_names([self._held_names, names])
            names.events["position"][len(self._held_names.events) :] += len(self._held)
            packets, self._held = np.concatenate([self._held, packets]), self._held[:0]
        places, ticks = np.empty(len(packets), np.int32), np.empty(len(packets) + 1, np.int64)
        event_order, first, first_event = records_before(names.events), 0, 0
        while first < len(packets) or first_event < len(names.events):
            used, status = self._advance(packets[first:], places, ticks)
            end, count = first + used, self.state["updates"]
            end_event = int(np.searchsorted(event_order, end, "right"))
            updates, positions = self._table.updates[:count], self._table.positions[:count]
            own_names = names._replace(events=names.events[first_event:end_event])
            yield Step(packets[first:end], places[:used], updates, positions, ticks[: used + 1], own_names, first)
            first, first_event = end, end_event
            if status == _NEEDS_NEXT_PACKET:
                self._held = packets[first:].copy()
                self._held_names = select_names(names, np.arange(first_event, len(names.events)))
                self._held_names.events["position"] -= first
                return

    @property
    def tick(self) -> int:
        """The latest tick whose updates have all been handed on."""
        return int(self.state["tick"])

    @property
    def time(self) -> int:
        return int(self.state["clock"])

    def restart_clock(self) -> None:
        self.state["started"] = self.state["clock"] = self.state["tick"] = 0
        if self.state["drop_duplicates"]:
            self._table.recent_packets.fill(0)

    def counters(self) -> dict[str, int]:
        return {name: int(self.state[name]) for name in self.counter_names}

    def _advance(self, records: np.ndarray, places: np.ndarray, ticks: np.ndarray) -> tuple[int, int]:
        """How many records it took before the step was full, and why it stopped."""
        return _track(self._table, records, places, ticks)


def _observed_part(records: np.ndarray) -> np.ndarray:
    offset = records["address"].ctypes.data - records.ctypes.data
    return np.ndarray(records.shape, OBSERVED, records.data, offset, records.strides)


@kernel
def _track(table: Table, packets: np.ndarray, places: np.ndarray, ticks: np.ndarray) -> tuple[int, int]:
    state, flows, cells = table.state[0], table.flows, table.cells
    state["updates"] = 0
    excused_error = False  # Set by a QUOTE, for the ICMP error that follows it.
    for position in range(-LOOK_AHEAD, len(packets)):
        prefetch_ahead(table, packets, places, position)  # `places` holds a packet's hash until its turn.
        if position < 0:
            continue
        packet, kind, hashed = packets[position], packets[position]["kind"], places[position]
        places[position], ticks[position], state["position"] = -1, state["tick"] + 1, position
        status = move_clock(table, packets, position, excused_error)
        if status != DONE:
            return position, status
        if kind in (TICK, END):
            continue
        now = packet["time"] - state["shift"]
        state["out_of_order"] += kind == REAL and now < state["clock"]

        slot, side = index.find(cells, flows, hashed, packet)
        if kind == QUOTE:
            known = slot >= 0 and position + 1 < len(packets)
            excused_error = known and note_icmp_error(flows[slot], side, packets[position + 1])
            continue
        if state["drop_duplicates"] and is_duplicate(table.recent_packets, packet, now):
            state["duplicates"] += 1
            excused_error = False
            continue
        if slot < 0 or _is_over(state, flows[slot], packet, side, now):
            slot, side = _open_flow(table, packet, hashed, now, slot, side), 0

        flow = flows[slot]
        was_closed = flow["state"] & CLOSED
        add_packet(flow, packet, side, now)
        state["payload_bytes"] += packet["payload"]
        places[position] = 2 * slot + side
        if excused_error:
            flow["excused"] += 1
        excused_error = False
        closing = flow["state"] & CLOSED != was_closed
        if closing or total_packets(flow) >= flow["wake_at"]:
            wake(table, flow, closing)
    ticks[len(packets)] = state["tick"] + 1
    return len(packets), DONE


@inlined
def move_clock(table: Table, records: np.ndarray, position: int, has_room: bool) -> int:
    """Fire the timers up to this record's time. Returns DONE, or else why the step ends before the record."""
    state, record = table.state[0], records[position]
    if record["kind"] == END:
        return DONE if run_timers(table, state["clock"] // TICK_LENGTH) and finish_all(table) else _UPDATES_FULL
    if record["kind"] == TICK and not state["started"]:
        return DONE
    far = abs(record["time"] - state["shift"] - state["clock"]) > JUMP
    if (far or not state["started"]) and not reconcile(state, records, position):
        return _NEEDS_NEXT_PACKET
    now = record["time"] - state["shift"]
    if now >= (state["tick"] + 1) * TICK_LENGTH and not run_timers(table, now // TICK_LENGTH):
        return _UPDATES_FULL
    if state["updates"] == len(table.updates) and not has_room:  # A new flow may evict one.
        return _UPDATES_FULL
    state["clock"] = max(state["clock"], now)
    return DONE


@inlined
def prefetch_ahead(table: Table, packets: np.ndarray, hashes: np.ndarray, position: int) -> None:
    """Hash a coming packet and fetch its cell of the index, and fetch the flow of a nearer one."""
    far, near, mask = np.uint64(position + LOOK_AHEAD), np.uint64(position + _AHEAD), len(table.cells) - 1
    if far < np.uint64(len(packets)):
        if not table.state[0]["separate_vlans"]:
            packets[far]["zone"] = 0
        hashes[far] = index.flow_hash(table.state[0]["seed"], packets[far])
        prefetch(table.cells, hashes[far] & mask, 1)
    if near < np.uint64(len(packets)):
        prefetch(table.flows, index.likely_slot(table.cells, hashes[near]), PACKET_LINES)


@inlined
def _is_over(state: Record, flow: Record, packet: Record, side: int, now: int) -> bool:
    timed_out = now - flow["last"] >= idle_limit(state, flow) or now - flow["start"] > state["active_timeout"]
    return timed_out or starts_new_connection(flow, packet, side, now)


@subroutine
def _open_flow(table: Table, packet: Record, hashed: int, now: int, earlier_slot: int, earlier_side: int) -> int:
    state = table.state[0]
    goes_on = False
    if earlier_slot >= 0:
        earlier = table.flows[earlier_slot]
        goes_on = now - earlier["last"] < idle_limit(state, earlier) and not earlier["state"] & CLOSED
        goes_on = goes_on and not starts_new_connection(earlier, packet, earlier_side, now)
        table.replaced[0] = earlier  # Its slot may be the one that is evicted below.
        end_replaced(table, earlier)
    slot = allocate_flow(table, packet, hashed, now)
    table.flows[slot]["first_flags"] = packet["flags"]
    if goes_on:
        renew(table.flows[slot], table.replaced[0], earlier_side)
    return slot


@inlined
def allocate_flow(table: Table, packet: Record, hashed: int, now: int) -> int:
    """Begin a flow between the ends of this packet or flow record, and return its slot."""
    state = table.state[0]
    if state["open_flows"] == len(table.flows):
        evict(table)
    slot = table.free_slots[state["open_flows"]]
    state["open_flows"] += 1
    state["flows"] += 1
    if state["open_flows"] + 2 < len(table.flows):
        prefetch(table.flows, table.free_slots[state["open_flows"] + 2], FLOW_LINES)
    table.flows[slot] = _BLANK[0]
    flow = table.flows[slot]
    begin(flow, packet, now)
    flow["handle"], flow["hash"], flow["flow_id"] = slot, hashed, state["flows"]
    flow["clock_offset"], flow["wake_at"] = state["shift"], NEVER
    index.insert(table.cells, hashed, slot)
    set_timer(state, table.links, flow, NEW, state["tick"] + FIRST_UPDATE_TICKS)
    return slot


_BLANK = np.zeros(1, FLOW)
