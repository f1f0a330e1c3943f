"""The pcap file format."""

import struct

import numpy as np

from ids_daemon.capture.framing import MAX_PACKET_BYTES, DamagedCaptureError, Split
from ids_daemon.capture.octets import u32
from ids_daemon.capture.records import SECOND
from ids_daemon.jit import kernel

# By magic number: fractions in a microsecond, and the size of a packet's header. The last is Kuznetzov's variant.
_VARIANTS = {0xA1B2C3D4: (1, 16), 0xA1B23C4D: (1000, 16), 0xA1B2CD34: (1, 24)}
MAGICS = {struct.pack(order + "I", magic): (order, *rest) for magic, rest in _VARIANTS.items() for order in "<>"}
_FILE_HEADER = 24


class Pcap:
    def __init__(self, magic: bytes) -> None:
        self._order, self._fractions, self._header = MAGICS[magic]
        self.links: set[int] = set()

    def split(self, data: np.ndarray, at: int, frames: np.ndarray) -> Split:
        if not self.links:
            if len(data) < _FILE_HEADER:
                return Split(0, at)
            self.links.add(struct.unpack_from(self._order + "I", data.data, 20)[0] & 0xFFFF)
            return Split(0, _FILE_HEADER)
        (link,) = self.links
        count, at, refused = _split(data, at, frames, self._order == ">", self._fractions, self._header, link)
        if refused and not count:
            raise DamagedCaptureError(f"a packet claims {refused:,} bytes, and the limit is {MAX_PACKET_BYTES:,}")
        return Split(count, at)


@kernel
def _split(
    data: np.ndarray, at: int, frames: np.ndarray, big_endian: bool, fractions: int, header: int, link: int
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames) and at + header <= len(data):
        captured = u32(data, at + 8, big_endian)
        if captured > MAX_PACKET_BYTES:
            return count, at, captured
        if at + header + captured > len(data):
            break
        frame, fraction = frames[count], u32(data, at + 4, big_endian)
        frame["time"] = u32(data, at, big_endian) * SECOND + (fraction if fractions == 1 else fraction // 1000)
        frame["offset"], frame["captured"] = at + header, captured
        frame["wire_bytes"] = min(u32(data, at + 12, big_endian), MAX_PACKET_BYTES)
        frame["link"], frame["vlan"], frame["interface"] = link, 0, 0
        at += header + captured
        count += 1
    return count, at, 0
