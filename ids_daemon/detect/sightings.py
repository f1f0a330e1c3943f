"""What the detector keeps of each recent flow, so that an incident can count the flows that led up to it."""

import numpy as np

from ids_daemon.capture.records import ICMP, ICMP6, ICMP_REQUEST, TCP, Record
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
def sight(look: Record, sighting: Record) -> None:
    """Times become the capture's own."""
    actor = look["actor"]
    for party in (ATTACKER, VICTIM):
        side = actor ^ party
        sighting["address"][party, 0], sighting["address"][party, 1] = (
            look["address"][side, 0],
            look["address"][side, 1],
        )
        sighting["port"][party] = look["port"][side]
    sighting["counted"] = sighting["counted"] and sighting["serial"] == look["serial"]
    sighting["zone"], sighting["serial"], sighting["slot"] = look["zone"], look["serial"], look["slot"]
    sighting["start"], sighting["last"] = look["start"] + look["shift"], look["last"] + look["shift"]
    sighting["tick"], sighting["packets"], sighting["payload"] = (
        look["due"],
        look["packets"][actor],
        look["payload"][actor],
    )
    sighting["vlan"], sighting["interface"] = look["vlan"], look["interface"]
    sighting["protocol"], sighting["icmp_code"] = look["protocol"], look["icmp_code"]
    sighting["failed"], sighting["proven"] = failed(look), is_proven(look) and actor == look["client"]
    if look["protocol"] in (ICMP, ICMP6):
        sighting["reply"] = not look["traits"] & ICMP_REQUEST
    else:
        sighting["reply"] = look["protocol"] == TCP and actor != look["client"]


@inlined
def can_accuse(look: Record) -> bool:
    """Whether the flow shows its sender doing anything, whatever a model makes of it.

    It does not if only the other direction is in view, or if it idles on from before the sensor began to follow it.
    """
    actor = look["actor"]
    keeps_alive = look["largest"][actor] <= 1 or look["payload"][1 - actor] > 0
    joined_late = established(look) and not look["state"] & SAW_SYN
    idles_on = joined_late and keeps_alive and new_packets(look, actor) < _BUSY_PACKETS
    return look["packets"][actor] > 0 and not idles_on and not is_excused(look)


@inlined
def same_host(one: Record, other: Record, party: int) -> bool:
    mine, theirs = one["address"], other["address"]
    return mine[party, 1] == theirs[party, 1] and mine[party, 0] == theirs[party, 0] and one["zone"] == other["zone"]
