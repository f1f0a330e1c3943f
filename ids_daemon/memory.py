"""Keeping large tables friendly to the processor's cache: a miss costs more than all the work on a packet."""

import math
import mmap
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ids_daemon.jit import inlined
from ids_daemon.numba_hooks import WITHOUT_ALLOCATION

LINE = 64
_AHEAD = 8


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line. Like `np.zeros`, it takes memory only as it is used."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + LINE, np.uint8)
    start = -block.ctypes.data % LINE
    return block[start : start + size].view(dtype).reshape(shape)


def sparse_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """For a large table of which little is used. NumPy would ask for huge pages, so that each touch cost 2 MiB."""
    block = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(block, dtype).reshape(shape)


@inlined
def ahead(records: np.ndarray, place: int) -> np.uint64:
    """For a loop through records: the place of the one to prefetch for now. A later record is itself prefetched."""
    prefetch(records, place + 2 * _AHEAD, -(-records.itemsize // LINE))
    return np.uint64(min(place + _AHEAD, len(records) - 1))


def prefetch(array: np.ndarray, index: int, lines: int) -> None:
    """Start loading the first lines of `array[index]`. It reads nothing, so any index is safe."""


@overload(prefetch, jit_options=WITHOUT_ALLOCATION)
def _compiled_prefetch(array: Any, index: Any, lines: Any) -> Any:
    def load(array: Any, index: Any, lines: Any) -> None:
        for line in range(lines):
            _prefetch_byte(array, index * array.strides[0] + line * LINE)

    return load


@intrinsic
def _prefetch_byte(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_writing_into_every_level_of_data_cache = map(cgutils.int32_t, (1, 3, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *for_writing_into_every_level_of_data_cache])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate
