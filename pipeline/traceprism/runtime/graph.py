"""The few Dask shapes that every stage is written in: chunk, combine, finalise."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.utils import funcname

from traceprism.runtime.placement import current_client, is_alone
from traceprism.runtime.progress import step

T = TypeVar("T")

MAX_TASKS = 1024  # for one of many light passes over a table; each task costs the scheduler about 1 ms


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
    with step(label) as advance:
        if client := current_client():
            from traceprism.runtime.remote import compute_on

            return compute_on(client, graph, advance)
        # Left to choose, Dask would import `distributed` to look for a client.
        scheduler = (not is_alone() and dask.config.get("scheduler", None)) or _on_threads
        with _TaskCounter(advance):
            return dask.compute(graph, scheduler=scheduler, optimize_graph=False)[0]


def _on_threads(graph: Any, keys: Any) -> Any:
    pool = ThreadPoolExecutor(thread_count())
    try:
        return dask.threaded.get(graph, keys, pool=pool)
    except Exception:
        pool.shutdown(cancel_futures=True)  # no task may still be writing when its folder is cleared or unlocked
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a signal does not wait


def stream_map(label: str, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """Results in order, computed a few items ahead on this process's threads: for writing one file."""
    ahead = min(thread_count(), 8)
    with step(label) as advance, ThreadPoolExecutor(ahead) as pool:
        running = deque(pool.submit(function, item) for item in items[:ahead])
        for done in range(1, len(items) + 1):
            result = running.popleft().result()
            running.extend(pool.submit(function, item) for item in items[done + ahead - 1 : done + ahead])
            yield result
            advance(done, len(items))


def thread_count() -> int:
    """Threads that this process may keep busy."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def worker_threads() -> int:
    """Threads that run a graph's tasks, on all workers."""
    client = current_client()
    return sum(client.nthreads().values()) if client else thread_count()


class _TaskCounter(Callback):
    def __init__(self, advance: Callable[[int, int], None]) -> None:
        self.advance = advance

    def _start_state(self, graph: Any, state: dict) -> None:
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        self.advance(len(state["finished"]), len(state["finished"]) + left)

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict, worker: Any) -> None:
        self._start_state(graph, state)
