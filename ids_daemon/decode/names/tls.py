"""Finding a TLS client hello in the segments of a TCP connection, on any port."""

import numpy as np

from ids_daemon.decode.names.events import Problem
from ids_daemon.decode.names.hellos import (
    CLIENT_HELLO,
    MAX_HELLO_BYTES,
    add_piece,
    begin_hello,
    count_packet,
    direction_key,
    find_hello,
    read_hello,
)
from ids_daemon.decode.octets import be16, u8
from ids_daemon.decode.records import ACK, SYN, Record
from ids_daemon.jit import inlined, subroutine

_HANDSHAKE, _MAJOR_VERSION, _RECORD_HEADER = 22, 3, 5
_OPENINGS = 8_192
_SEQ_MASK = 0xFFFFFFFF

_OPENING = np.dtype([("tag", "u4"), ("seq", "u4")])
TLS_STATE = np.dtype(
    [
        # Where the clients' streams begin that have sent no data yet, in case a later segment overtakes the first.
        ("openings", _OPENING, _OPENINGS),
        ("message", "u1", MAX_HELLO_BYTES),
    ],
    align=True,
)


@inlined
def note_opening(state: Record, packet: Record) -> None:
    """For a SYN."""
    key = direction_key(packet, 0)
    opening = state["openings"][key % np.uint64(_OPENINGS)]
    opening["tag"], opening["seq"] = key >> np.uint64(32), _first_seq(packet)


@inlined
def _first_seq(packet: Record) -> int:
    return (np.int64(packet["seq"]) + (1 if packet["flags"] & (SYN | ACK) == SYN else 0)) & _SEQ_MASK  # type: ignore[return-value]


@inlined
def find_stream_start(state: Record, table: Record, packet: Record, segment: np.ndarray) -> int:
    """The sequence number at which the hello begins that this segment may be a part of, or -1."""
    key, seq = direction_key(packet, 0), _first_seq(packet)
    slot = find_hello(table, key, packet["time"])
    if slot >= 0:
        hello = table["hellos"][slot]
        if not hello["done"] and (seq - hello["seq"]) & _SEQ_MASK < MAX_HELLO_BYTES:
            return hello["seq"]
        if seq == hello["seq"]:  # A retransmission.
            return -1
    opening = state["openings"][key % np.uint64(_OPENINGS)]
    if opening["tag"] == key >> np.uint64(32):
        opening["tag"], offset = 0, (seq - opening["seq"]) & _SEQ_MASK
        if offset < MAX_HELLO_BYTES and (offset or _may_begin_hello(segment)):
            return opening["seq"]
    return seq if len(segment) > 10 and _may_begin_hello(segment) else -1


@inlined
def _may_begin_hello(stream: np.ndarray) -> bool:
    """Judges as many bytes as there are, which is at least one."""
    if u8(stream, 0) != _HANDSHAKE or (len(stream) > 1 and u8(stream, 1) != _MAJOR_VERSION):
        return False
    if len(stream) > 9 and be16(stream, 3) > 4 and (u8(stream, 6) or u8(stream, 9) != _MAJOR_VERSION):
        return False  # An encrypted handshake message.
    return len(stream) <= _RECORD_HEADER or u8(stream, _RECORD_HEADER) == CLIENT_HELLO


@subroutine
def read_tls(writer: Record, state: Record, table: Record, packet: Record, segment: np.ndarray, start: int) -> int:
    """`start` is from `find_stream_start`. Returns a Problem."""
    key, offset = direction_key(packet, 0), (_first_seq(packet) - start) & _SEQ_MASK
    slot = find_hello(table, key, packet["time"])
    if slot < 0 or table["hellos"][slot]["seq"] != start:
        slot = begin_hello(writer, table, key)
    hello, problem = table["hellos"][slot], 0
    hello["seq"], filled = start, hello["filled"]
    if hello["done"]:
        return 0
    if not offset and not hello["extent"]:  # Most hellos are whole in one segment, and need no copy in the table.
        problem = _read_records(writer, hello, segment[:MAX_HELLO_BYTES], state["message"])
        if not hello["done"]:
            add_piece(table, slot, offset, segment)
    else:
        add_piece(table, slot, offset, segment)
        if hello["filled"] > filled:
            problem = _read_records(writer, hello, table["bytes"][slot][: hello["filled"]], state["message"])
    if not hello["done"] and len(segment) < packet["payload"] and hello["filled"] == offset + len(segment):
        hello["done"] = True
        return Problem.CUT_SHORT.value
    return count_packet(hello) or problem


@subroutine
def _read_records(writer: Record, hello: Record, stream: np.ndarray, message: np.ndarray) -> int:
    """A hello may be split over records too."""
    if not _may_begin_hello(stream):
        hello["done"] = True
        return 0
    at = size = 0
    while at + _RECORD_HEADER < len(stream) and u8(stream, at) == _HANDSHAKE:
        content, joined = stream[at + _RECORD_HEADER : at + _RECORD_HEADER + be16(stream, at + 3)], message[size:]
        for place in range(len(content)):
            joined[place] = content[place]
        at, size = at + _RECORD_HEADER + len(content), size + len(content)
    problem = read_hello(writer, hello, message[:size])
    if not hello["done"] and at < len(stream) and u8(stream, at) != _HANDSHAKE:
        hello["done"] = True
        return Problem.TLS_HELLO.value
    return problem
