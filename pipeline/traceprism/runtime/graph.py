"""The few Dask shapes that every stage is written in: chunk, combine, finalise."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed
from dask.local import get_async
from dask.system import CPU_COUNT
from dask.utils import funcname

from traceprism.runtime.placement import current_client, is_alone
from traceprism.runtime.progress import step
lazy from traceprism.runtime.remote import compute_on

MAX_TASKS = 1024  # for one of many light passes over a table; each task costs the scheduler about 1 ms
_MAX_STEPS = 8  # at once

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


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
            return compute_on(client, graph, advance)
        # Left to choose, Dask would import `distributed` to look for a client.
        scheduler = (not is_alone() and dask.config.get("scheduler", None)) or _on_threads
        return dask.compute(graph, scheduler=scheduler, optimize_graph=False, callbacks=[_task_counter(advance)])[0]


def _on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    running: set[Future] = set()

    def submit(*call: Any) -> Future:
        running.add(future := pool.submit(*call))
        future.add_done_callback(running.discard)
        return future

    with _threads() as pool:
        try:
            return get_async(submit, thread_count(), graph, keys, **options)
        except Exception:
            wait(list(running))  # no task may still be writing when its folder is cleared or unlocked
            raise


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """The pool that all graphs within this context share."""
    if pool := _pool.get():
        yield pool
        return
    token = _pool.set(pool := ThreadPoolExecutor(thread_count()))
    try:
        yield pool
    finally:
        _pool.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)  # a signal does not wait


@contextmanager
def side_by_side() -> Iterator[Callable[..., Future]]:
    """Gives `start(step, *arguments)`. Steps run at once, so that the tasks of one fill the serial parts of another."""
    steps, started = ThreadPoolExecutor(_MAX_STEPS), []

    def start(step: Callable, *arguments: Any) -> Future:
        started.append(steps.submit(copy_context().run, step, *arguments))
        return started[-1]

    with _threads():
        try:
            yield start
        except Exception:
            wait(started)
            raise
        finally:
            steps.shutdown(wait=False)


def stream_map[T](label: str, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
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


def _task_counter(advance: Callable[[int, int], None]) -> tuple:
    """Dask's callbacks for one graph. A registered `Callback` would also hear the graphs that run beside it."""

    def count(graph: Any, state: dict) -> None:
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        advance(len(state["finished"]), len(state["finished"]) + left)

    return None, count, None, lambda key, result, graph, state, worker: count(graph, state), None
