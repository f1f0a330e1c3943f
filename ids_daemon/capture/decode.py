"""Frames to packet records. Every frame becomes a record or is counted under the reason why not."""

import numpy as np

from ids_daemon.capture.ip import network, quoted_transport, read_ports, transport
from ids_daemon.capture.links import ETHERNET, IPV4, IPV6, LINK, TRUNCATED, enter_vlan, ethernet, step_below_ip
from ids_daemon.capture.records import (
    FRAGMENT,
    ICMP,
    ICMP_ERROR,
    LATER_FRAGMENT,
    PACKET,
    QUOTE,
    REAL,
    SECOND,
    TCP,
    Batch,
    Record,
    Tally,
)
from ids_daemon.capture.tunnels import enter_tunnel, may_be_tunnel
from ids_daemon.hashing import mix
from ids_daemon.jit import inlined, kernel, subroutine

BATCH_PACKETS = 16_384
MAX_LAYERS = 32
MAX_TUNNELS = 8
_LARGEST_JUMBO_FRAME = 9_216
_FRAGMENT_LIFETIME = 30 * SECOND
_FIRST_FRAGMENTS = 4_096
_FIRST_FRAGMENT = np.dtype(
    [("key", "u8"), ("time", "i8"), ("packet", PACKET)],
    align=True,
)


class Decoder:
    """Gathers the packets of successive frames into batches."""

    def __init__(self, batch_packets: int = BATCH_PACKETS) -> None:
        self._batch_packets = batch_packets
        self._first_fragments = np.zeros(_FIRST_FRAGMENTS, _FIRST_FRAGMENT)
        self._begin()

    @property
    def room(self) -> int:
        """How many more frames `add` takes."""
        return self._batch_packets - int(self._tallies[Tally.FRAMES])

    @property
    def empty(self) -> bool:
        return self.room == self._batch_packets

    def add(self, data: np.ndarray, frames: np.ndarray) -> None:
        self._count = _decode_frames(data, frames, self._first_fragments, self._packets, self._count, self._tallies)

    def take(self) -> Batch:
        batch = Batch(self._packets[: self._count], self._tallies)
        self._begin()
        return batch

    def _begin(self) -> None:
        self._packets = np.empty(2 * self._batch_packets, PACKET)  # A frame may add a quote.
        self._tallies = np.zeros(len(Tally), np.int64)
        self._count = 0


@kernel
def _decode_frames(
    data: np.ndarray,
    frames: np.ndarray,
    first_fragments: np.ndarray,
    packets: np.ndarray,
    count: int,
    tallies: np.ndarray,
) -> int:
    tallies[Tally.FRAMES.value] += len(frames)
    for frame in frames:
        packet = packets[count]
        packet["time"], packet["interface"], packet["kind"] = frame["time"], frame["interface"], REAL
        packet["wire_bytes"] = max(frame["wire_bytes"], frame["captured"])
        packet["zone"] = packet["vlan"] = packet["traits"] = 0
        enter_vlan(packet, frame["vlan"])
        end = frame["offset"] + frame["captured"]
        wire_end = frame["offset"] + packet["wire_bytes"]
        at = _decode_layers(LINK + frame["link"], data, frame["offset"], end, wire_end, packets, count, first_fragments)
        if at < 0:
            tallies[-at] += 1
            continue
        if packet["wire_bytes"] > _LARGEST_JUMBO_FRAME:
            tallies[Tally.OVERSIZE.value] += 1
        if packet["traits"] & (ICMP_ERROR | LATER_FRAGMENT) == ICMP_ERROR:
            count += _insert_quote(data, at, end, packets, count)
        count += 1
    return count


@inlined
def _decode_layers(
    layer: int,
    data: np.ndarray,
    at: int,
    end: int,
    wire_end: int,
    packets: np.ndarray,
    place: int,
    first_fragments: np.ndarray,
) -> int:
    """Fill packets[place] from the innermost packet that decodes. Returns its payload's offset, or a negated reason."""
    packet = packets[place]
    tunnels, fragment = 0, -1
    if layer == ETHERNET:
        layer, at = ethernet(data, at, end, packet)
    for _ in range(MAX_LAYERS):
        if layer < 0:
            break
        if layer != IPV4 and layer != IPV6:
            layer, at = step_below_ip(layer, data, at, end, packet)
            continue
        at, identifier = network(layer, data, at, end, wire_end, packet)
        if at >= 0:
            header_at, at = at, transport(data, at, end, identifier, packet)
            if packet["traits"] & FRAGMENT:
                fragment, at = _join_fragment(data, header_at, at, end, identifier, packet, first_fragments)
        if at < 0:
            layer = at
        elif may_be_tunnel(packet) and tunnels < MAX_TUNNELS and not packet["traits"] & LATER_FRAGMENT:
            packets[place + 1] = packet
            tunnels += 1
            layer, at = enter_tunnel(data, at, end, packet)
            packet["traits"] = 0
        else:
            if fragment >= 0 and tunnels:
                first_fragments[fragment]["packet"] = packet
            return at
    if tunnels:  # Rubbish sent to a tunnel's port is still traffic.
        packets[place] = packets[place + 1]
        return end
    return layer if layer < 0 else -Tally.TOO_MANY_LAYERS.value


@subroutine
def _join_fragment(
    data: np.ndarray, header_at: int, at: int, end: int, identifier: int, packet: Record, first_fragments: np.ndarray
) -> tuple[int, int]:
    """Give later fragments the flow of their first one; without it they form a flow with no ports.

    Returns where a first fragment was remembered, or -1, and the payload's offset.
    """
    address = packet["address"]
    key = mix(mix(mix(address[0, 0], address[0, 1]), mix(address[1, 0], address[1, 1])), identifier)
    key = mix(key, packet["zone"])
    place = np.int64(key % np.uint64(len(first_fragments)))
    first = first_fragments[place]
    if not packet["traits"] & LATER_FRAGMENT:
        if at == TRUNCATED and packet["protocol"] == TCP and header_at + 4 <= end:
            read_ports(data, header_at, packet)
            at = end
            packet["payload"] = 0
        first["key"], first["time"] = key, packet["time"]
        first["packet"] = packet
        return place, at  # type: ignore[return-value]
    if first["key"] == key and abs(packet["time"] - first["time"]) <= _FRAGMENT_LIFETIME:
        head = first["packet"]
        packet["protocol"], packet["zone"] = head["protocol"], head["zone"]
        for side in range(2):
            packet["port"][side] = head["port"][side]
            address[side, 0], address[side, 1] = head["address"][side, 0], head["address"][side, 1]
    return -1, at


@subroutine
def _insert_quote(data: np.ndarray, at: int, end: int, packets: np.ndarray, place: int) -> int:
    """Put the packet that an ICMP error quotes before the error. Returns how many records were added."""
    packets[place + 1] = packets[place]
    quote = packets[place]
    quote["kind"], quote["traits"] = QUOTE, 0
    at, _ = network(IPV4 if quote["protocol"] == ICMP else IPV6, data, at, end, end, quote)
    if at >= 0 and quoted_transport(data, at, end, quote):
        return 1
    packets[place] = packets[place + 1]
    return 0
