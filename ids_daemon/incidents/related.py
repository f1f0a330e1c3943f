"""Counting an attack's flows that were not flagged: its first ones, later news of its own, and a login that worked."""

import numpy as np

from ids_daemon.decode.records import SECOND, Record
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.flows.update import FIRST, LOGGED_IN, NO_HANDLE, WAS_SERVED
from ids_daemon.incidents.candidates import (
    FLOODING,
    GUESSING,
    HOLDING,
    PROBING,
    Tables,
    key_of,
    lead_of,
    rule_of,
    touch,
)
from ids_daemon.incidents.counters import count_flow, has_port, is_counted, mark_of, mostly_failed, retract_flow
from ids_daemon.incidents.flow_summary import (
    ATTACKER,
    HOME_PROBES,
    OUTSIDE_PROBES,
    RING_SIZE,
    RINGS,
    VICTIM,
    ring_of,
    same_host,
    tags_of,
)
from ids_daemon.incidents.hosts import find_top, is_listed
from ids_daemon.incidents.screening import is_bystander, is_innocent
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import locate

_SCAN_PAUSE = 60 * TICKS_PER_SECOND  # After this long without a finding, a source's probes are not part of its scan.
_FLOOD_ONSET = 3 * SECOND  # Before this, other sources' failed flows are not taken for the start of a flood.
_SPRAY_VICTIMS, _GUESS_LENGTH_TOLERANCE = 3, 24


@subroutine
def count_earlier_flows(tables: Tables, slot: int) -> None:
    """An attack's first flows look innocent on their own. Count, once, those that resemble the flagged ones."""
    candidate, rule, recent = tables.candidates[slot], rule_of(tables, slot), tables.recent
    if candidate["looked_back"]:
        return
    candidate["looked_back"] = True
    recent.summaries[-1] = lead_of(tables, slot)  # Counting may displace the original.
    lead, since = recent.summaries[-1], candidate["first_tick"] - rule["memory"]
    if rule["hold"] or lead["handle"] == NO_HANDLE:  # What came before an anomaly was normal.
        return
    probes, onset = mostly_failed(candidate) or lead["probe"], candidate["start"] - _FLOOD_ONSET
    any_source = rule["kind"] == FLOODING and mostly_failed(candidate)
    any_source &= tables.counters.hosts.counts[slot, ATTACKER]["listed"] > 1
    key = key_of(tables, candidate["label"], lead["zone"], lead["address"])
    attacker_tag, victim_tag = tags_of(lead)
    for ring in range(RINGS):
        if ring != ring_of(probes, lead["from_home"]) and not (any_source and ring in (HOME_PROBES, OUTSIDE_PROBES)):
            continue
        for number in range(recent.written[ring] - 1, max(recent.written[ring] - RING_SIZE, 0) - 1, -1):
            place = np.uint64(ring * RING_SIZE) + np.uint64(number) % np.uint64(RING_SIZE)
            tags = recent.tags[place]
            if not (tags[ATTACKER] == attacker_tag) | (any_source & (tags[VICTIM] == victim_tag)):
                continue
            earlier = recent.summaries[place]
            if any_source and earlier["start"] >= onset and earlier["failed"] and earlier["packets"] <= lead["packets"]:
                same_attack = key_of(tables, candidate["label"], earlier["zone"], earlier["address"]) == key
            else:
                same_attack = same_host(earlier, lead, ATTACKER) and earlier["tick"] >= since
            alike = same_attack and not earlier["lanes"] >> candidate["lane"] & 1 and earlier["probe"] == probes
            if alike and not _was_ordinary(rule["kind"], earlier) and _fits(tables, slot, lead, earlier):
                count_flow(tables.counters, slot, candidate, earlier, 0.0)


@inlined
def _was_ordinary(kind: int, flow: Record) -> bool:
    return (kind == GUESSING and flow["logged_in"]) or (kind == HOLDING and not flow["open"])


