"""Where a call's graphs run: on an existing Dask cluster, on the ranks of a launch, or on this process's threads."""

import atexit
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from os import PathLike
from pathlib import Path
from typing import Any

lazy import dask
lazy from distributed import Client

from traceprism.runtime.launch import ClusterError, Launch, detect_launch
from traceprism.support.errors import InputError
lazy from traceprism.runtime.cluster import Cluster, require_same_call
lazy from traceprism.settings.run import RunSettings

_client: ContextVar[Client | None] = ContextVar("client", default=None)
_leading = ContextVar("leading", default=False)  # rank 0 is within a call that the other ranks wait for
_alone = ContextVar("alone", default=False)
_cluster: Cluster | None = None  # MPI starts once in a process, so its cluster lasts until the process ends


def collective[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` one that all ranks of `mpiexec` or `srun` call together.

    It runs once, on rank 0, while every rank works on its graphs. Every rank then returns its result or raises its
    error. A `Settings` among the arguments says where to run; without a launcher this is a plain call.
    """

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        given: list[Any] = [*arguments, *options.values()]
        run = next((own.run for own in given if isinstance(getattr(own, "run", None), RunSettings)), RunSettings())
        name = [function.__name__, *(str(own) for own in given if isinstance(own, str | PathLike))]
        return run_collectively(partial(function, *arguments, **options), run, name)

    return call


@contextmanager
def alone() -> Iterator[None]:
    """Within this context, calls run on this process's own threads, whatever launcher or Dask client there is."""
    with _set(_alone, True):
        yield


def is_alone() -> bool:
    return _alone.get()


def run_collectively[T](work: Callable[[], T], run: RunSettings, name: list[str]) -> T:
    """`name` tells calls apart, so that ranks that were given different work do not take each other's result."""
    launch = None if _leading.get() or is_alone() or run.launch == "local" else detect_launch()
    if not launch or _default_client():
        with _placed(run):
            return work()

    cluster = _cluster or _start_cluster(launch, run, name)
    if launch.rank:
        require_same_call(launch.rank, name, cluster.receive())
        result, error = cluster.receive()
        if error:
            raise error
        return result
    cluster.announce(name)
    try:
        with _set(_leading, True), _set(_client, cluster.client), _threads(cluster.threads), _placed(run):
            result = work()
        cluster.announce((result, None))
    except BaseException as error:
        cluster.announce((None, _portable(error)))
        raise
    return result


def current_client() -> Client | None:
    return None if is_alone() else _client.get() or _default_client()


def leave_cluster() -> None:
    global _cluster
    cluster, _cluster = _cluster, None
    if cluster:
        cluster.close()


def _start_cluster(launch: Launch, run: RunSettings, name: list[str]) -> Cluster:
    global _cluster
    _cluster = cluster = Cluster(launch, run)
    atexit.register(leave_cluster)
    try:
        cluster.start(name)
    except BaseException:
        leave_cluster()
        raise
    return cluster


def _default_client() -> Client | None:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@contextmanager
def _placed(run: RunSettings) -> Iterator[None]:
    with _threads(run.threads):
        client = _client.get()
        on_ranks = _cluster is not None and client is _cluster.client
        if _cluster and on_ranks and not run.scheduler:
            _cluster.describe_once()
        if not run.scheduler or is_alone() or (client and not on_ranks):
            yield
            return
        with _connect(run) as client, _set(_client, client):
            yield


def _connect(run: RunSettings) -> Client:
    """Credentials, if the scheduler asks for any, come from Dask's own configuration."""
    where, timeout = str(run.scheduler), run.timeout_s(0)
    if "://" not in where and not Path(where).is_file():
        raise InputError(f"run.scheduler: {where} is neither a scheduler file nor an address such as tls://host:8786")
    try:
        client = Client(
            **{"address" if "://" in where else "scheduler_file": where}, set_as_default=False, timeout=timeout
        )
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise ClusterError(f"run.scheduler: cannot connect to {where}: {error}") from None
    try:
        client.wait_for_workers(1, timeout)
    except TimeoutError:
        client.close()
        raise ClusterError(f"run.scheduler: no worker joined {where} within {timeout:.0f} s") from None
    return client


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    if not count:
        yield
        return
    with dask.config.set(num_workers=count):
        yield


@contextmanager
def _set(variable: ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return ClusterError(f"rank 0 failed: {error!r}")
