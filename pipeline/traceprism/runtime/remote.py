"""Running a graph on a `distributed` cluster."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask
from distributed import Client, KilledWorker, Scheduler
from distributed.scheduler import NoWorkerError

from traceprism.runtime.launch import ClusterError

_PROGRESS_EVERY_S = 2


def compute_on(client: Client, graph: Any, advance: Callable[[int, int], None]) -> Any:
    def report() -> None:
        with suppress(OSError, CancelledError):  # the graph's own failure says it better
            while not ended.wait(_PROGRESS_EVERY_S):
                if (counts := client.run_on_scheduler(_count_tasks))[1] and not ended.is_set():
                    advance(min(counts[0], counts[1] - 1), counts[1])

    ended = threading.Event()
    advance(0, 1)
    threading.Thread(target=report, daemon=True).start()
    try:
        result = dask.compute(graph, scheduler=client.get, optimize_graph=False)[0]
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died in the task {error.task}, most likely for lack of memory; "
            "ask for more, or lower run.threads"
        ) from None
    except NoWorkerError, CancelledError:
        raise ClusterError("the scheduler or all of its workers were lost; the same command resumes the run") from None
    finally:
        ended.set()
    advance(1, 1)
    return result


def _count_tasks(dask_scheduler: Scheduler) -> tuple[int, int]:
    """The scheduler's tasks that are done, and all of them."""
    states = [group.states for group in dask_scheduler.task_groups.values()]
    done = sum(own[state] for own in states for state in ("memory", "released", "forgotten"))
    return done, sum(sum(own.values()) for own in states)
