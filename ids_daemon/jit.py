"""How kernels are compiled and where their machine code is kept."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(rb"^from (ids_daemon[\w.]*) import (\w+)?", re.MULTILINE)
# Reference counting costs several times the work of a packet. Without it, a kernel cannot allocate.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it. It cannot allocate: callers pass its outputs in."""
    return _cached(function, _OPTIONS)


def allocating_kernel(function: Function) -> Function:
    """Like `kernel`, for training loops that create arrays."""
    return _cached(function, _OPTIONS | {"_nrt": True})


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    return cast(Function, numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that is too large or too rarely run to inline."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


def cache_root() -> Path:
    """The cache holds pickles, so each user has their own. systemd names the service's in CACHE_DIRECTORY."""
    named = os.environ.get("CACHE_DIRECTORY") or os.environ.get("NUMBA_CACHE_DIR")
    return Path(named or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ids-daemon")


def _cached(function: Function, options: dict[str, Any]) -> Function:
    # numba notices edits to a kernel's own file only, so the folder is named after all the code that it can reach.
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for module in sorted(_reachable(function.__module__, set())):
        digest.update(_source(module))
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_root() / digest.hexdigest()[:16])
    try:
        return cast(Function, numba.njit(**options, cache=True)(function))
    except RuntimeError:  # No folder is writable: compile at every start.
        return cast(Function, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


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
