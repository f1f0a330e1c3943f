"""One interface's AF_PACKET TPACKET_V3 ring, which the kernel fills a block at a time, and its capture filter."""

import ctypes
import mmap
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from ids_daemon.config import ANY, CaptureSettings
from ids_daemon.decode.links import LINKTYPE_ETHERNET, VLAN_TAGS, claimed_ip_length
from ids_daemon.decode.octets import be16, le16, le32, u8
from ids_daemon.decode.records import FRAME, SECOND
from ids_daemon.errors import UserError
from ids_daemon.jit import inlined, kernel
from ids_daemon.sources.interfaces import HARDWARE_LOOPBACK, has_ethernet_header, interface_index, short_name

RETIRE_MILLISECONDS = 50
"""The kernel hands over a partly filled block after one to two times this long."""
BLOCK_BYTES = 1 << 18

# From linux/if_packet.h.
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 263, 1, 5, 6, 10
_TPACKET_V3, _PROMISCUOUS, _ALL_PROTOCOLS, _NOMINAL_FRAME_BYTES = 2, 1, 3, 2_048
_BLOCK_STATUS, _BLOCK_PACKETS, _BLOCK_FIRST = 8, 12, 16
_NEXT, _SECONDS, _NANOSECONDS, _CAPTURED, _LENGTH, _STATUS, _DATA, _VLAN_TAG = 0, 4, 8, 12, 16, 20, 24, 32
_PROTOCOL, _HARDWARE, _PACKET_TYPE, _ADDRESS_LENGTH, _ADDRESS, _FRAME_HEADER = 50, 56, 58, 59, 60, 68
_OURS, _VLAN_VALID, _OUTGOING = 0x01, 0x10, 4
_LINKTYPE_COOKED, _COOKED_BYTES = 113, 16


def packet_socket(kind: int = socket.SOCK_RAW) -> socket.socket:
    """It receives nothing until it is bound."""
    try:
        return socket.socket(socket.AF_PACKET, kind, 0)
    except PermissionError as error:
        remedy = "run it with sudo, or use `sudo ids-daemon install-service`"
        raise UserError(f"capturing needs the CAP_NET_RAW privilege, outside any user namespace; {remedy}") from error


class Ring:
    def __init__(self, name: str, number: int, settings: CaptureSettings) -> None:
        """`number` is what its frames carry as their interface."""
        self._given_name, self._number = name, number
        self._name = name = short_name(name)
        self._ethernet = has_ethernet_header(name)
        self._blocks, self._next = (settings.ring_mb << 20) // BLOCK_BYTES, 0
        self._frames = np.empty(BLOCK_BYTES // _FRAME_HEADER, FRAME)
        size = self._blocks * BLOCK_BYTES
        with ExitStack() as on_failure:
            # Where links differ or are unusual, the kernel takes their header off and describes it instead.
            handle = on_failure.enter_context(packet_socket(socket.SOCK_RAW if self._ethernet else socket.SOCK_DGRAM))
            self._socket = handle
            self.set_filter(settings)
            handle.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
            shape = (BLOCK_BYTES, self._blocks, _NOMINAL_FRAME_BYTES, size // _NOMINAL_FRAME_BYTES)
            handle.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *shape, RETIRE_MILLISECONDS, 0, 0))
            self._memory = np.frombuffer(mmap.mmap(handle.fileno(), size), np.uint8).reshape(self._blocks, -1)
            if settings.promiscuous and name != ANY:
                membership = struct.pack("iHH8x", socket.if_nametoindex(name), _PROMISCUOUS, 0)
                handle.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
            _bind(handle, name)
            on_failure.pop_all()

    def set_filter(self, settings: CaptureSettings) -> None:
        attach_filter(self._socket, compile_filter(settings.filter, settings.snap_length, self._ethernet, self._name))

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each waiting block and its frames, valid until the next. At most one lap, so that other rings get a turn."""
        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # Else a link that went down keeps waking poll.
        for _ in range(self._blocks):
            block = self._memory[self._next]
            if not block[_BLOCK_STATUS] & _OURS:
                return
            yield block, self._frames[: find_frames(block, self._frames, self._ethernet, self._number)]
            block[_BLOCK_STATUS : _BLOCK_STATUS + 4].view(np.uint32)[0] = 0
            self._next = (self._next + 1) % self._blocks

    def new_drops(self) -> int:
        """The packets that found the ring full since the last call."""
        return struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]

    @property
    def attached(self) -> bool:
        """A ring outlives its link going down, but not its removal, even if another takes the name."""
        bound_to = self._socket.getsockname()[0]  # Always the main name, and empty once the link is removed.
        return self._name == ANY or (bool(bound_to) and interface_index(bound_to) == interface_index(self._given_name))

    def close(self) -> None:
        del self._memory  # The mapping goes with its last view.
        self._socket.close()


def _bind(handle: socket.socket, name: str) -> None:
    if name != ANY:
        handle.bind((name, _ALL_PROTOCOLS))
        return
    # Python's bind has no way to say "interface 0".
    address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(_ALL_PROTOCOLS))
    if ctypes.CDLL(None, use_errno=True).bind(handle.fileno(), address, len(address)):
        raise OSError(ctypes.get_errno(), "cannot bind to every interface")


@kernel
def find_frames(block: np.ndarray, frames: np.ndarray, ethernet: bool, interface: int) -> int:
    """Headers are in the host's byte order, and numba runs on little-endian hosts only."""
    count, at = 0, le32(block, _BLOCK_FIRST)
    for _ in range(le32(block, _BLOCK_PACKETS)):
        # Loopback shows each packet as it leaves and again as it arrives.
        if u8(block, at + _PACKET_TYPE) != _OUTGOING or le16(block, at + _HARDWARE) != HARDWARE_LOOPBACK:
            frame, added = frames[count], 0 if ethernet else _COOKED_BYTES
            frame["time"] = le32(block, at + _SECONDS) * SECOND + le32(block, at + _NANOSECONDS) // 1000
            frame["offset"] = at + le16(block, at + _DATA) - added
            frame["captured"], frame["wire_bytes"] = (
                le32(block, at + _CAPTURED) + added,
                le32(block, at + _LENGTH) + added,
            )
            frame["vlan"] = le16(block, at + _VLAN_TAG) if le32(block, at + _STATUS) & _VLAN_VALID else 0
            frame["link"], frame["interface"] = LINKTYPE_ETHERNET if ethernet else _LINKTYPE_COOKED, interface
            if not ethernet:
                _write_cooked_header(block, at, frame["offset"])
                if le32(block, at + _STATUS) & _VLAN_VALID and _begins_with_vlan_tag(block, at):
                    block[frame["offset"] + 14], block[frame["offset"] + 15] = divmod(VLAN_TAGS[0], 256)
            count += 1
        at += le32(block, at + _NEXT)
    return count


