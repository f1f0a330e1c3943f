"""Finished flows as EVE `flow` events."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ids_daemon.addresses import address_of
from ids_daemon.decode.records import SECOND, TCP, Record
from ids_daemon.flows.update import CLOSED, EVICTED, FINAL, SHUTDOWN
from ids_daemon.incidents.incident import LeadFlow
from ids_daemon.sinks.eve import event_line, flow_fields, timestamp


class FinishedFlows(NamedTuple):
    """Turning them into text is slow, so that is left to the sink's thread."""

    updates: np.ndarray
    origin: Callable[[int], dict[str, str]]
    """From an interface's number to the event fields that say where a flow was seen."""

    @classmethod
    def among(cls, updates: np.ndarray, origin: Callable[[int], dict[str, str]]) -> "FinishedFlows":
        return cls(updates[updates["event"] & FINAL != 0], origin)

    def lines(self) -> list[bytes]:
        return [event_line(_flow_event(update, self.origin(update["interface"]))) for update in self.updates]


def _end_reason(event: int) -> str:
    return "shutdown" if event & SHUTDOWN else "forced" if event & EVICTED else "timeout"


def _flow_event(update: Record, origin: dict[str, str]) -> dict[str, Any]:
    client, server = int(update["client"]), 1 - int(update["client"])
    start, end, seen = (int(update[name] + update["clock_offset"]) for name in ("start", "last", "time"))
    flow = LeadFlow(
        src_ip=str(address_of(update["address"][client])),
        src_port=int(update["port"][client]),
        dest_ip=str(address_of(update["address"][server])),
        dest_port=int(update["port"][server]),
        start=start,
        **{name: int(update[name]) for name in ("protocol", "icmp_code", "vlan", "interface")},
    )
    packets, wire_bytes = update["packets"].tolist(), update["wire_bytes"].tolist()
    event = {
        "timestamp": timestamp(seen),
        "event_type": "flow",
        **origin,
        **flow_fields(flow),
        "flow": {
            "pkts_toserver": packets[client],
            "pkts_toclient": packets[server],
            "bytes_toserver": wire_bytes[client],
            "bytes_toclient": wire_bytes[server],
            "start": timestamp(start),
            "end": timestamp(end),
            "age": (end - start) // SECOND,
            "state": "closed" if update["state"] & CLOSED else "established" if all(packets) else "new",
            "reason": _end_reason(update["event"]),
        },
    }
    if update["protocol"] == TCP:
        flags = update["flags"].tolist()
        seen_flags = {"tcp_flags": flags[0] | flags[1], "tcp_flags_ts": flags[client], "tcp_flags_tc": flags[server]}
        event["tcp"] = {name: f"{bits:02x}" for name, bits in seen_flags.items()}
    return event
