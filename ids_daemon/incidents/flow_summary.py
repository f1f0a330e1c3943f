"""A short record of each recent flow, so that an incident can also count the flows that led up to it."""

import numpy as np

from ids_daemon.decode.records import ICMP, ICMP6, ICMP_REQUEST, TCP, Record
from ids_daemon.flows.update import SAW_SYN, established, failed, is_excused, is_proven
from ids_daemon.jit import inlined

RECENT_FLOWS = 16_384
ATTACKER, VICTIM = 0, 1
_BUSY_PACKETS = 32

FLOW_SUMMARY = np.dtype(
    [
        ("address", "u8", (2, 2)),  # By role: the flow's originator is the would-be ATTACKER.
        ("port", "u2", 2),
        ("zone", "u4"),
        ("flow_id", "i8"),
        ("start", "i8"),  # These two are in the input's own time.
        ("last", "i8"),
        ("tick", "i8"),
        ("packets", "i8"),  # Sent by the attacker, like the payload.
        ("payload", "i8"),
        ("handle", "i4"),
        ("vlan", "u2"),
        ("interface", "u2"),
        ("protocol", "u1"),
        ("icmp_code", "u1"),
        ("failed", "?"),
        ("proven", "?"),
        ("reply", "?"),  # It answers a request that the victim never made.
        ("counted", "?"),  # Some candidate has counted it.
    ],
    align=True,
)


@inlined
def summarise(update: Record, summary: Record) -> None:
    originator, offset = update["originator"], update["clock_offset"]
    for role in (ATTACKER, VICTIM):
        side = originator ^ role
        summary["port"][role] = update["port"][side]
        for half in range(2):
            summary["address"][role, half] = update["address"][side, half]
    summary["counted"] = summary["counted"] and summary["flow_id"] == update["flow_id"]
    summary["zone"], summary["flow_id"], summary["handle"] = update["zone"], update["flow_id"], update["handle"]
    summary["start"], summary["last"], summary["tick"] = (
        update["start"] + offset,
        update["last"] + offset,
        update["tick"],
    )
    summary["packets"], summary["payload"] = update["packets"][originator], update["payload"][originator]
    summary["vlan"], summary["interface"] = update["vlan"], update["interface"]
    summary["protocol"], summary["icmp_code"] = update["protocol"], update["icmp_code"]
    summary["failed"], summary["proven"] = failed(update), is_proven(update) and originator == update["client"]
    if update["protocol"] in (ICMP, ICMP6):
        summary["reply"] = not update["traits"] & ICMP_REQUEST
    else:
        summary["reply"] = update["protocol"] == TCP and originator != update["client"]


@inlined
def shows_activity(update: Record) -> bool:
    """Whether the flow shows its originator doing anything. If not, a finding on it is ignored.

    It does not if only the other direction is in view, if the connection only idles and its start was not seen, or if
    the flow is excused.
    """
    originator = update["originator"]
    keeps_alive = update["largest"][originator] <= 1 or update["payload"][1 - originator] > 0
    joined_late = established(update) and not update["state"] & SAW_SYN
    idles = joined_late and keeps_alive and update["new_packets"][originator] < _BUSY_PACKETS
    return update["packets"][originator] > 0 and not idles and not is_excused(update)


@inlined
def same_host(one: Record, other: Record, role: int) -> bool:
    mine, theirs = one["address"], other["address"]
    return mine[role, 1] == theirs[role, 1] and mine[role, 0] == theirs[role, 0] and one["zone"] == other["zone"]