@inlined
def _write_cooked_header(block: np.ndarray, at: int, to: int) -> None:
    """The header that `tcpdump -i any` saves. The kernel leaves room for it before the packet."""
    block[to], block[to + 1] = 0, block[at + _PACKET_TYPE]
    block[to + 2], block[to + 3] = block[at + _HARDWARE + 1], block[at + _HARDWARE]
    block[to + 4], block[to + 5] = 0, block[at + _ADDRESS_LENGTH]
    for place in range(8):  # Past the address lie bytes of earlier packets.
        block[to + 6 + place] = block[at + _ADDRESS + place] if place < block[at + _ADDRESS_LENGTH] else 0
    block[to + 14], block[to + 15] = block[at + _PROTOCOL], block[at + _PROTOCOL + 1]


@inlined
def _begins_with_vlan_tag(block: np.ndarray, at: int) -> bool:
    """Newer kernels name the protocol after the last tag, although they take only the first tag off the data."""
    start, protocol = at + le16(block, at + _DATA), be16(block, at + _PROTOCOL)
    end = start + le32(block, at + _CAPTURED)
    if start + 4 > end or protocol in VLAN_TAGS or claimed_ip_length(block, start, end) == le32(block, at + _LENGTH):
        return False
    return be16(block, start + 2) == protocol or be16(block, start + 2) in VLAN_TAGS


_ATTACH_FILTER = 26
_INSTRUCTION = struct.Struct("HBBI")
_RETURN = 0x06
_DLT_ETHERNET, _DLT_RAW = 1, 12
_UNKNOWN_NETMASK = 0xFFFFFFFF


def compile_filter(expression: str, snap_length: int, ethernet: bool, interface: str | None = None) -> bytes:
    """Name an Ethernet interface that is up to have `vlan` test the tag that the kernel takes off its frames."""
    if not expression.strip():
        return _INSTRUCTION.pack(_RETURN, 0, 0, snap_length)
    try:
        from scapy.libs import winpcapy as pcap
    except OSError as error:
        raise UserError("capture.filter needs libpcap; install it (Debian: libpcap0.8) or remove the filter") from error

    if interface and ethernet:
        reason = ctypes.create_string_buffer(pcap.PCAP_ERRBUF_SIZE)
        if not (handle := pcap.pcap_open_live(interface.encode(), snap_length, 0, 0, reason)):
            raise OSError(reason.value.decode(errors="replace"))
    else:
        handle = pcap.pcap_open_dead(_DLT_ETHERNET if ethernet else _DLT_RAW, snap_length)
    program = pcap.bpf_program()
    try:
        text = expression.replace("\0", "?").encode(errors="replace")
        if pcap.pcap_compile(handle, ctypes.byref(program), text, 1, _UNKNOWN_NETMASK):
            fault = ctypes.string_at(pcap.pcap_geterr(handle)).decode(errors="replace")
            raise UserError(f"cannot use capture.filter: {fault}; `man pcap-filter` has the syntax")
        return ctypes.string_at(program.bf_insns, program.bf_len * _INSTRUCTION.size)
    finally:
        pcap.pcap_freecode(ctypes.byref(program))
        pcap.pcap_close(handle)


def attach_filter(handle: socket.socket, program: bytes) -> None:
    code = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(code))
    handle.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, description)
