"""Results on standard output. Progress on standard error: bars on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

lazy from rich.console import Console
lazy from rich.logging import RichHandler
lazy from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TimeElapsedColumn

from traceprism.runtime.progress import listen, log

_LOG_EVERY_S = 30


def show(lines: Iterable[str]) -> None:
    print("\n".join(lines))


def show_progress(*, quiet: bool = False, verbose: bool = False) -> AbstractContextManager:
    if quiet:
        return nullcontext()
    return _bars() if sys.stderr.isatty() and not verbose else _lines(verbose)


@contextmanager
def _handled(handler: logging.Handler, level: int) -> Iterator[None]:
    log.addHandler(handler)
    log.setLevel(level)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _lines(verbose: bool) -> Iterator[None]:
    shown_at = time.monotonic()

    def report(step: str, done: int, total: int) -> None:
        nonlocal shown_at
        if done == total or time.monotonic() - shown_at >= _LOG_EVERY_S:
            log.info("%s: %s", step, "done" if done == total else f"{done} of {total} tasks")
            shown_at = time.monotonic()

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with _handled(handler, logging.DEBUG if verbose else logging.INFO), listen(report):
        yield


@contextmanager
def _bars() -> Iterator[None]:
    console = Console(stderr=True)
    progress = Progress(
        SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn(), console=console, transient=True
    )
    bars: dict[str, TaskID] = {}

    def report(step: str, done: int, total: int) -> None:
        if step not in bars:
            bars[step] = progress.add_task(step, total=None)
        progress.update(bars[step], completed=done, total=total if total > 1 or done else None)

    handler = RichHandler(console=console, show_time=False, show_level=False, show_path=False)
    with progress, _handled(handler, logging.INFO), listen(report):
        yield
