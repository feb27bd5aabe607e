"""One `distributed` cluster across the ranks of a launch: a worker on each, the scheduler and the client on rank 0.

Its event loop runs on a thread of its own, so the caller keeps the main thread.
"""

import asyncio
import logging
import pickle
import queue
import shutil
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Scheduler, Security, Worker
from distributed.comm import get_address_host
from distributed.diagnostics.plugin import SchedulerPlugin
from distributed.utils import get_ip

from traceprism.runtime import allocation
from traceprism.runtime.launch import ClusterError, Launch
from traceprism.runtime.meeting import ALONE, meet, never_joined, wait_until
from traceprism.runtime.progress import log
from traceprism.settings.run import RunSettings
from traceprism.support.errors import InputError
from traceprism.support.units import format_size

BUSY_SCHEDULER_RANKS = 32  # with more ranks than this, rank 0 only schedules
_MESSAGE = "traceprism-message"
_CLOSE_S = 5
_DASHBOARD_ROUTES = ("scheduler.info", "scheduler.json", "health", "statics")  # not Dask's proxy to other ports


class Cluster:
    """This rank's part of the cluster."""

    def __init__(self, launch: Launch, run: RunSettings) -> None:
        self.launch, self.run = launch, run
        self.threads = 1
        self.client: Client | None = None
        self._scheduler: Scheduler | None = None
        self._worker: Worker | None = None
        self._scratch: Path | None = None
        self._description = ""
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="traceprism-cluster", daemon=True).start()

    def start(self, call: list[str]) -> None:
        """Returns on rank 0 when all workers have joined. An InputError is the same on every rank."""
        card: dict[str, Any] = {"place": allocation.own_place(), "call": call, "problem": None}
        try:
            allocation.interface_address(self.run)
            self._scratch = allocation.make_scratch(self.run)
        except InputError as error:
            card["problem"] = f"{error} (rank {self.launch.rank})"
        _configure_dask(self.run, self.launch.size or 1)
        with meet(self.launch, self.run, card, self._answer) as offer:
            if "problem" in offer:
                if self.launch.rank == 0:
                    time.sleep(1)  # so that the others read it, and leave first
                raise InputError(offer["problem"])
            self._join(offer)

    def describe_once(self) -> None:
        """Log what was started, as soon as somebody listens."""
        if self._description and log.isEnabledFor(logging.INFO):
            log.info("%s", self._description)
            self._description = ""

    def announce(self, message: Any) -> None:
        """From rank 0 to every other rank that is still there, without waiting for any."""

        async def send(scheduler: Scheduler, payload: bytes) -> None:
            for address, worker in scheduler.workers.items():
                if worker.name != _name(0):
                    scheduler.worker_send(address, {"op": _MESSAGE, "payload": payload})

        assert self._scheduler
        self._wait(send(self._scheduler, pickle.dumps(message)))

    def receive(self) -> Any:
        """Rank 0's next announcement."""
        while True:
            with suppress(queue.Empty):  # wakes for a signal that another thread took
                if (payload := self._inbox.get(timeout=0.5)) is None:
                    self._inbox.put(None)
                    raise ClusterError(
                        f"rank {self.launch.rank} lost rank 0 before the end; the same command resumes the run"
                    )
                return pickle.loads(payload)

    def close(self) -> None:
        """Leave without waiting for running tasks, or long for a rank that does not answer."""

        async def close_servers() -> None:
            if self._worker:
                await self._worker.close()
            if self._scheduler:
                await self._scheduler.close()

        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        with suppress(OSError):
            if self.client:
                self.client.close(timeout=_CLOSE_S)
        with suppress(OSError):
            self._wait(close_servers(), _CLOSE_S)
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _wait(self, coroutine: Coroutine, timeout: float | None = None) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout)

    def _answer(self, cards: list[dict[str, Any]]) -> dict[str, Any]:
        """On rank 0: start the scheduler, and say how to reach it."""
        places = [card["place"] for card in cards]
        try:
            for rank, card in enumerate(cards):
                require_same_call(rank, card["call"], cards[0]["call"])
                if card["problem"]:
                    raise InputError(card["problem"])
            security = Security.temporary()
            address = self._wait(self._start_scheduler(allocation.scheduler_host(self.run, places), security))
        except InputError as error:
            return {"problem": str(error)}
        credentials = {"key": security.tls_worker_key, "cert": security.tls_worker_cert}
        return {"address": address, "neighbours": allocation.count_neighbours(places), **credentials}

    async def _start_scheduler(self, host: str, security: Security) -> str:
        scheduler = Scheduler(
            host=host,
            port=0,
            protocol="tls",
            security=security,
            dashboard=bool(self.run.dashboard),
            dashboard_address=f"{allocation.LOOPBACK}:{self.run.dashboard or 0}",
            plugins=[_Losses()],
            local_directory=self._scratch,
        )
        if self.run.dashboard:
            log.warning("dashboard: http://%s:%d/status on rank 0", allocation.LOOPBACK, scheduler.http_server.port)
        else:
            scheduler.http_server.stop()  # Dask always opens one, and TLS does not cover it
        self._scheduler = await scheduler
        return scheduler.address

    def _join(self, offer: dict[str, Any]) -> None:
        rank, size = self.launch.rank, len(offer["neighbours"])
        timeout, address = self.run.timeout_s(size), offer["address"]
        roles = {f"tls_{role}_{part}": offer[part] for role in ("client", "worker") for part in ("key", "cert")}
        security = Security(require_encryption=True, tls_ca_file=offer["cert"], **roles)
        self.threads, memory = allocation.threads_and_memory(self.run, *offer["neighbours"][rank])
        workers = range(size > BUSY_SCHEDULER_RANKS, size)
        if rank in workers:
            try:
                self._wait(self._start_worker(address, security, memory, timeout))
            except (OSError, RuntimeError) as error:
                cause = error.__cause__ or error
                raise ClusterError(f"rank {rank} cannot reach {address}: {cause}; check run.interface") from None
        if scheduler := self._scheduler:
            self.client = Client(address, security=security, set_as_default=False, timeout=timeout)
            if not wait_until(lambda: len(scheduler.workers) == len(workers), timeout):
                raise never_joined([own for own in workers if _name(own) not in scheduler.aliases], timeout)
            shares = f"threads: {self.threads}, memory: {format_size(memory)} a rank"
            self._description = f"{len(workers)} worker{'s' * (len(workers) > 1)} at {address}; {shares}"

    async def _start_worker(self, address: str, security: Security, memory: int, timeout: float) -> None:
        host = get_address_host(address)
        if host != allocation.LOOPBACK:
            host = allocation.interface_address(self.run) or get_ip(host)  # our end of the route to the scheduler
        self._worker = worker = _RankWorker(
            self._inbox,
            address,
            name=_name(self.launch.rank),
            host=host,
            protocol="tls",
            security=security,
            nthreads=self.threads,
            memory_limit=memory,
            local_directory=str(self._scratch),
            dashboard_address=f"{allocation.LOOPBACK}:0",
            death_timeout=timeout,
        )
        await worker
        worker.http_server.stop()


