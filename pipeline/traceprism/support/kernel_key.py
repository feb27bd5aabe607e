"""A key for all that a kernel's machine code depends on.

Numba copies into a kernel the kernels that it calls and the constants that it names, from any file. Its own cache looks
only at the date of the kernel's file, which misses a change elsewhere and throws away the kernels beside an edit.
"""

import enum
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]


def kernel_key(function: FunctionType) -> str:
    """Changes with the function's code or with anything that it reaches by name, but not with comments or lines."""
    return hashlib.sha256(repr(list(_facts(function, (), set()))).encode()).hexdigest()[:24]


def _facts(value: Any, names: tuple[str, ...], seen: set) -> Iterator[object]:
    """What defines `value` to code that uses the attributes `names`. `seen` ends recursion."""
    if hasattr(value, "py_func"):  # another kernel
        yield sorted(value.targetoptions.items())
        value = value.py_func
    parts: list = []
    match value:
        case FunctionType():
            yield value.__module__, value.__qualname__
            if value not in seen:
                seen.add(value)
                yield from _function_facts(value, seen)
        case ModuleType():
            yield value.__name__
            if not hasattr(value, "__path__") or value.__name__.startswith(_PACKAGE):  # not a library's package
                parts = _attributes(value, names, seen)
        case enum.EnumType():
            yield list(value.__members__.items())
        case type():
            yield value.__module__, value.__qualname__, getattr(value, "_fields", None)
            parts = list(getattr(value, "_field_defaults", {}).items())
        case np.ndarray() | np.generic():
            yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        case tuple() | list():
            yield len(value), getattr(value, "_fields", None)
            parts = list(value)
        case frozenset():
            yield sorted(map(repr, value))
        case _:
            yield repr(value)  # one that shows an address only costs a compilation
    for part in parts:
        yield from _facts(part, names, seen)


def _attributes(module: ModuleType, names: tuple[str, ...], seen: set) -> list:
    if (module, names) in seen:
        return []
    seen.add((module, names))
    return [getattr(module, name) for name in names if name in vars(module)]


def _function_facts(function: FunctionType, seen: set) -> Iterator[object]:
    codes = list(_nested(function.__code__))
    names = tuple(name for code in codes for name in code.co_names)
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
    for code in codes:
        yield code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_argcount
        values += [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
    for value in values:
        yield from _facts(value, names, seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
