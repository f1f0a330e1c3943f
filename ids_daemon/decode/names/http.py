"""The host of an HTTP/1 request that begins a TCP segment, or the target of its CONNECT."""

import numpy as np

from ids_daemon.decode.names.events import Kind, Problem
from ids_daemon.decode.names.writer import emit, keep_server_name
from ids_daemon.decode.octets import be32, be64, u8
from ids_daemon.decode.records import Record
from ids_daemon.jit import inlined, subroutine

_METHODS = tuple(
    int.from_bytes(start)
    for start in (b"GET ", b"POST", b"HEAD", b"PUT ", b"CONN", b"OPTI", b"DELE", b"PATC", b"PROP", b"TRAC")
)
_CONNECT, _VERSION = np.uint64(int.from_bytes(b"CONNECT ")), np.uint64(int.from_bytes(b" HTTP/1."))
_HOST, _LOWER_CASE = int.from_bytes(b"host"), 0x20202020
_NEWLINE, _RETURN, _SPACE, _COLON, _BRACKET = b"\n\r :["


@inlined
def begins_request(data: np.ndarray, at: int, end: int) -> bool:
    return at + 8 <= end and be32(data, at) in _METHODS


@subroutine
def read_http(writer: Record, segment: np.ndarray) -> int:
    """Returns a Problem."""
    end = _find(segment, 0, _NEWLINE)
    after = _find(segment[:end], 8, _SPACE) if be64(segment, 0) == _CONNECT else end
    if after < end:
        if after + 8 <= len(segment) and be64(segment, after) != _VERSION:
            return 0
        return _emit_host(writer, segment[8:after], Kind.HTTP_CONNECT.value)
    if end == len(segment):
        return Problem.CUT_SHORT.value
    version_at = end - (10 if u8(segment, end - 1) == _RETURN else 9)
    if version_at < 0 or be64(segment, version_at) != _VERSION:  # FTP, RTSP and SIP have some of the same words.
        return 0
    while True:
        at, end = end + 1, _find(segment, end + 1, _NEWLINE)
        if end == len(segment):
            return Problem.CUT_SHORT.value
        if end - at < 2:
            return 0
        if end - at >= 5 and be32(segment, at) | _LOWER_CASE == _HOST and u8(segment, at + 4) == _COLON:
            return _emit_host(writer, segment[at + 5 : end], Kind.HTTP_HOST.value)


@inlined
def _find(text: np.ndarray, at: int, byte: int) -> int:
    """The length of the text if the byte is not there."""
    while at < len(text) and u8(text, at) != byte:
        at += 1
    return at


@subroutine
def _emit_host(writer: Record, value: np.ndarray, kind: int) -> int:
    at, end = 0, _find(value, 0, _COLON)
    while at < end and u8(value, at) <= _SPACE:
        at += 1
    while at < end and u8(value, end - 1) <= _SPACE:
        end -= 1
    problem = keep_server_name(writer, value[at : at if at < end and u8(value, at) == _BRACKET else end])
    emit(writer, kind)
    return problem
