"""The client hello that TLS and QUIC share, and the table in which its pieces are joined."""

import numpy as np

from ids_daemon.decode.names.events import Kind, Problem
from ids_daemon.decode.names.ja4 import SERVER_NAME, keep_fingerprint
from ids_daemon.decode.names.writer import emit, keep_server_name, note_problem
from ids_daemon.decode.octets import be16, be32, u8
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.jit import inlined, subroutine
from ids_daemon.lookup import mix

MAX_HELLO_BYTES = 8_192
CLIENT_HELLO = 1
_BUCKETS, _WAYS = 256, 4
_SLOTS = _BUCKETS * _WAYS
_LIFETIME = 10 * SECOND
_MOST_PACKETS = 64  # Each may have the hello parsed again.
_SESSION_ID = 38

_HELLO = np.dtype(
    [
        ("began", "i8"),
        ("seq", "u4"),  # TCP: that of the first byte.
        ("filled", "i4"),  # The bytes before the first gap.
        ("extent", "i4"),  # The end of the furthest piece.
        ("packets", "i4"),
        ("named", "?"),
        ("done", "?"),
        ("id_length", "u1"),  # QUIC: the connection ID from which the keys come.
        ("id", "u1", 20),
    ],
    align=True,
)
HELLO_TABLE = np.dtype(
    [
        ("keys", "u8", _SLOTS),
        ("hellos", _HELLO, _SLOTS),
        ("bytes", "u1", (_SLOTS, MAX_HELLO_BYTES)),
        ("present", "u1", (_SLOTS, MAX_HELLO_BYTES)),
    ],
    align=True,
)


@inlined
def direction_key(packet: Record, side: int) -> np.uint64:
    """A hash of what `side` sends in the packet's conversation. It takes a packet record or an event."""
    address, port, other = packet["address"], packet["port"], 1 - side
    rest = np.int64(packet["zone"]) << 32 | np.int64(port[side]) << 16 | np.int64(port[other])
    source = mix(address[side, 0] + np.uint64(packet["protocol"]), address[side, 1])
    return mix(mix(source, address[other, 0] + np.uint64(rest)), address[other, 1])


@inlined
def find_hello(table: Record, key: np.uint64, now: int) -> int:
    """Its slot, or -1."""
    first = _first_slot(key)
    for slot in range(first, first + _WAYS):
        if table["keys"][slot] == key and abs(now - table["hellos"][slot]["began"]) <= _LIFETIME:
            return slot
    return -1


@inlined
def _first_slot(key: np.uint64) -> int:
    return np.int64(key % np.uint64(_BUCKETS)) * _WAYS  # type: ignore[return-value]


@subroutine
def begin_hello(writer: Record, table: Record, key: np.uint64) -> int:
    """Take the slot with this key, or else that of the oldest finished hello, or else that of the oldest."""
    now, first = writer["event"]["time"], _first_slot(key)
    slot, highest = first, -1
    for other in range(first, first + _WAYS):
        age = abs(now - table["hellos"][other]["began"])
        rank = min(age, _LIFETIME + 1) + (_LIFETIME + 1 if table["hellos"][other]["done"] else 0)
        if table["keys"][other] == key or not table["keys"][other]:
            slot, highest = other, _LIFETIME + 1
            break
        if rank > highest:
            slot, highest = other, rank
    if highest <= _LIFETIME:
        note_problem(writer, Problem.HELLO_EVICTED.value)
    hello, present = table["hellos"][slot], table["present"][slot]
    for at in range(hello["extent"]):
        present[at] = 0
    table["keys"][slot], hello["began"] = key, now
    hello["filled"] = hello["extent"] = hello["packets"] = 0
    hello["named"] = hello["done"] = False
    return slot


@subroutine
def add_piece(table: Record, slot: int, offset: int, piece: np.ndarray) -> None:
    """Where pieces overlap, the first to come counts. What lies beyond MAX_HELLO_BYTES is dropped."""
    hello, end = table["hellos"][slot], min(offset + len(piece), MAX_HELLO_BYTES)
    if offset >= end:
        return
    joined, present = table["bytes"][slot][offset:end], table["present"][slot][offset:end]
    for at in range(len(joined)):
        joined[at] = joined[at] if present[at] else piece[at]
        present[at] = 1
    hello["extent"] = max(hello["extent"], end)
    filled = max(hello["filled"], end) if offset <= hello["filled"] else hello["filled"]
    while filled < hello["extent"] and table["present"][slot, filled]:
        filled += 1
    hello["filled"] = filled


@inlined
def count_packet(hello: Record) -> int:
    """Give up on a hello that has had all its room or its packets. Returns a Problem."""
    hello["packets"] += 1
    if hello["done"] or (hello["packets"] < _MOST_PACKETS and hello["filled"] < MAX_HELLO_BYTES):
        return 0
    hello["done"] = True
    return Problem.HELLO_TOO_LONG.value


@subroutine
def read_hello(writer: Record, hello: Record, message: np.ndarray) -> int:
    """Emit what is new in the first bytes of a handshake message, and note when it is done. Returns a Problem."""
    if len(message) < 4:
        return 0
    size = 4 + (be32(message, 0) & 0xFFFFFF)
    message, whole = message[:size], len(message) >= size
    ciphers_at = _after_vector(message, _SESSION_ID, 1)
    compression_at = _after_vector(message, ciphers_at, 2)
    extensions_at = _after_vector(message, compression_at, 1)
    end = size if extensions_at == size else _after_vector(message, extensions_at, 2)
    if u8(message, 0) != CLIENT_HELLO or (end != size and (whole or extensions_at + 2 <= len(message))):
        hello["done"] = True
        return Problem.TLS_HELLO.value

    extensions, at, name, has_name = message[extensions_at + 2 :], 0, message[:0], False
    while True:
        after = _after_vector(extensions, at + 2, 2)
        if after > len(extensions):
            break
        # The extension holds a list's length, the type of its one entry, and that entry's length.
        if be16(extensions, at) == SERVER_NAME and not has_name and _after_vector(extensions, at + 7, 2) <= after:
            name, has_name = extensions[at + 9 : at + 9 + be16(extensions, at + 7)], True
        at = after
    hello["done"] = whole
    sound = whole and at == len(extensions)
    problem = Problem.TLS_HELLO.value if whole and not sound else 0
    if sound or (has_name and not hello["named"]):
        problem = keep_server_name(writer, name) or problem
        if sound and not keep_fingerprint(
            writer, be16(message, 4), message[ciphers_at + 2 : compression_at], extensions
        ):
            problem = Problem.HELLO_TOO_LONG.value
        if not hello["named"] or writer["event"]["ja4_length"]:
            emit(writer, Kind.FINGERPRINT.value if hello["named"] else Kind.HELLO.value)
        hello["named"] = True
    return problem


@inlined
def _after_vector(message: np.ndarray, at: int, width: int) -> int:
    """The offset after a length of `width` bytes and its content. If the length is not there, one beyond any hello."""
    if at + width > len(message):
        return 1 << 30
    return at + width + (u8(message, at) if width == 1 else be16(message, at))
