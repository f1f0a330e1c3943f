"""What the detector keeps of each recent flow, so that an incident can count the flows that led up to it."""

import numpy as np

from ids_daemon.decode.records import ICMP, ICMP6, ICMP_REQUEST, TCP, Record
from ids_daemon.flows.record import SAW_SYN, established, failed, is_excused, is_proven, new_packets
from ids_daemon.jit import inlined

REMEMBERED = 16_384
_BUSY_PACKETS = 32

SIGHTING = np.dtype(
    [
        ("address", "u8", (2, 2)),  # The attacker, then the victim.
        ("port", "u2", 2),
        ("zone", "u4"),
        ("serial", "i8"),
        ("start", "i8"),
        ("last", "i8"),
        ("tick", "i8"),
        ("packets", "i8"),
        ("payload", "i8"),
        ("slot", "i4"),
        ("vlan", "u2"),
        ("interface", "u2"),
        ("protocol", "u1"),
        ("icmp_code", "u1"),
        ("failed", "?"),
        ("proven", "?"),
        ("reply", "?"),  # It answers a request that the victim never made.
        ("counted", "?"),
    ],
    align=True,
)
ATTACKER, VICTIM = 0, 1


@inlined
def sight(update: Record, sighting: Record) -> None:
    """Times become the capture's own."""
    actor = update["actor"]
    for party in (ATTACKER, VICTIM):
        side = actor ^ party
        sighting["address"][party, 0], sighting["address"][party, 1] = (
            update["address"][side, 0],
            update["address"][side, 1],
        )
        sighting["port"][party] = update["port"][side]
    sighting["counted"] = sighting["counted"] and sighting["serial"] == update["serial"]
    sighting["zone"], sighting["serial"], sighting["slot"] = update["zone"], update["serial"], update["slot"]
    sighting["start"], sighting["last"] = update["start"] + update["shift"], update["last"] + update["shift"]
    sighting["tick"], sighting["packets"], sighting["payload"] = (
        update["due"],
        update["packets"][actor],
        update["payload"][actor],
    )
    sighting["vlan"], sighting["interface"] = update["vlan"], update["interface"]
    sighting["protocol"], sighting["icmp_code"] = update["protocol"], update["icmp_code"]
    sighting["failed"], sighting["proven"] = failed(update), is_proven(update) and actor == update["client"]
    if update["protocol"] in (ICMP, ICMP6):
        sighting["reply"] = not update["traits"] & ICMP_REQUEST
    else:
        sighting["reply"] = update["protocol"] == TCP and actor != update["client"]


@inlined
def can_accuse(update: Record) -> bool:
    """Whether the flow shows its sender doing anything, whatever a model makes of it.

    It does not if only the other direction is in view, or if it idles on from before the sensor began to follow it.
    """
    actor = update["actor"]
    keeps_alive = update["largest"][actor] <= 1 or update["payload"][1 - actor] > 0
    joined_late = established(update) and not update["state"] & SAW_SYN
    idles_on = joined_late and keeps_alive and new_packets(update, actor) < _BUSY_PACKETS
    return update["packets"][actor] > 0 and not idles_on and not is_excused(update)


@inlined
def same_host(one: Record, other: Record, party: int) -> bool:
    mine, theirs = one["address"], other["address"]
    return mine[party, 1] == theirs[party, 1] and mine[party, 0] == theirs[party, 0] and one["zone"] == other["zone"]
