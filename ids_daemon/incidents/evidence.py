"""A small pcap for each incident, cut from the recent packets, so that it starts before the incident opened."""

import struct
from ipaddress import ip_address

import numpy as np

from ids_daemon.addresses import address_halves
from ids_daemon.config import EvidenceSettings
from ids_daemon.decode.decoder import snapshot_type
from ids_daemon.decode.records import REAL, SECOND, Batch
from ids_daemon.incidents.incident import Incident
from ids_daemon.jit import kernel
from ids_daemon.lookup import mix

HISTORY_BYTES = 24 << 20
PACKETS_PER_PAIR = 128
"""Of two hosts' packets in one second, only the first are remembered, so that a download cannot flush the history."""
_PAIRS = 1 << 16
_PACKET_KEY = np.dtype([("time", "i8"), ("address", "u8", (2, 2)), ("port", "u2", 2), ("wire_bytes", "i4")])
_ALLOWANCE = np.dtype([("second", "u4"), ("used", "u4")])


class _Collected:
    """What an open incident has so far."""

    def __init__(self, link: int) -> None:
        self.link = link
        self.records: list[bytes] = []
        self.next_packet = 0


class EvidenceRecorder:
    def __init__(self, settings: EvidenceSettings) -> None:
        self._most = settings.packets
        snapshot = snapshot_type(settings.payload_bytes)
        size = HISTORY_BYTES // (snapshot.itemsize + _PACKET_KEY.itemsize)
        self._keys, self._snapshots = np.zeros(size, _PACKET_KEY), np.zeros(size, snapshot)
        self._allowances = np.zeros(_PAIRS, _ALLOWANCE)
        self._remembered = 0
        self._open: dict[str, _Collected] = {}

    def remember(self, batch: Batch) -> None:
        """Call before the engine sees the batch."""
        if batch.snapshots is not None:
            history = (self._keys, self._snapshots, self._allowances)
            self._remembered = _remember(batch.packets, batch.snapshots, *history, self._remembered)

    def forget(self) -> None:
        """Call between captures that have nothing to do with each other."""
        self._remembered = 0
        self._allowances.fill(0)

    def pcap(self, incident: Incident) -> bytes | None:
        """The incident's evidence, if it has grown. Half the room is left for packets after the alert."""
        collected = self._open.get(incident.incident_id)
        before = len(collected.records) if collected else 0
        room = self._most - self._most // 2 if incident.status == "opened" else self._most - before
        for number in self._matches(incident, collected.next_packet if collected else 0)[:room] if room else ():
            key, snapshot = (array[number % len(array)] for array in (self._keys, self._snapshots))
            collected = self._open.setdefault(incident.incident_id, _Collected(int(snapshot["link"])))
            collected.next_packet = number + 1
            if snapshot["link"] == collected.link:  # A pcap has one link type.
                seconds, fraction = divmod(int(key["time"]), SECOND)
                header = struct.pack("<4I", seconds % 2**32, fraction, snapshot["length"], key["wire_bytes"])
                collected.records.append(header + snapshot["bytes"][: snapshot["length"]].tobytes())
        if incident.status == "closed":
            self._open.pop(incident.incident_id, None)
        if not collected or len(collected.records) == before:
            return None
        return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, collected.link) + b"".join(collected.records)

    def _matches(self, incident: Incident, first: int) -> list[int]:
        """The numbers, in order, of the remembered packets between the incident's attackers and victims."""
        many_sources, many_victims = (
            incident.sources > len(incident.top_sources),
            incident.victims > 1 and not incident.prefix,
        )
        subject = incident.flow.src_ip if many_victims else incident.flow.dest_ip
        peers = incident.top_victims if many_victims else incident.top_sources
        found = np.empty(len(self._keys), np.int64)
        span = (max(first, self._remembered - len(self._keys)), self._remembered)
        numbers = found[: _involving(self._keys, *span, _halves(subject), incident.start, incident.time, found)]
        keys = self._keys.take(numbers, mode="wrap")
        wanted = np.full(len(keys), many_victims and incident.victims > len(peers))
        for peer in peers:
            wanted |= (keys["address"] == _halves(peer.ip)).all(axis=2).any(axis=1)
        if many_sources:  # The sources are not all listed, so match on the attacked port instead.
            wanted |= (keys["port"] == incident.flow.dest_port).any(axis=1)
        return numbers[wanted][: self._most].tolist()


def rehearse_evidence() -> None:
    """Compile the packet search before an incident needs it."""
    _involving(np.zeros(1, _PACKET_KEY), 0, 0, _halves("::"), 0, 0, np.empty(0, np.int64))


def _halves(address: str) -> np.ndarray:
    return np.array(address_halves(ip_address(address)), np.uint64)


@kernel
def _remember(
    packets: np.ndarray,
    snapshots: np.ndarray,
    keys: np.ndarray,
    kept_snapshots: np.ndarray,
    allowances: np.ndarray,
    remembered: int,
) -> int:
    for position in range(len(packets)):
        packet = packets[position]
        address, second = packet["address"], np.uint32(packet["time"] // SECOND)
        allowance = allowances[(mix(address[0, 0], address[0, 1]) + mix(address[1, 0], address[1, 1])) >> np.uint64(48)]
        if allowance["second"] != second:
            allowance["second"], allowance["used"] = second, 0
        if packet["kind"] != REAL or allowance["used"] >= PACKETS_PER_PAIR:
            continue
        allowance["used"] += 1
        place = remembered % len(keys)
        key, kept_snapshots[place] = keys[place], snapshots[position]
        key["time"], key["wire_bytes"] = packet["time"], packet["wire_bytes"]
        for side in range(2):
            key["port"][side] = packet["port"][side]
            key["address"][side, 0], key["address"][side, 1] = address[side, 0], address[side, 1]
        remembered += 1
    return remembered


@kernel
def _involving(
    keys: np.ndarray, first: int, end: int, host: np.ndarray, since: int, until: int, found: np.ndarray
) -> int:
    count, place = 0, first % len(keys)
    for number in range(first, end):
        key, place = keys[place], place + 1 if place + 1 < len(keys) else 0
        for side in range(2):
            if key["address"][side, 1] == host[1] and key["address"][side, 0] == host[0]:
                found[count] = number
                count += since <= key["time"] <= until
                break
    return count