def require_same_call(rank: int, call: list[str], first: list[str]) -> None:
    if call != first:
        raise InputError(
            f"the ranks work together, but rank {rank} was given `{' '.join(call)}` and rank 0 `{' '.join(first)}`; "
            + ALONE
        )


def _name(rank: int) -> str:
    return f"rank {rank}"


class _RankWorker(Worker):
    """Puts rank 0's announcements in an inbox, and None when it closes."""

    def __init__(self, inbox: queue.SimpleQueue, address: str, **options: Any) -> None:
        super().__init__(address, **options)
        self._inbox = inbox
        self.stream_handlers[_MESSAGE] = lambda payload: inbox.put(payload)

    async def close(self, *_: Any, **options: Any) -> str | None:  # type: ignore[override]
        self._inbox.put(None)
        options |= {"timeout": 0.1, "executor_wait": False}  # Dask would give running tasks 30 s
        return await super().close(**options)


class _Losses(SchedulerPlugin):
    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        if scheduler.tasks and logging.getLogger("distributed").isEnabledFor(logging.CRITICAL):
            log.warning("lost the worker at %s; the other %d take over its tasks", worker, len(scheduler.workers))


def _configure_dask(run: RunSettings, ranks: int) -> None:
    timeout = run.timeout_s(ranks)
    settings = {
        "scheduler.http.routes": [f"distributed.http.{name}" for name in _DASHBOARD_ROUTES if run.dashboard],
        "scheduler.dashboard.bokeh-application.allow_websocket_origin": [
            f"{host}:{run.dashboard}" for host in (allocation.LOOPBACK, "localhost")
        ],
        "worker.http.routes": [],
        "scheduler.worker-ttl": f"{timeout}s",
        "scheduler.no-workers-timeout": f"{timeout}s",
        "comm.timeouts.connect": f"{timeout}s",
        "worker.memory.pause": False,  # no nanny would end the pause
        "worker.profile.enabled": bool(run.dashboard),
        # Every core has a task to run, so Dask's polling would come out of theirs.
        "admin.tick.interval": "1s",
        "admin.system-monitor.interval": "5s",
        "worker.memory.monitor-interval": "1s",
        "scheduler.work-stealing-interval": "200ms",
        # Workers that hold no task in reserve finish together; only a busy scheduler would keep them waiting.
        "scheduler.worker-saturation": 1.1 if ranks > BUSY_SCHEDULER_RANKS else 1.0,
        "admin.large-graph-warning-threshold": "1TB",
    }
    dask.config.set({f"distributed.{key}": value for key, value in settings.items()})
    # A failed task comes back as an exception, which is reported once.
    logging.getLogger("distributed").setLevel(logging.INFO if run.dashboard else logging.CRITICAL)
