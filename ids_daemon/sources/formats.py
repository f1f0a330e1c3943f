"""Finding the frames in pcap and pcapng files.

Kernels walk the packets. The rare pcapng blocks that describe sections and interfaces are read in Python.
"""

import struct
from typing import NamedTuple, Protocol

import numpy as np

from ids_daemon.decode.octets import u16, u32
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.jit import inlined, kernel

MAX_PACKET_BYTES = 1 << 20
MAX_BLOCK_BYTES = 16 << 20
LAST_SECOND = 253_370_764_800  # The year 9999: later times cannot be printed.


class DamagedCaptureError(Exception):
    """The file's structure is broken, so nothing after this point can be found."""


class Split(NamedTuple):
    frames: int
    """How many frames were found."""
    at: int
    """The offset of the first byte that is not used up."""


class Framing(Protocol):
    links: set[int]
    """The link types that the file has declared so far."""

    def split(self, data: np.ndarray, at: int, frames: np.ndarray) -> Split:
        """Find the next whole frames in `data`. If `at` does not move, more bytes are needed."""


# By magic number: fractions in a microsecond, and the size of a packet's header. The last is Kuznetzov's variant.
_VARIANTS = {0xA1B2C3D4: (1, 16), 0xA1B23C4D: (1000, 16), 0xA1B2CD34: (1, 24)}
PCAP_MAGICS = {struct.pack(order + "I", magic): (order, *rest) for magic, rest in _VARIANTS.items() for order in "<>"}
_FILE_HEADER = 24


class Pcap:
    def __init__(self, magic: bytes) -> None:
        self._order, self._fractions, self._header = PCAP_MAGICS[magic]
        self.links: set[int] = set()

    def split(self, data: np.ndarray, at: int, frames: np.ndarray) -> Split:
        if not self.links:
            if len(data) < _FILE_HEADER:
                return Split(0, at)
            self.links.add(struct.unpack_from(self._order + "I", data.data, 20)[0] & 0xFFFF)
            return Split(0, _FILE_HEADER)
        (link,) = self.links
        count, at, refused = _split_pcap(data, at, frames, self._order == ">", self._fractions, self._header, link)
        if refused and not count:
            raise DamagedCaptureError(f"a packet claims {refused:,} bytes, and the limit is {MAX_PACKET_BYTES:,}")
        return Split(count, at)


