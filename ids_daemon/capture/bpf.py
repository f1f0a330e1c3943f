"""Capture filters, as programs for the kernel."""

import ctypes
import socket
import struct

from ids_daemon.errors import UserError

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
