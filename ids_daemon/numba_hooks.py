"""Every use of numba's private interfaces. Each hook is optional, and none changes a result.

- The cache keeps machine code between runs. Without it, every start compiles.
- Link-only helpers halve the time that compiling takes.
- Remembering the types of records shortens each start.
- Turning reference counting off makes kernels faster.

IDS_DAEMON_PLAIN_NUMBA=1 turns them all off.
"""

import copy
import hashlib
import logging
import os
import pickle
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import register_jitable

from ids_daemon.files import whole_output

log = logging.getLogger(__name__)

# Link-only helpers override stages of the compiler, which can break without any name going missing.
_HAS_TESTED_COMPILER = numba.__version__.startswith("0.68.")
_PLAIN = bool(os.environ.get("IDS_DAEMON_PLAIN_NUMBA"))
_CHECKSUM_BYTES = 32

at_first_miss: list[Callable[[], None]] = []
"""Each is called once, when a kernel is not in the cache."""


def _private(module: str, name: str) -> Any:
    """None if this numba lacks it."""
    if _PLAIN:
        return None
    try:
        return getattr(import_module(f"numba.core.{module}"), name)
    except (ImportError, AttributeError):
        return None


# Reference counting costs several times the work of a packet. Without it, a function cannot allocate.
WITHOUT_ALLOCATION = {"_nrt": False} if hasattr(_private("cpu", "CPUTargetOptions"), "_nrt") else {}

_NullCache, _CompileResult = _private("caching", "NullCache"), _private("compiler", "CompileResult")
_dumps = _private("serialize", "dumps")


def use_cache(dispatcher: Any, folder: Path | None, source_digest: str, allocates: bool) -> None:
    if _NullCache and _CompileResult and _dumps:
        dispatcher._cache = _KernelCache(folder, dispatcher.py_func.__name__, source_digest, allocates)
        dispatcher.get_call_template = _refuse_compiled_callers


def _refuse_compiled_callers(*_: Any) -> None:
    raise TypeError("a kernel is cached without what linking needs, so compiled code cannot call it; use a subroutine")


def _only_what_runs(reduced: tuple[Any, ...], allocates: bool) -> tuple[Any, ...]:
    """Leave out what takes most of the time to load.

    Only a compiled caller needs the bitcode. numba also reads from it which functions the machine code defines, so a
    module of just those names takes its place. Only code that makes objects needs the environments of its callees.
    """
    if not _HAS_TESTED_COMPILER:
        return reduced
    (name, kind, (machine_code, bitcode)), *rest, environments = reduced
    names = ir.Module()
    for symbol in binding.parse_bitcode(bitcode).functions:
        if not symbol.is_declaration:
            ir.GlobalVariable(names, ir.IntType(1), symbol.name).initializer = ir.IntType(1)(0)
    library = name, kind, (machine_code, binding.parse_assembly(str(names)).as_bitcode())
    return library, *rest, environments if allocates else ()


def _remember_record_types() -> None:
    """numba works a dtype's fields out anew for each array that it meets."""
    if _HAS_TESTED_COMPILER and not _PLAIN:
        support = import_module("numba.np.numpy_support")
        convert = support.from_struct_dtype
        known = cache(lambda dtype, aligned: convert(dtype))
        support.from_struct_dtype = lambda dtype: known(dtype, dtype.isalignedstruct)  # type: ignore[attr-defined]


_remember_record_types()


