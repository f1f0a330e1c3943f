"""Columns of text as the addresses and names of records."""

from string import hexdigits

import numpy as np
import polars as pl

from ids_daemon.addresses import IPV4_PREFIX
from ids_daemon.decode.names.writer import DOT, MAX_NAME_BYTES
from ids_daemon.decode.octets import u8
from ids_daemon.jit import inlined, kernel, subroutine

_COLON, _BACKSLASH, _X, _ZERO = b":\\x0"
_GROUPS = 8
_HEX_DIGITS = np.array([int(chr(byte), 16) if chr(byte) in hexdigits else -1 for byte in range(256)], np.int8)


def parse_addresses(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The two halves of each IP address, and whether the text is one."""
    halves, valid = np.zeros((len(column), 2), np.uint64), np.zeros(len(column), bool)
    _parse_addresses(*_joined(column), np.empty(_GROUPS, np.int64), halves, valid)
    return halves, valid


def spell_names(column: pl.Series, keep_case: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The names as name events spell them: one text, and where each starts and how long it is."""
    text, ends = _joined(column)
    spelled = np.empty(len(text) + 3 * np.count_nonzero(text == _BACKSLASH), np.uint8)
    lengths = np.zeros(len(column), np.int64)
    size = _spell_names(text, ends, keep_case, np.empty(MAX_NAME_BYTES + 1, np.uint8), spelled, lengths)
    return spelled[:size], np.cumsum(lengths) - lengths, lengths


def _joined(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the texts, and where each ends."""
    column = column.fill_null("") if column.has_nulls() else column
    text = column.str.join("").cast(pl.Binary)[0] if len(column) else b""
    return np.frombuffer(text, np.uint8), np.cumsum(column.str.len_bytes().to_numpy(), dtype=np.int64)


@inlined
def _hex_digit(byte: int) -> int:
    """-1 if it is none."""
    return np.int64(_HEX_DIGITS[np.uint64(byte)])  # type: ignore[return-value]


@inlined
def _read_ipv4(text: np.ndarray, at: int, end: int) -> int:
    """-1 if it is none."""
    number = octet = digits = dots = 0
    for place in range(at, end):
        byte = u8(text, place)
        if byte == DOT and digits:
            number, octet, digits, dots = number << 8 | octet, 0, 0, dots + 1
        elif 48 <= byte <= 57 and digits < 3 and 10 * octet + byte - 48 <= 255:
            octet, digits = 10 * octet + byte - 48, digits + 1
        else:
            return -1
    return number << 8 | octet if dots == 3 and digits else -1


@subroutine
def _read_ipv6(text: np.ndarray, at: int, end: int, groups: np.ndarray) -> bool:
    count, gap = 0, -1
    if end - at >= 2 and u8(text, at) == _COLON and u8(text, at + 1) == _COLON:
        at, gap = at + 2, 0
    while at < end:
        start, group = at, 0
        while at < min(end, start + 4) and _hex_digit(u8(text, at)) >= 0:
            at, group = at + 1, group << 4 | _hex_digit(u8(text, at))
        if at < end and u8(text, at) == DOT:
            ipv4 = _read_ipv4(text, start, end)
            if ipv4 < 0 or count > _GROUPS - 2:
                return False
            groups[count], groups[count + 1], count = ipv4 >> 16, ipv4 & 0xFFFF, count + 2
            break
        if at == start or count == _GROUPS or (at < end and (u8(text, at) != _COLON or at + 1 == end)):
            return False
        groups[count], count, at = group, count + 1, at + 1
        if at < end and u8(text, at) == _COLON and gap < 0:
            at, gap = at + 1, count
    if gap < 0 or count == _GROUPS:
        return gap < 0 and count == _GROUPS
    missing = _GROUPS - count
    for place in range(_GROUPS - 1, gap - 1, -1):
        groups[place] = groups[place - missing] if place - missing >= gap else 0
    return True


@kernel
def _parse_addresses(
    text: np.ndarray, ends: np.ndarray, groups: np.ndarray, halves: np.ndarray, valid: np.ndarray
) -> None:
    start = 0
    for row in range(len(ends)):
        ipv4 = _read_ipv4(text, start, ends[row])
        if ipv4 >= 0:
            halves[row, 1], valid[row] = IPV4_PREFIX | ipv4, True
        elif _read_ipv6(text, start, ends[row], groups):
            for place in range(_GROUPS):
                halves[row, place // 4] |= np.uint64(groups[place]) << np.uint64(48 - place % 4 * 16)
            valid[row] = True
        start = ends[row]


@inlined
def _unescape(text: np.ndarray, at: int, end: int, name: np.ndarray) -> int:
    r"""Undo Zeek's `\xNN` and `\\`. Returns the length, or 0 if the name does not fit."""
    length = 0
    while at < end:
        if length == len(name):
            return 0
        byte, at = u8(text, at), at + 1
        if byte == _BACKSLASH and at < end and u8(text, at) == _BACKSLASH:
            at += 1
        elif byte == _BACKSLASH and at + 3 <= end and u8(text, at) == _X:
            high, low = _hex_digit(u8(text, at + 1)), _hex_digit(u8(text, at + 2))
            if high >= 0 and low >= 0:
                byte, at = high << 4 | low, at + 3
        name[length], length = byte, length + 1
    return length


@kernel
def _spell_names(
    text: np.ndarray, ends: np.ndarray, keep_case: bool, name: np.ndarray, spelled: np.ndarray, lengths: np.ndarray
) -> int:
    to = 0
    for row in range(len(ends)):
        start, length = to, _unescape(text, ends[row - 1] if row else 0, ends[row], name)
        while length and name[length - 1] == 0:
            length -= 1
        if length and name[length - 1] == DOT:
            length -= 1
        for at in range(length if length <= MAX_NAME_BYTES else 0):
            byte = u8(name, at)
            spelled[to], to = byte | 32 if 65 <= byte <= 90 and not keep_case else byte, to + 1
            if byte == _BACKSLASH:
                spelled[to], spelled[to + 1], spelled[to + 2], to = _ZERO, _ZERO + 9, _ZERO + 2, to + 3
        lengths[row] = to - start
    return to
