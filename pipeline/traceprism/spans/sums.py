"""Sums of bursts by thread and of calls by site, over the whole run or within some stretches of it."""

import numpy as np

from traceprism.support.arrays import Columns, factorize
from traceprism.support.jit import tight_kernel
from traceprism.support.stretches import first_after, overlap_from, stretch

U = np.uint64
ALL_TIME = stretch(0, 2**63 - 1)
# `instructions` and `cycles` are of the bursts that have both, which take `counted_ns`. `cpu_ns` is the time on a CPU
# of the bursts that have such a reading, which take `clocked_ns`. So each ratio is over the same bursts.
BURST_SUMS = ("useful_ns", "instructions", "cycles", "counted_ns", "cpu_ns", "clocked_ns")
_MAX_READING = 1 << 50  # days of counting in one burst; it keeps garbage from overflowing a thread's total


def paired_counts(bursts: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Instructions and cycles, negative unless the burst has both. A counter that the trace lacks is empty."""
    instructions, cycles = (bursts.get(name, np.empty(0, np.int64)) for name in ("instructions", "cycles"))
    if len(instructions) and len(cycles) and (unread := (instructions | cycles) < 0).any():
        return np.where(unread, -1, instructions), np.where(unread, -1, cycles)
    return instructions, cycles


def add_bursts(sums: np.ndarray, bursts: Columns, cpu_clock: str | None, stretches: np.ndarray = ALL_TIME) -> None:
    """Add to `sums[thread]`, whose columns are BURST_SUMS. A burst that an edge splits counts in proportion."""
    readings = *paired_counts(bursts), bursts[cpu_clock] if cpu_clock else np.empty(0, np.int64)
    _add_bursts(sums, bursts["thread"], bursts["begin_ns"], bursts["end_ns"], readings, *stretches.T.copy())


@tight_kernel
def _add_bursts(
    sums: np.ndarray,
    thread: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    readings: tuple,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    instructions, cycles, cpu = readings
    first = 0
    for row in range(len(thread)):
        first = first_after(ends, begin[row], first)
        time, whole = overlap_from(starts, ends, first, begin[row], end[row]), end[row] - begin[row]
        total = sums[U(thread[row])]
        total[0] += time
        if len(instructions) and instructions[row] >= 0:
            total[1] += _part(instructions[row], time, whole)
        if len(cycles) and cycles[row] >= 0:
            total[2] += _part(cycles[row], time, whole)
            total[3] += time
        if len(cpu) and cpu[row] >= 0:
            total[4] += _part(cpu[row], time, whole)
            total[5] += time


@tight_kernel
def _part(reading: int, time: int, whole: int) -> int:
    reading = min(reading, _MAX_READING)
    return reading if time == whole else np.int64(np.rint(reading * (time / whole)))  # type: ignore[return-value]


def sum_calls(calls: Columns, stretches: np.ndarray = ALL_TIME) -> dict[int, list[int]]:
    """By site: the calls that begin in the stretches, the time in them, and the latest begin and end of any call."""
    codes, first = factorize(calls["site"])
    sums, times = np.zeros((len(first), 3), np.int64), np.zeros(len(first))  # times can pass 2^63
    _sum_calls(sums, times, codes, calls["begin_ns"], calls["end_ns"], *stretches.T.copy())
    rows = zip(calls["site"][first].tolist(), sums.tolist(), times.tolist(), strict=True)
    return {site: [count, int(time), *latest] for site, (count, *latest), time in rows}


def merge_calls(into: dict[int, list[int]], more: dict[int, list[int]]) -> dict[int, list[int]]:
    for site, (count, time, begin, end) in more.items():
        earlier = into.get(site, [0, 0, 0, 0])
        into[site] = [earlier[0] + count, earlier[1] + time, max(earlier[2], begin), max(earlier[3], end)]
    return into


@tight_kernel
def _sum_calls(
    sums: np.ndarray,
    times: np.ndarray,
    codes: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    first = 0
    for row in range(len(codes)):
        first, total = first_after(ends, begin[row], first), sums[U(codes[row])]
        total[0] += first < len(ends) and starts[U(first)] <= begin[row]
        total[1], total[2] = max(total[1], begin[row]), max(total[2], end[row])
        times[U(codes[row])] += overlap_from(starts, ends, first, begin[row], end[row])