class _KernelCache(_NullCache or object):  # type: ignore[misc]
    """One checksummed file for each kernel and signature. Whatever goes wrong with it, the kernel is compiled instead.

    numba's own cache misses edits to other files, fails on a damaged file or a full disk, and imports SciPy to load.
    """

    def __init__(self, folder: Path | None, name: str, source_digest: str, allocates: bool) -> None:
        self._folder, self._name, self._source_digest, self._allocates = folder, name, source_digest, allocates

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            content = self._path(signature, target_context.codegen()).read_bytes()
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(pickled).digest() == checksum:
                if self._allocates:
                    target_context.refresh()  # This links numba's allocator.
                return _CompileResult._rebuild(target_context, *pickle.loads(pickled))
        except MemoryError:
            raise
        except Exception:  # A missing file, or a numba that stores its results in another way.
            pass
        _say_once(logging.INFO, "compiling for this machine; this happens once after each install or upgrade")
        while at_first_miss and self._folder:
            at_first_miss.pop()()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if compiled.library.has_dynamic_globals:  # The code holds addresses of this process.
                return
            path = self._path(signature, compiled.codegen)
            pickled = _dumps(_only_what_runs(compiled._reduce(), self._allocates))
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with whole_output(path) as stream:
                stream.write(hashlib.sha256(pickled).digest() + pickled)
        except MemoryError:
            raise
        except Exception:
            place = f"in {self._folder}" if self._folder else "without a home folder"
            remedy = "free some space, or name a writable folder in CACHE_DIRECTORY"
            _say_once(logging.WARNING, f"cannot keep compiled code {place}, so every start is slow; {remedy}")

    def _path(self, signature: Any, codegen: Any) -> Path:
        if not self._folder:
            raise FileNotFoundError
        key = hashlib.sha256(f"{self._source_digest} {signature} {codegen.magic_tuple()}".encode())
        return self._folder / f"{self._name.lstrip('_')}-{key.hexdigest()[:24]}.kernel"


@cache
def _say_once(level: int, message: str) -> None:
    log.log(level, "%s", message)


def compile_helper(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A function for compiled code to call."""
    options = options | {"no_cfunc_wrapper": True}
    if link_only := _link_only_dispatcher():
        return _Helper(function, lambda: link_only(function, options | {"nopython": True, "no_cpython_wrapper": True}))
    return register_jitable(**options)(function)


class _Helper:
    """It has no machine code of its own, so Python runs its source. Only compiling a caller needs its dispatcher."""

    def __init__(self, function: Callable[..., Any], new_dispatcher: Callable[[], Any]) -> None:
        self._function, self._new_dispatcher = function, new_dispatcher
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        self._dispatcher = self._new_dispatcher()  # Its type holds it only weakly.
        return types.Dispatcher(self._dispatcher)


@cache
def _link_only_dispatcher() -> Callable[[Callable[..., Any], dict[str, Any]], Any] | None:
    """A helper becomes machine code as part of the kernel that calls it. Doing that at each level only takes time."""
    bases = (
        _private("codegen", "JITCodeLibrary"),
        _private("compiler", "Compiler"),
        _private("registry", "CPUDispatcher"),
    )
    if not (_HAS_TESTED_COMPILER and all(bases)):
        return None
    library_base, compiler_base, dispatcher_base = bases

    class Library(library_base):  # type: ignore[misc, valid-type]
        def _optimize_functions(self, module: Any) -> None:
            pass

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalize_dynamic_globals()
            self._finalized = True

        def get_pointer_to_function(self, name: str) -> int:
            return 0

    class Compiler(compiler_base):  # type: ignore[misc, valid-type]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            codegen = copy.copy(self.state.targetctx.codegen())
            codegen.set_env = lambda name, environment: None  # Without machine code there is nowhere to put it.
            self.state.library = Library(codegen, "helper")

    class Dispatcher(dispatcher_base):  # type: ignore[misc, valid-type]
        """Compiles once for all integer arguments, not once for each constant and width."""

        def get_call_template(self, arguments: Any, keywords: Any) -> Any:
            return super().get_call_template([_widened(types.unliteral(kind)) for kind in arguments], keywords)

    return lambda function, options: Dispatcher(function, targetoptions=options, pipeline_class=Compiler)


def _widened(kind: Any) -> Any:
    return types.int64 if isinstance(kind, types.Integer) and kind != types.uint64 else kind