@inlined
def _fits(tables: Tables, slot: int, lead: Record, flow: Record) -> bool:
    """Whether the flow goes where the candidate's go."""
    candidate, hosts = tables.candidates[slot], tables.counters.hosts
    many_ports, many_victims = candidate["ports"] > 1, hosts.counts[slot, VICTIM]["listed"] > 1
    known_victim, known_port = (
        find_top(hosts, slot, VICTIM, flow) >= 0,
        has_port(tables.counters, slot, flow["port"][VICTIM]),
    )
    sprays = (
        many_victims and rule_of(tables, slot)["kind"] == FLOODING and flow["port"][ATTACKER] == lead["port"][ATTACKER]
    )
    fits = (known_victim and (known_port or many_ports)) or (known_port and many_victims) or sprays
    return fits and flow["protocol"] == lead["protocol"]


@inlined
def follow_unflagged(tables: Tables, update: Record, summary: Record, row: np.ndarray) -> None:
    if summary["slot"] >= 0:
        _recount_failed_flow(tables, summary, row)
    elif summary["probe"] and update["event"] & FIRST and tables.rules.labels[PROBING] >= 0:
        slot, found = locate(
            tables.buckets, key_of(tables, tables.rules.labels[PROBING], summary["zone"], summary["address"])
        )
        if found and not is_innocent(tables, PROBING, update, summary, row):
            _follow_probe(tables, slot, summary)


@subroutine
def _recount_failed_flow(tables: Tables, summary: Record, row: np.ndarray) -> None:
    """A flow that had failed so far has been retransmitted or answered."""
    slot = summary["slot"]
    candidate = tables.candidates[slot]
    if is_counted(tables.counters, candidate, summary) and mark_of(tables.counters, candidate, summary)["failed"]:
        if is_bystander(tables, slot, summary, row):
            dismiss_bystander(tables, slot, summary)
        elif rule_of(tables, slot)["kind"] == PROBING:
            count_flow(tables.counters, slot, candidate, summary, 0.0)


@inlined
def dismiss_bystander(tables: Tables, slot: int, summary: Record) -> None:
    """A customer whose first try was lost in a flood looked like one of its sources."""
    candidate = tables.candidates[slot]
    if rule_of(tables, slot)["kind"] == FLOODING and is_counted(tables.counters, candidate, summary):
        retract_flow(tables.counters, slot, candidate, summary)


@subroutine
def _follow_probe(tables: Tables, slot: int, summary: Record) -> None:
    candidate = tables.candidates[slot]
    if summary["tick"] - candidate["last_tick"] <= _SCAN_PAUSE and _fits(tables, slot, lead_of(tables, slot), summary):
        count_flow(tables.counters, slot, candidate, summary, 0.0)


@inlined
def follow_login(tables: Tables, update: Record, summary: Record) -> None:
    """Note a session that has just got past its login, if its source was guessing at that service."""
    label, passed = tables.rules.labels[GUESSING], LOGGED_IN | WAS_SERVED
    if label < 0 or update["previous_state"] & passed or not update["state"] & passed:
        return
    slot, found = locate(tables.buckets, key_of(tables, label, summary["zone"], summary["address"]))
    candidate, hosts = tables.candidates[slot], tables.counters.hosts
    if found and has_port(tables.counters, slot, summary["port"][VICTIM]):
        # A login form answers a wrong password with a page too, so HTTP's success means something only after refusals.
        conclusive = update["state"] & LOGGED_IN != 0 or candidate["refusals"] > 0
        sprays = hosts.counts[slot, VICTIM]["listed"] >= _SPRAY_VICTIMS and update["state"] & LOGGED_IN != 0
        if conclusive and (sprays or is_listed(hosts, slot, VICTIM, summary["address"][VICTIM])):
            first = candidate["logins"] == 0
            candidate["logins"] += 1
            if update["state"] & LOGGED_IN or update["refusals"] or _is_like_the_guesses(candidate, update):
                first |= candidate["sure_logins"] == 0
                candidate["sure_logins"] += 1
            candidate["last_tick"], candidate["latest"] = max(candidate["last_tick"], update["tick"]), update
            touch(tables, slot, first)


@inlined
def _is_like_the_guesses(candidate: Record, update: Record) -> bool:
    """An answered request may be for a public page. The right guess is about as long as the wrong ones."""
    usual = candidate["payload"] / max(candidate["refusals"], 1)
    request = update["payload"][update["client"]] / max(np.int64(update["acceptances"]), 1)
    return abs(request - usual) <= _GUESS_LENGTH_TOLERANCE
