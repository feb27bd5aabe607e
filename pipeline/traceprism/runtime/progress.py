"""Progress of the running step: task counts for whoever listens, and its time in the debug log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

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
def step(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives the function to call with the tasks done and the tasks in all."""
    started = time.perf_counter()
    yield partial(_listener.get() or (lambda *_: None), label)
    log.debug("%s: %.2f s", label, time.perf_counter() - started)
