"""Who and when: the part of a scored flow that site knowledge and the allow-list need beside its features."""

from ipaddress import ip_address

import numpy as np

from ids_daemon.capture.records import ICMP, ICMP6, TCP, UDP, Record, address_halves
from ids_daemon.detect.incident import Incident
from ids_daemon.features.extractor import Rows
from ids_daemon.flows.record import FLOW, LOOKED, SAW_SYN, failed
from ids_daemon.hashing import mix
from ids_daemon.jit import inlined, kernel

SENDER, RECEIVER = 0, 1
PARTIES = np.dtype(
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
_FIRST_CLIENT_PORT = 32_768


def parties_of(rows: Rows) -> np.ndarray:
    parties = np.zeros(len(rows.picks), PARTIES)
    _fill(rows.looks, rows.picks, parties)
    return parties


def parties_of_incident(incident: Incident) -> np.ndarray:
    """One record, for the incident's sample flow."""
    flow, look = incident.flow, np.zeros(1, FLOW)
    look["address"] = [address_halves(ip_address(address)) for address in (flow.src_ip, flow.dest_ip)]
    look["port"], look["protocol"], look["seen"] = (flow.src_port, flow.dest_port), flow.protocol, incident.last
    parties = parties_of(Rows(np.empty(0), look, np.zeros(1, np.int64)))
    parties["served"] = any(value.normal_up_to is None for value in incident.unusual)
    return parties


@inlined
def service_key(host: int, party: Record) -> int:
    return host << 24 | int(party["protocol"]) << 16 | int(party["port"])


@kernel
def _fill(looks: np.ndarray, picks: np.ndarray, parties: np.ndarray) -> None:
    for row in range(len(picks)):
        look, party = looks[picks[row]], parties[row]
        actor, protocol = look["actor"], look["protocol"]
        for role in (SENDER, RECEIVER):
            high, low = look["address"][actor ^ role, 0], look["address"][actor ^ role, 1]
            party["address"][role, 0], party["address"][role, 1] = high, low
            party["host"][role] = mix(mix(np.uint64(0), high), low) >> np.uint64(25) | np.uint64(1)
        party["time"], party["protocol"] = look["seen"] + look["shift"], protocol
        party["port"] = 0 if protocol in (ICMP, ICMP6) else look["port"][1 - actor]
        party["first"] = look["looked_state"] & LOOKED == 0
        # After a pause in UDP, the server may be who speaks first.
        asked = (
            look["state"] & SAW_SYN != 0 if protocol == TCP else protocol == UDP and party["port"] < _FIRST_CLIENT_PORT
        )
        party["served"] = asked and not failed(look) and look["payload"][0] + look["payload"][1] > 0
