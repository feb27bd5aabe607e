"""Keeping kernels' machine code between runs. This is the only module that uses Numba's internals."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUTargetOptions
from numba.core.runtime import rtsys
lazy from filelock import FileLock

from traceprism.support.kernel_key import kernel_key

_COMPILE_WAIT_S = 120
_log = logging.getLogger("traceprism")


def knows_option(name: str) -> bool:
    return hasattr(CPUTargetOptions, name)


def keep_between_runs(compiled: Any) -> None:
    """Raises RuntimeError if neither the installation nor the user's cache folder is writable."""
    cache = _Cache(compiled)
    compiled.compile, compiled._cache = partial(cache.guard, compiled.compile), cache


class _CompilationNotice(event.Listener):
    """Numba reports a compilation only when it found none in its cache."""

    given = False

    def on_start(self, compilation: event.Event) -> None:
        with suppress(KeyError, AttributeError):
            if not self.given and compilation.data["dispatcher"].py_func.__module__.startswith("traceprism."):
                self.given = True
                _log.info("compiling kernels as they are needed; later runs reuse them")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


class _Cache(FunctionCache):
    """Numba's cache, keyed by `kernel_key`. Whatever goes wrong in it costs a compilation and nothing more."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled, self._held = compiled, ExitStack()  # the lock, until the kernel is saved
        self._stem = (
            f"{compiled.py_func.__module__}.{compiled.py_func.__qualname__}"  # no line number, which edits move
        )
        self._keyed = False

    def guard(self, compile_for: Callable, sig: Any) -> Any:
        with global_compiler_lock, self._held:
            return compile_for(sig)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Of several processes that miss a kernel, one compiles it and the others wait to load it.

        Numba's own method imports the whole compiler first, though machine code needs only the runtime.
        """
        try:
            self._open()
            rtsys.initialize(target_context)
            if found := self._load_overload(sig, target_context):
                return found
            with suppress(OSError):  # a file system without locks, or a holder that hangs
                lock = FileLock(f"{self.cache_path}/{self._stem}.lock", _COMPILE_WAIT_S, fallback_to_soft=False)
                self._held.enter_context(lock)
            return self._load_overload(sig, target_context)
        except Exception as error:
            _log.debug("%s: not loaded from the cache: %r", self._stem, error)
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            self._open()
            self._save_overload(sig, data)
        except Exception as error:
            _log.debug("%s: not saved in the cache: %r", self._stem, error)

    def _open(self) -> None:
        """At first use, when all that the kernel names is defined."""
        if not self._keyed:
            key = f"{kernel_key(self._compiled)}-{sys.implementation.cache_tag}-{np.__version__}"
            # The key names the files too: a process with other code may be using this folder at the same time.
            self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._stem}-{key}", key)
            self._keyed = True

    def _index_key(self, sig: Any, codegen: Any) -> tuple:
        """Should Numba stop using `_cache_file`, the key here still keeps old machine code out."""
        return _describe(sig), codegen.magic_tuple(), self._cache_file._source_stamp


def _describe(numba_type: Any) -> str:
    """With a named tuple's fields, which Numba leaves out when it compares types."""
    members = numba_type if isinstance(numba_type, tuple) else getattr(numba_type, "types", ())
    named = getattr(numba_type, "instance_class", None), getattr(numba_type, "fields", None)
    return f"{numba_type}{named}{[_describe(member) for member in members]}"
