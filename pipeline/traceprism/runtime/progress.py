"""Progress of the running step: task counts for whoever listens, and its time in the debug log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from dask.callbacks import Callback

log = logging.getLogger("traceprism")

Listener = Callable[[str, int, int], None]  # step, tasks done, tasks in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def step(label: str) -> Iterator[None]:
    listener, started = _listener.get(), time.perf_counter()
    with _TaskCounter(label, listener) if listener else nullcontext():
        yield
    log.debug("%s: %.2f s", label, time.perf_counter() - started)


class _TaskCounter(Callback):
    def __init__(self, label: str, listener: Listener) -> None:
        self.label, self.listener = label, listener

    def _start_state(self, graph: Any, state: dict) -> None:
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        self.listener(self.label, len(state["finished"]), len(state["finished"]) + left)

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict, worker: Any) -> None:
        self._start_state(graph, state)
