"""The process around the commands: launchers, signals and exit statuses."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from traceprism.cli.layout import printable
from traceprism.cli.tuning import tune_process
from traceprism.runtime.launch import ClusterError, detect_launch
from traceprism.support.errors import InputError
lazy from traceprism.cli.app import app
lazy from traceprism.cli.ranks import run_on_ranks

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Stopped(BaseException):
    """A signal, by its number. No handler of ordinary errors catches it."""


def main() -> None:
    launch = detect_launch()
    tune_process(launched=bool(launch))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not fit the locale
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        status = _status(lambda: run_on_ranks(launch, lambda: _status(_command))) if launch else _status(_command)
    except ClusterError as error:
        _abandon(str(error), 1)
    except _Stopped as stop:
        name = signal.Signals(stop.args[0]).name
        message = f"stopped by {name} before the end; the same command resumes the run"
        _abandon(None if launch and launch.rank else message, 130 if name == "SIGINT" and not launch else 1)
    gc.freeze()  # exit without one last collection of everything
    sys.exit(status)


def _command() -> int:
    try:
        app(prog_name="traceprism")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _status(command: Callable[[], int]) -> int:
    try:
        return command()
    except ClusterError:
        raise
    except (InputError, OSError, MemoryError) as error:
        _complain(f"out of memory ({error}); lower run.threads" if isinstance(error, MemoryError) else str(error))
        return 2 if isinstance(error, InputError) else 1


def _complain(message: str) -> None:
    print(f"traceprism: {printable(message)}", file=sys.stderr, flush=True)


def _stop(number: int, _: object) -> None:
    for own in _STOP_SIGNALS:
        signal.signal(own, signal.SIG_IGN)  # launchers send more
    raise _Stopped(number)


def _abandon(message: str | None, status: int) -> NoReturn:
    """An ordinary exit would wait for running tasks, which go on writing to a folder that is no longer locked."""
    try:
        if message:
            _complain(message)
        sys.stdout.flush()
    finally:
        os._exit(status)
