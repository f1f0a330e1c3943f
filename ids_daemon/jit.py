"""How kernels are compiled and where their machine code is kept."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from ids_daemon.numba_internals import WITHOUT_ALLOCATION, helper, use_lean_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(rb"^from (ids_daemon[\w.]*) import (\w+)?", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it. It cannot allocate: callers pass its outputs in."""
    return _cached(function, allocates=False)


def allocating_kernel(function: Function) -> Function:
    """Like `kernel`, for training loops that create arrays."""
    return _cached(function, allocates=True)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    return cast(Function, _helper(function, forceinline=True))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that is too large or too rarely run to inline."""
    return cast(Function, _helper(function))


def cache_root() -> Path:
    """The cache holds pickles, so each user has their own. systemd names the service's in CACHE_DIRECTORY."""
    named = os.environ.get("CACHE_DIRECTORY") or os.environ.get("NUMBA_CACHE_DIR")
    return Path(named or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ids-daemon")


def _helper(function: Function, **options: Any) -> Any:
    return function if numba.config.DISABLE_JIT else helper(function, _OPTIONS | WITHOUT_ALLOCATION | options)


def _cached(function: Function, allocates: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(**_OPTIONS, **({} if allocates else WITHOUT_ALLOCATION))(function)
    # numba notices edits to a kernel's own file only, so the folder is named after all the code that it can reach.
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for module in sorted(_reachable(function.__module__, set())):
        digest.update(_source(module))
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_root() / digest.hexdigest()[:16])
    try:
        with suppress(RuntimeError):  # No folder is writable: compile at every start.
            dispatcher.enable_caching() if allocates else use_lean_cache(dispatcher)
    finally:
        numba.config.CACHE_DIR = users_folder
    return cast(Function, dispatcher)


def _reachable(module: str, seen: set[str]) -> set[str]:
    if module not in seen:
        seen.add(module)
        for package, name in _OWN_IMPORT.findall(_source(module)):
            _reachable(package.decode(), seen)
            _reachable(f"{package.decode()}.{name.decode()}", seen)
    return seen


@cache
def _source(module: str) -> bytes:
    path = _ROOT / f"{module.replace('.', '/')}.py"
    return path.read_bytes() if path.is_file() else b""
