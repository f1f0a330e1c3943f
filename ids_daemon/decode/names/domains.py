"""The hash of a name, and its registered domain by the Public Suffix List.

Names are hashed from their last label to their first, so one pass gives the hash of every suffix. Case
makes no difference.
"""

from functools import cache
from pathlib import Path

import numpy as np
from publicsuffixlist import PSLFILE

from ids_daemon.decode.names.events import LISTED_SUFFIX, NAME_EVENT, NO_NAMES, Names
from ids_daemon.decode.names.words import ALL_BITS, bytes_after_last, lower_case, matches
from ids_daemon.decode.octets import be64, u8
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import mix

_SLOTS = 1 << 16  # The list and the suffixes of its rules fill a fifth of them.
# A slot holds a suffix's hash, with these in its lowest bits. _PRESENT alone marks the way to longer rules.
_PRESENT, _RULE, _WILDCARD, _EXCEPTION, _MARKS = 1, 2, 4, 8, 15
_DOT, _NEWLINE, _SPACE, _SLASH, _STAR, _BANG = b".\n /*!"


def index_names(names: Names) -> None:
    """Fill in each event's `name_hash`, `domain_at`, `domain_hash` and LISTED_SUFFIX from its name."""
    _index_names(names.events, names.text, _suffix_table(b"xn--" in names.text.tobytes()))


def name_hash(name: bytes) -> int:
    """For a name as events spell it."""
    return int(_indexed(name)["name_hash"])


def registered_domain(name: bytes) -> bytes:
    """A name that has none, such as `printer` or `github.io`, is its own."""
    return name[_indexed(name)["domain_at"] :]


def _indexed(name: bytes) -> np.void:
    events = np.zeros(1, NAME_EVENT)
    events["name_length"] = len(name)
    index_names(Names(events, np.frombuffer(name, np.uint8).copy(), NO_NAMES.problems))
    return events[0]


@cache
def _suffix_table(with_punycode: bool) -> np.ndarray:
    """Encoding the international rules takes longer than all the rest, so it waits for a name that needs them."""
    rules = Path(PSLFILE).read_bytes()
    if with_punycode:
        international = (line for line in rules.decode().split("\n") if not line.isascii() and line[0] != "/")
        rules += b"".join(b"\n" + _punycode(line.split()[0]) for line in international)
    table = np.zeros(_SLOTS, np.uint64)
    _add_rules(np.frombuffer(rules, np.uint8), table)
    return table


def _punycode(rule: str) -> bytes:
    mark, labels = b"!" if rule[0] == "!" else b"", rule.lstrip("!").split(".")
    return mark + b".".join(
        label.encode() if label.isascii() else b"xn--" + label.encode("punycode") for label in labels
    )


@inlined
def _hash_label(text: np.ndarray, start: int, end: int, hashed: np.uint64) -> tuple[int, np.uint64]:
    """Add the label before `end` to a hash. Returns where that label starts, and the new hash."""
    while True:
        if end >= 8:
            word = be64(text, end - 8)
        else:
            word = np.uint64(0)
            for at in range(end):
                word = word << np.uint64(8) | np.uint64(u8(text, at))
        count = min(bytes_after_last(matches(word, _DOT)), end - start)
        end, word = end - count, lower_case(word)
        if count < 8:
            return end, mix(hashed + np.uint64(count), word & ~(ALL_BITS << np.uint64(8 * count)))
        hashed = mix(hashed + np.uint64(count), word)


@subroutine
def hash_name(text: np.ndarray, start: int, end: int) -> np.uint64:
    at, hashed = end + 1, np.uint64(0)
    while at > start:
        at, hashed = _hash_label(text, start, at - 1, hashed)
    return hashed


@inlined
def _find_slot(table: np.ndarray, hashed: np.uint64) -> int:
    slot = np.int64(hashed >> np.uint64(32)) & (_SLOTS - 1)
    while table[slot] and (table[slot] ^ hashed) > np.uint64(_MARKS):
        slot = (slot + 1) & (_SLOTS - 1)
    return slot  # type: ignore[return-value]


@inlined
def _marks(table: np.ndarray, hashed: np.uint64) -> int:
    return np.int64(table[_find_slot(table, hashed)] & np.uint64(_MARKS))  # type: ignore[return-value]


@kernel
def _add_rules(rules: np.ndarray, table: np.ndarray) -> None:
    at = 0
    while at < len(rules):
        start = at
        while at < len(rules) and u8(rules, at) > _SPACE:
            at += 1
        end, first = at, u8(rules, start)
        while at < len(rules) and u8(rules, at) != _NEWLINE:
            at += 1
        at += 1
        if first == _SLASH or end == start:
            continue
        mark = _WILDCARD | _RULE if first == _STAR else _EXCEPTION if first == _BANG else _RULE
        start += 2 if first == _STAR else 1 if first == _BANG else 0
        end, hashed = end + 1, np.uint64(0)
        while end > start:
            end, hashed = _hash_label(rules, start, end - 1, hashed)
            marks = _PRESENT | (mark if end == start else 0)
            table[_find_slot(table, hashed)] |= hashed & ~np.uint64(_MARKS) | np.uint64(marks)


@kernel
def _index_names(events: np.ndarray, text: np.ndarray, table: np.ndarray) -> None:
    start = end = domain_at = flags = 0
    hashed = domain_hash = np.uint64(0)
    for event in events:
        if not event["name_length"]:
            continue
        if event["name_at"] != start or event["name_at"] + event["name_length"] != end:  # Answers share a name.
            start, end = event["name_at"], event["name_at"] + event["name_length"]
            at, hashed, flags = end + 1, np.uint64(0), 0
            marks, after_suffix = _PRESENT | _WILDCARD, False  # Any last label is a public suffix.
            while at > start:
                is_last, under_wildcard = at > end, marks & _WILDCARD != 0
                at, hashed = _hash_label(text, start, at - 1, hashed)
                marks = _marks(table, hashed) if marks else 0
                flags |= LISTED_SUFFIX if is_last and marks else 0
                is_suffix = (under_wildcard or marks & _RULE != 0) and not marks & _EXCEPTION
                if is_suffix or after_suffix:
                    domain_at, domain_hash = at - start, hashed
                after_suffix = is_suffix
        event["name_hash"], event["domain_hash"], event["domain_at"] = hashed, domain_hash, domain_at
        event["flags"] |= flags
