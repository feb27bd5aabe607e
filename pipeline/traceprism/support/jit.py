"""How array kernels are compiled."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
lazy from filelock import FileLock

_COMPILE_WAIT_S = 120
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _CompilationNotice(event.Listener):
    """Numba reports a compilation only when it found none in its cache."""

    given = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.given and compilation.data["dispatcher"].py_func.__module__.startswith("traceprism."):
            self.given = True
            logging.getLogger("traceprism").info("compiling kernels as they are needed; later runs reuse them")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


class _QuickCache(FunctionCache):
    """Numba's cache imports the whole compiler before it looks for machine code, which needs only the runtime."""

    held: ExitStack  # until the kernel is saved

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Of several processes that miss a kernel, one compiles it and the others wait to load it."""
        rtsys.initialize(target_context)
        if found := self._load_overload(sig, target_context):
            return found
        with suppress(OSError, NotImplementedError):  # a file system without locks, or a holder that hangs
            self.held.enter_context(FileLock(f"{self.cache_path}/{self._impl.filename_base}.lock", _COMPILE_WAIT_S))
        return self._load_overload(sig, target_context)

    def guard(self, compile_for: Callable, sig: Any) -> Any:
        with global_compiler_lock, ExitStack() as self.held:
            return compile_for(sig)


def kernel[F: Callable](function: F, **options: Any) -> F:
    """Compile on first use, release the GIL, and keep the machine code for later runs where a folder allows it."""
    compiled: Any = numba.njit(function, **_OPTIONS, **options)
    with suppress(RuntimeError):  # neither the installation nor the user's cache folder is writable
        compiled._cache = _QuickCache(function)
        compiled.compile = partial(compiled._cache.guard, compiled.compile)
    return compiled


def tight_kernel[F: Callable](function: F) -> F:
    """A kernel that makes no array. It is inlined and counts no references, which otherwise can triple its time."""
    return kernel(function, _nrt=False, forceinline=True)


def rare_kernel[F: Callable](function: F) -> F:
    """A tight kernel's seldom taken path, kept out of line so that the usual one stays small."""
    return kernel(function, _nrt=False)
