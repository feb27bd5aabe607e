"""How array kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

try:
    from traceprism.support import kernel_cache
except Exception:  # Numba's internals have changed: its public interface still compiles kernels, in every run
    kernel_cache = None  # type: ignore[assignment]


def kernel[F: Callable](function: F, **tuning: Any) -> F:
    """Compile on first use, release the GIL, and keep the machine code for later runs where a folder allows it.

    `tuning` holds options of Numba's that change only the speed. Those that it does not know are left out.
    """
    tuning = {"no_cfunc_wrapper": True} | tuning
    known = {name: value for name, value in tuning.items() if kernel_cache and kernel_cache.knows_option(name)}
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", **known)
    with suppress(Exception):  # no writable folder, or changed internals
        kernel_cache.keep_between_runs(compiled)
    return compiled


def tight_kernel[F: Callable](function: F) -> F:
    """A kernel that makes no array. It is inlined and counts no references, which otherwise can triple its time."""
    return kernel(function, _nrt=False, forceinline=True)


def rare_kernel[F: Callable](function: F) -> F:
    """A tight kernel's seldom taken path, kept out of line so that the usual one stays small."""
    return kernel(function, _nrt=False)
