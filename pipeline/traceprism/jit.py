"""How array kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable)


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and keep the machine code for later runs where a folder allows it."""
    try:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # neither the installation nor the user's cache folder is writable
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))
