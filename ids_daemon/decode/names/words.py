"""Working on eight bytes of a name at once, since much of a link may be DNS."""

import numpy as np

from ids_daemon.jit import inlined

ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)
_ONES, _LOW_BITS = np.uint64(0x0101010101010101), np.uint64(0x7F7F7F7F7F7F7F7F)


@inlined
def matches(word: np.uint64, byte: int) -> np.uint64:
    """The top bit of each byte that has this value."""
    different = word ^ _ONES * np.uint64(byte)
    return ~((different & _LOW_BITS) + _LOW_BITS | different | _LOW_BITS)


@inlined
def bytes_after_last(matched: np.uint64) -> int:
    """How many bytes of a big-endian word follow its last match: 8 if there is none."""
    below = (matched - np.uint64(1)) & ~matched
    return np.int64((below >> np.uint64(7) & _ONES) * _ONES >> np.uint64(56))  # type: ignore[return-value]


@inlined
def lower_case(word: np.uint64) -> np.uint64:
    ascii_part = word & _LOW_BITS
    from_a, after_z = ascii_part + _ONES * np.uint64(128 - 65), ascii_part + _ONES * np.uint64(127 - 90)
    return word | (from_a & ~after_z & ~word & ~_LOW_BITS) >> np.uint64(2)


@inlined
def put_be64(text: np.ndarray, at: int, word: np.uint64) -> None:
    for place in range(8):
        text[np.uint64(at + place)] = word >> np.uint64(56 - 8 * place) & np.uint64(0xFF)
