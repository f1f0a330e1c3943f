"""Frames to packet records. Every frame becomes a record or is counted under the reason why not."""

import numpy as np

from ids_daemon.capture.fragments import join_first, new_datagrams, remember_first, settled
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
    TCP,
    Batch,
    Tally,
)
from ids_daemon.capture.tunnels import enter_tunnel, may_be_tunnel
from ids_daemon.jit import inlined, kernel, subroutine

BATCH_PACKETS = 16_384
MAX_LAYERS = 32
MAX_TUNNELS = 8
_LARGEST_JUMBO_FRAME = 9_216


class Decoder:
    """Gathers the packets of successive frames into batches."""

    def __init__(self, batch_packets: int = BATCH_PACKETS) -> None:
        self._batch_packets = batch_packets
        self._datagrams = new_datagrams()
        self._begin(np.empty(0, PACKET))

    @property
    def room(self) -> int:
        """How many more frames `add` takes."""
        return self._batch_packets - int(self._tallies[Tally.FRAMES])

    @property
    def empty(self) -> bool:
        return self.room == self._batch_packets and not self._count

    def add(self, data: np.ndarray, frames: np.ndarray) -> None:
        self._count: int = _decode_frames(data, frames, self._datagrams, self._packets, self._count, self._tallies)

    def take(self, more_to_come: bool = False) -> Batch:
        """With `more_to_come`, a fragment that awaits its first one, and what follows it, stay for the next batch."""
        packets = self._packets[: self._count]
        ready = settled(packets) if more_to_come else len(packets)
        batch = Batch(packets[:ready], self._tallies)
        self._begin(packets[ready:])
        return batch

    def _begin(self, kept: np.ndarray) -> None:
        self._packets = np.empty(len(kept) + 2 * self._batch_packets, PACKET)  # A frame may add a quote.
        self._packets[: len(kept)], self._count = kept, len(kept)
        self._tallies = np.zeros(len(Tally), np.int64)


@kernel
def _decode_frames(
    data: np.ndarray,
    frames: np.ndarray,
    datagrams: np.ndarray,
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
        at = _decode_layers(LINK + frame["link"], data, frame["offset"], end, wire_end, packets, count, datagrams)
        frame["headers"] = min(max(at - frame["offset"], 0), 0xFFFF)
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
    datagrams: np.ndarray,
) -> int:
    """Fill packets[place] from the innermost packet that decodes. Returns its payload's offset, or a negated reason."""
    packet = packets[place]
    tunnels = first_of = 0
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
                first_of = join_first(datagrams, identifier, packet) or first_of
                if at == TRUNCATED and packet["protocol"] == TCP and header_at + 4 <= end:
                    read_ports(data, header_at, packet)  # Scanners split the header over tiny fragments.
                    at, packet["payload"] = end, 0
        if at < 0:
            layer = at
        elif may_be_tunnel(packet) and tunnels < MAX_TUNNELS and not packet["traits"] & LATER_FRAGMENT:
            packets[place + 1] = packet
            tunnels += 1
            layer, at = enter_tunnel(data, at, end, packet)
            packet["traits"] = 0
        else:
            if first_of:
                remember_first(datagrams, first_of, packets, place)
            return at
    if tunnels:  # Rubbish sent to a tunnel's port is still traffic.
        packets[place] = packets[place + 1]
        if first_of:
            remember_first(datagrams, first_of, packets, place)
        return end
    return layer if layer < 0 else -Tally.TOO_MANY_LAYERS.value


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
