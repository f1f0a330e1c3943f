"""Reading integers from a byte buffer. Callers check the bounds."""

import numpy as np

from ids_daemon.jit import inlined


@inlined
def u8(data: np.ndarray, at: int) -> int:
    # An unsigned index spares the test for a negative one, which lets neighbouring reads merge into one.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inlined
def be16(data: np.ndarray, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@inlined
def be32(data: np.ndarray, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@inlined
def be64(data: np.ndarray, at: int) -> np.uint64:
    return np.uint64(be32(data, at)) << np.uint64(32) | np.uint64(be32(data, at + 4))


@inlined
def le16(data: np.ndarray, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8


@inlined
def le32(data: np.ndarray, at: int) -> int:
    return le16(data, at) | le16(data, at + 2) << 16


@inlined
def u16(data: np.ndarray, at: int, big_endian: bool) -> int:
    return be16(data, at) if big_endian else le16(data, at)


@inlined
def u32(data: np.ndarray, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else le32(data, at)
