"""The addresses, service and time of each row: what detectors and the allow-list need beside its features."""

import numpy as np

from ids_daemon.decode.records import ICMP, ICMP6, TCP, UDP, Record
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.update import FIRST, SAW_SYN, failed
from ids_daemon.jit import inlined, kernel
from ids_daemon.lookup import mix

SENDER, RECEIVER = 0, 1  # The flow's originator, and the other side.
ENDPOINTS = np.dtype(
    [
        ("time", "i8"),
        ("address", "u8", (2, 2)),
        ("host", "i8", 2),  # A 39-bit key for each address, which leaves room for a protocol and port below it.
        ("port", "u2"),
        ("protocol", "u1"),
        ("served", "?"),  # The receiver answered as a server.
        ("first", "?"),  # The flow was not scored before.
    ],
    align=True,
)
_FIRST_EPHEMERAL_PORT = 32_768


def endpoints_of(rows: Rows) -> np.ndarray:
    endpoints = np.zeros(len(rows.picks), ENDPOINTS)
    _fill(rows.updates, rows.picks, endpoints)
    return endpoints


@inlined
def service_key(host: int, ends: Record) -> int:
    return host << 24 | int(ends["protocol"]) << 16 | int(ends["port"])


@kernel
def _fill(updates: np.ndarray, picks: np.ndarray, endpoints: np.ndarray) -> None:
    for row in range(len(picks)):
        update, ends = updates[picks[row]], endpoints[row]
        originator, protocol = update["originator"], update["protocol"]
        for role in (SENDER, RECEIVER):
            high, low = update["address"][originator ^ role, 0], update["address"][originator ^ role, 1]
            ends["address"][role, 0], ends["address"][role, 1] = high, low
            ends["host"][role] = mix(mix(np.uint64(0), high), low) >> np.uint64(25) | np.uint64(1)
        ends["time"], ends["protocol"] = update["time"] + update["clock_offset"], protocol
        ends["port"] = 0 if protocol in (ICMP, ICMP6) else update["port"][1 - originator]
        ends["first"] = update["event"] & FIRST != 0
        # After a pause in UDP the server may speak first, so a receiver on an ephemeral port is taken for a client.
        asked = (
            update["state"] & SAW_SYN != 0
            if protocol == TCP
            else protocol == UDP and ends["port"] < _FIRST_EPHEMERAL_PORT
        )
        ends["served"] = asked and not failed(update) and update["payload"][0] + update["payload"][1] > 0
