"""The few Dask shapes that every stage is written in: chunk, combine, finalise."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.utils import funcname

from traceprism.runtime.progress import step


def task(function: Callable, *inputs: Delayed, **constants: Any) -> Delayed:
    """The lazy call `function(*inputs, **constants)`. Dask neither searches nor hashes the constants."""
    return dask.delayed(partial(function, **constants), name=funcname(function), pure=False, traverse=False)(*inputs)


def map_tasks(chunk: Callable, items: Iterable[Any], *shared: Delayed, **constants: Any) -> list[Delayed]:
    """One lazy `chunk(item, *shared, **constants)` per item."""
    return [task(partial(chunk, item), *shared, **constants) for item in items]


def reduce_tree(combine: Callable, parts: Sequence[Delayed], *, fan_in: int = 8, **constants: Any) -> Delayed:
    """Join neighbouring parts, in order, with the associative `combine(list, **constants)` until one is left."""
    combine = partial(combine, **constants)
    while len(parts) > 1:
        groups = [parts[start : start + fan_in] for start in range(0, len(parts), fan_in)]
        parts = [task(_on_list, *group, combine=combine) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def _on_list(*parts: Any, combine: Callable[[list], Any]) -> Any:
    return combine(list(parts))


def compute(label: str, graph: Any) -> Any:
    """Run a Delayed, or a list, tuple or dictionary of them, showing progress under `label`."""
    with step(label):
        return dask.compute(graph)[0]


def thread_count() -> int:
    """Threads that this process may keep busy."""
    return dask.config.get("num_workers", None) or CPU_COUNT
