"""EVE `flow` events, one for each finished flow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ids_daemon.capture.records import SECOND, TCP, Record, ip_address
from ids_daemon.detect.incident import SampleFlow
from ids_daemon.flows.record import CLOSED, EVICTED, FINAL, SHUTDOWN
from ids_daemon.output.eve import event_line, flow_fields, timestamp


class FinishedFlows(NamedTuple):
    """Turning them into text is slow, so that is left to the sink's thread."""

    looks: np.ndarray
    origin: Callable[[int], dict[str, str]]
    """Where the interface with this number is."""

    @classmethod
    def among(cls, looks: np.ndarray, origin: Callable[[int], dict[str, str]]) -> "FinishedFlows":
        return cls(looks[looks["event"] & FINAL != 0], origin)

    def lines(self) -> list[bytes]:
        return [event_line(_flow_event(look, self.origin(look["interface"]))) for look in self.looks]


def _flow_event(look: Record, origin: dict[str, str]) -> dict[str, Any]:
    client, server = int(look["client"]), 1 - int(look["client"])
    start, end, seen = (int(look[name] + look["shift"]) for name in ("start", "last", "seen"))
    flow = SampleFlow(
        src_ip=str(ip_address(look["address"][client])),
        src_port=int(look["port"][client]),
        dest_ip=str(ip_address(look["address"][server])),
        dest_port=int(look["port"][server]),
        start=start,
        **{name: int(look[name]) for name in ("protocol", "icmp_code", "vlan", "interface")},
    )
    packets, wire_bytes = look["packets"].tolist(), look["wire_bytes"].tolist()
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
            "state": "closed" if look["state"] & CLOSED else "established" if all(packets) else "new",
            "reason": "shutdown" if look["event"] & SHUTDOWN else "forced" if look["event"] & EVICTED else "timeout",
        },
    }
    if look["protocol"] == TCP:
        flags = look["flags"].tolist()
        seen_flags = {"tcp_flags": flags[0] | flags[1], "tcp_flags_ts": flags[client], "tcp_flags_tc": flags[server]}
        event["tcp"] = {name: f"{bits:02x}" for name, bits in seen_flags.items()}
    return event
