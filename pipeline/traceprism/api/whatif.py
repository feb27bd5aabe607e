"""What a change to the program or the network would gain."""

import math
from collections.abc import Iterable, Mapping
from os import PathLike

from traceprism.api.result import open_result
from traceprism.api.result_folder import Snapshot
from traceprism.focus.stage import FocusTotals
from traceprism.model.results.whatif import WhatIf
from traceprism.replay.state import Network
from traceprism.replay.whatif import replay_times
from traceprism.runtime.placement import collective
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, CLUSTERS, FOCUS, STORE
from traceprism.support.units import parse_duration, parse_size

_MAX_LATENCY_NS, _MAX_SLOWDOWN = 10**9, 1000  # beyond these, a long run's clocks could overflow
_MIN_BANDWIDTH = 1000


@collective
def whatif(
    folder: str | PathLike,
    *,
    latency: int | str | None = None,
    bandwidth: int | str | None = None,
    balance: str | Iterable[str] = (),
    speed_up: Mapping[str, float] | None = None,
) -> WhatIf:
    """Replay the focus of an analysed run with changes, and say how much of its time they save.

    Args:
        folder: A folder written by `analyze`. Nothing is written there.
        latency: Of a message: nanoseconds, or text such as `2us`.
        bandwidth: Bytes a second, or text such as `10GB/s`. With either of these two, MPI calls cost what such a
            network needs, and the other is ideal if it is not given. With neither, they keep their measured times.
        balance: Functions whose time is spread evenly over the ranks and the iterations.
        speed_up: How many times as fast each function becomes.

    Raises:
        InputError: If nothing is changed, a function is not in the trace, or the run cannot be replayed.
    """
    result, balanced = open_result(folder), [balance] if isinstance(balance, str) else list(balance)
    efficiency, faster = result["focus"]["efficiency"], dict(speed_up or {})
    if latency is None and bandwidth is None and not (balanced or faster):
        raise InputError("give a change: a latency, a bandwidth, or a function to balance or speed up")
    for function, factor in faster.items():
        if not (math.isfinite(factor) and factor >= 1 / _MAX_SLOWDOWN):
            raise InputError(f"{function}: {factor} is not a speed-up, such as 2 for twice as fast")
    if efficiency["ideal_runtime_ns"] is None:
        raise InputError(f"{result.path}: cannot be replayed: {efficiency['not_measured']['ideal_runtime_ns']}")
    if result["mpi_time"] is None:
        raise InputError(f"{result.path}: analysed by an earlier release; run `traceprism analyze` on this folder")

    measured = Network(int(str(result["settings"]["replay"]["eager_limit"])), as_measured=True)
    network = measured if latency is None and bandwidth is None else _network(measured.eager_limit, latency, bandwidth)
    stages = Snapshot.of(result.path)
    run = Store(stages.stage(STORE)), Activity(stages.stage(BURSTS)), stages.stage(CLUSTERS)
    focus = FocusTotals(stages.stage(FOCUS)).stretches
    runtime, predicted = efficiency["runtime_ns"], replay_times(*run, focus, network, balanced, faster)
    if network.as_measured:  # so that what the replay itself loses does not count as a gain
        predicted += runtime - replay_times(*run, focus, network, (), {})
    return {"runtime_ns": runtime, "predicted_ns": predicted, "gain": 1 - predicted / runtime}


def _network(eager_limit: int, latency: int | str | None, bandwidth: int | str | None) -> Network:
    try:
        delay = parse_duration(latency or 0)
        rate = math.inf if bandwidth is None else parse_size(str(bandwidth).strip().lower().removesuffix("/s"))
    except ValueError as error:
        raise InputError(str(error)) from None
    if delay > _MAX_LATENCY_NS or rate < _MIN_BANDWIDTH:
        raise InputError("the latency must be at most 1s, and the bandwidth at least 1kB/s")
    return Network(eager_limit, float(delay), 1e9 / rate)
