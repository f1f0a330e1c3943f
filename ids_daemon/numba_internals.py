"""Everything that leans on numba's private interfaces, which is why pyproject.toml caps numba's version.

Together these halve both the first compilation and every later start.
"""

import copy
import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

log = logging.getLogger(__name__)

# Reference counting costs several times the work of a packet. Without it, a function cannot allocate.
WITHOUT_ALLOCATION = {"_nrt": False}


class LeanCache(FunctionCache):
    """Loads machine code without first importing all that the compiler would need, SciPy included."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if (compiled := self._load_overload(signature, target_context)) is None:
            _announce_compilation()
        return compiled


@cache
def _announce_compilation() -> None:
    log.info("compiling for this machine; this happens once after each install or upgrade")


def use_lean_cache(dispatcher: Any) -> None:
    dispatcher._cache = LeanCache(dispatcher.py_func)


class _LinkOnlyLibrary(JITCodeLibrary):
    """A helper becomes machine code as part of the kernel that calls it. Doing that at each level only takes time."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _LinkOnly(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        codegen = copy.copy(self.state.targetctx.codegen())
        codegen.set_env = lambda name, environment: None  # Without machine code there is nowhere to put it.
        self.state.library = _LinkOnlyLibrary(codegen, "helper")


class _Helper(CPUDispatcher):
    """Compiled once for all integer arguments, not once for each constant and width."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template([_widened(types.unliteral(kind)) for kind in arguments], keywords)


def _widened(kind: Any) -> Any:
    return types.int64 if isinstance(kind, types.Integer) and kind != types.uint64 else kind


def helper(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A function that only compiled code can call."""
    options = options | {"nopython": True, "no_cpython_wrapper": True}
    return _Helper(function, targetoptions=options, pipeline_class=_LinkOnly)
