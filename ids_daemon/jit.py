"""The decorators that compile kernels, and the key under which their machine code is cached."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba

from ids_daemon.numba_hooks import WITHOUT_ALLOCATION, compile_helper, use_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(rb"\nfrom (ids_daemon[\w.]*) import (\w+)?")
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it. It cannot allocate: callers pass its outputs in."""
    return _cached(function, allocates=False)


def allocating_kernel(function: Function) -> Function:
    """Like `kernel`, for training loops that create arrays."""
    return _cached(function, allocates=True)


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it. Python may call it too."""
    return cast(Function, _helper(function, forceinline=True))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that is too large or too rarely run to inline."""
    return cast(Function, _helper(function))


def cache_root() -> Path | None:
    """The cache holds pickles, so each user has their own. systemd names the service's in CACHE_DIRECTORY."""
    if named := os.environ.get("CACHE_DIRECTORY") or os.environ.get("NUMBA_CACHE_DIR"):
        return Path(named)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ids-daemon"
    except RuntimeError:  # The user has no home.
        return None


def _helper(function: Function, **options: Any) -> Any:
    return function if numba.config.DISABLE_JIT else compile_helper(function, _OPTIONS | WITHOUT_ALLOCATION | options)


def _cached(function: Function, allocates: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS, **({} if allocates else WITHOUT_ALLOCATION))(function)
    use_cache(dispatcher, cache_root(), _source_digest(function.__module__), allocates)
    return cast(Function, dispatcher)


@cache
def _source_digest(module: str) -> str:
    """Covers all the code that a kernel can reach, since helpers and constants are compiled into it."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for reached in sorted(_reachable(module, set())):
        digest.update(_source(reached).digest)
    return digest.hexdigest()


def _reachable(module: str, seen: set[str]) -> set[str]:
    seen.add(module)
    for imported in _source(module).imports:
        if imported not in seen:
            _reachable(imported, seen)
    return seen


class _Source(NamedTuple):
    digest: bytes
    imports: list[str]
    """What may be modules of ours."""


@cache
def _source(module: str) -> _Source:
    try:
        text = b"\n" + (_ROOT / f"{module.replace('.', '/')}.py").read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return _Source(b"", [])
    imports = [
        part.decode() for package, name in _OWN_IMPORT.findall(text) for part in (package, package + b"." + name)
    ]
    return _Source(hashlib.sha256(text).digest(), imports)