@kernel
def _split_pcap(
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


PCAPNG_MAGIC = b"\n\r\r\n"
MAX_INTERFACES = 4_096
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14
_DESCRIPTION = np.dtype([("units", "u8"), ("offset", "i8"), ("snap", "i8"), ("link", "i8")])

_MORE, _DESCRIBES, _BAD_LENGTH, _BAD_PACKET, _NO_INTERFACE = range(5)
_FAULTS = {
    _BAD_LENGTH: f"a block's length is inconsistent or above the limit of {MAX_BLOCK_BYTES:,} bytes",
    _BAD_PACKET: f"a packet is longer than its block or than the limit of {MAX_PACKET_BYTES:,} bytes",
    _NO_INTERFACE: "a packet names an interface that the file does not describe",
}


class Pcapng:
    def __init__(self) -> None:
        self.links: set[int] = set()
        self._order = "<"
        self._interfaces = np.empty(MAX_INTERFACES, _DESCRIPTION)
        self._described = 0
        self._time = 0

    def split(self, data: np.ndarray, at: int, frames: np.ndarray) -> Split:
        interfaces = self._interfaces[: self._described]
        count, at, status, self._time = _split_pcapng(data, at, frames, self._order == ">", interfaces, self._time)
        if count or status == _MORE:
            return Split(count, at)
        if status == _DESCRIBES:
            return Split(0, at + self._describe(data.data[at:]))
        raise DamagedCaptureError(_FAULTS[status])

    def _describe(self, block: memoryview) -> int:
        """Read a section or interface block. Returns its length, or 0 if it is not all here yet."""
        section = block[:4] == PCAPNG_MAGIC
        if section:
            if bytes(block[8:12]) not in _BYTE_ORDERS:
                raise DamagedCaptureError("a section does not state its byte order")
            self._order, self._described = _BYTE_ORDERS[bytes(block[8:12])], 0
        (length,) = struct.unpack_from(self._order + "I", block, 4)
        if not 20 <= length <= MAX_BLOCK_BYTES or length % 4:
            raise DamagedCaptureError(_FAULTS[_BAD_LENGTH])
        if length > len(block):
            return 0
        if not section:
            self._add_interface(block[8 : length - 4])
        return length

    def _add_interface(self, body: memoryview) -> None:
        if self._described == MAX_INTERFACES:
            raise DamagedCaptureError(f"a section has more than {MAX_INTERFACES:,} interfaces")
        link, _, snap = struct.unpack_from(self._order + "HHI", body)
        units, offset, at = SECOND, 0, 8
        while at + 4 <= len(body):
            code, length = struct.unpack_from(self._order + "HH", body, at)
            value = body[at + 4 : at + 4 + length]
            if code == 0:
                break
            if code == _RESOLUTION_OPTION and len(value) == 1:
                units = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif code == _OFFSET_OPTION and len(value) == 8:
                (offset,) = struct.unpack(self._order + "q", value)
            at += 4 + (length + 3) // 4 * 4
        if units >= 1 << 64 or abs(offset) > LAST_SECOND:
            raise DamagedCaptureError("an interface has an impossible time resolution or offset")
        self._interfaces[self._described] = units, offset, snap or MAX_PACKET_BYTES, link
        self._described += 1
        self.links.add(link)


@kernel
def _split_pcapng(
    data: np.ndarray, at: int, frames: np.ndarray, big_endian: bool, interfaces: np.ndarray, time: int
) -> tuple[int, int, int, int]:
    count = 0
    while count < len(frames) and at + 12 <= len(data):
        kind, length = u32(data, at, big_endian), u32(data, at + 4, big_endian)
        if kind in (_SECTION, _INTERFACE):
            return count, at, _DESCRIBES, time
        if length < 12 or length > MAX_BLOCK_BYTES or length % 4:
            return count, at, _BAD_LENGTH, time
        if at + length > len(data):
            break
        if u32(data, at + length - 4, big_endian) != length:
            return count, at, _BAD_LENGTH, time
        if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            header = 12 if kind == _SIMPLE_PACKET else 28
            if length < header + 4:
                return count, at, _BAD_PACKET, time
            number = 0
            if kind != _SIMPLE_PACKET:
                number = u32(data, at + 8, big_endian) if kind == _PACKET else u16(data, at + 8, big_endian)
            if number >= len(interfaces):
                return count, at, _NO_INTERFACE, time
            wire_bytes = u32(data, at + header - 4, big_endian)
            if kind == _SIMPLE_PACKET:  # It has no time, so it takes the last one.
                captured = min(wire_bytes, interfaces[0]["snap"], length - 16)
            else:
                captured = u32(data, at + 20, big_endian)
                time = _microseconds(u32(data, at + 12, big_endian), u32(data, at + 16, big_endian), interfaces[number])
            if captured > min(length - header - 4, MAX_PACKET_BYTES):
                return count, at, _BAD_PACKET, time
            frame = frames[count]
            frame["time"], frame["offset"], frame["captured"] = time, at + header, captured
            frame["wire_bytes"] = min(wire_bytes, MAX_PACKET_BYTES)
            frame["link"], frame["vlan"], frame["interface"] = interfaces[number]["link"], 0, number
            count += 1
        at += length
    return count, at, _MORE, time


@inlined
def _microseconds(high: int, low: int, interface: Record) -> int:
    stamp, units = np.uint64(high) << np.uint64(32) | np.uint64(low), interface["units"]
    seconds = np.int64(min(stamp // units, np.uint64(LAST_SECOND))) + interface["offset"]
    fraction = np.int64(np.float64(stamp % units) * SECOND / np.float64(units))
    return min(max(seconds, 0), LAST_SECOND) * SECOND + fraction  # type: ignore[return-value]
