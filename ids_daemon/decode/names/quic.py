"""Finding a client hello in QUIC's Initial packets, versions 1 and 2.

A kernel cannot decrypt, so `want_initial` picks a datagram, Python decrypts it, and `read_frames` goes on.
"""

import numpy as np

from ids_daemon.decode.names.budget import BUDGET, can_spend, spend
from ids_daemon.decode.names.events import Problem
from ids_daemon.decode.names.hellos import (
    add_piece,
    begin_hello,
    count_packet,
    direction_key,
    find_hello,
    read_hello,
)
from ids_daemon.decode.names.writer import note_problem
from ids_daemon.decode.octets import be32, u8
from ids_daemon.decode.records import Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix

VERSION_1, VERSION_2 = 1, 0x6B3343CF
MAX_ID_BYTES = 20
MAX_DATAGRAM_BYTES = 16_384
_SHORTEST_DATAGRAM = 1_200  # Servers drop a client's Initial in a shorter one.
_SHORTEST_USEFUL = 128  # Less cannot hold the headers and a hello up to its server name.
_DECRYPTIONS_PER_SECOND, _PER_SECOND_AND_SOURCE = 4_000, 400
_PADDING, _PING, _ACK, _ACK_WITH_ECN, _CRYPTO, _CLOSE = 0, 1, 2, 3, 6, 0x1C

QUIC_STATE = np.dtype(
    [
        ("budget", BUDGET),
        ("key", "u8"),
        ("slot", "i8"),
        # The datagram that waits to be decrypted, if `end` is not zero.
        ("at", "i8"),
        ("end", "i8"),
        ("size", "i8"),
        # The connection ID that gave this hello's keys so far, if `id_length` is not negative. Python updates it.
        ("id_length", "i8"),
        ("id", "u1", MAX_ID_BYTES),
        # What else Python hands back.
        ("decryptions", "i8"),
        ("new_connection", "?"),
        ("frames_length", "i8"),
        ("frames", "u1", MAX_DATAGRAM_BYTES),
    ],
    align=True,
)


@inlined
def begins_initial(data: np.ndarray, at: int, end: int, size: int) -> bool:
    if size < _SHORTEST_DATAGRAM or at + 5 > end:
        return False
    version, kind = be32(data, at + 1), u8(data, at) & 0xB0
    return (version == VERSION_1 and kind == 0x80) or (version == VERSION_2 and kind == 0x90)


@subroutine
def want_initial(writer: Record, state: Record, table: Record, datagram: np.ndarray) -> bool:
    """Whether to decrypt: not the server's packets, nor those after the hello, nor any beyond the budget."""
    event = writer["event"]
    if len(datagram) < _SHORTEST_USEFUL:
        note_problem(writer, Problem.CUT_SHORT.value)
        return False
    source_id_at = 6 + u8(datagram, 5)
    if u8(datagram, 5) > MAX_ID_BYTES or u8(datagram, source_id_at) > MAX_ID_BYTES:
        note_problem(writer, Problem.QUIC_DECRYPTION.value)
        return False
    if find_hello(table, _hello_key(event, 1, datagram, 5), event["time"]) >= 0:
        return False
    state["key"] = _hello_key(event, 0, datagram, source_id_at)
    state["slot"], state["id_length"] = find_hello(table, state["key"], event["time"]), -1
    if state["slot"] >= 0:
        hello = table["hellos"][state["slot"]]
        if hello["done"]:
            return False
        state["id_length"] = hello["id_length"]
        _copy_id(hello, state)
    if can_spend(state["budget"], event["time"], _spender(event), _DECRYPTIONS_PER_SECOND, _PER_SECOND_AND_SOURCE):
        return True
    note_problem(writer, Problem.QUIC_RATE_LIMIT.value)
    return False


@subroutine
def _hello_key(event: Record, side: int, datagram: np.ndarray, id_at: int) -> np.uint64:
    """Connections may share their ports, so the client's own connection ID is a part of the key."""
    key = direction_key(event, side)
    for byte in datagram[id_at + 1 : id_at + 1 + u8(datagram, id_at)]:
        key = mix(key, byte)
    return key


@inlined
def _spender(event: Record) -> np.uint64:
    return mix(event["address"][0, 0], event["address"][0, 1])


@inlined
def _copy_id(source: Record, target: Record) -> None:
    for at in range(MAX_ID_BYTES):
        target["id"][at] = source["id"][at]


@subroutine
def read_frames(writer: Record, state: Record, table: Record) -> int:
    """Returns a Problem."""
    spend(state["budget"], _spender(writer["event"]), max(state["decryptions"], 1))
    frames, cut = state["frames"][: state["frames_length"]], state["end"] - state["at"] < state["size"]
    state["end"] = 0
    if not len(frames):
        return Problem.CUT_SHORT.value if cut else Problem.QUIC_DECRYPTION.value
    slot, at, problem, filled = -1 if state["new_connection"] else state["slot"], 0, 0, 0
    if slot >= 0:
        filled = table["hellos"][slot]["filled"]
    while at < len(frames) and u8(frames, at) != _CLOSE:
        kind, at = u8(frames, at), at + 1
        if kind in (_PADDING, _PING):
            continue
        if kind == _CRYPTO:
            offset, at = _varint(frames, at)
            length, at = _varint(frames, at)
            if at < len(frames) and (cut or at + length <= len(frames)):
                slot = slot if slot >= 0 else begin_hello(writer, table, state["key"])
                add_piece(table, slot, offset, frames[at : at + length])
            at += length
        elif kind in (_ACK, _ACK_WITH_ECN):
            at = _after_ack(frames, at, kind)
        else:
            at = len(frames) + 1
    if at > len(frames):
        problem = Problem.QUIC_FRAME.value
    if slot >= 0:
        hello = table["hellos"][slot]
        hello["id_length"] = state["id_length"]
        _copy_id(state, hello)
        if hello["filled"] > filled:
            problem = read_hello(writer, hello, table["bytes"][slot][: hello["filled"]]) or problem
        problem = count_packet(hello) or problem
    return Problem.CUT_SHORT.value if cut and problem == Problem.QUIC_FRAME.value else problem


@inlined
def _after_ack(frames: np.ndarray, at: int, kind: int) -> int:
    ranges = 0
    for _ in range(3):  # The largest number, the delay, and the count of ranges.
        ranges, at = _varint(frames, at)
    for _ in range(1 + 2 * min(ranges, len(frames)) + (3 if kind == _ACK_WITH_ECN else 0)):
        _, at = _varint(frames, at)
    return at


@subroutine
def _varint(frames: np.ndarray, at: int) -> tuple[int, int]:
    """The number and the offset after it, which lies beyond the end if the number does."""
    end = at + (1 << (u8(frames, at) >> 6) if at < len(frames) else 1)
    if end > len(frames):
        return 0, len(frames) + 1
    number = u8(frames, at) & 0x3F
    for place in range(at + 1, end):
        number = number << 8 | u8(frames, place)
    return number, end
