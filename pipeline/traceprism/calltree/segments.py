"""Each track's time, cut into *segments*: stretches with one innermost context, wholly in or out of a burst."""

import numpy as np

from traceprism.calltree.callers import burst_contexts
from traceprism.model.window import EVERYTHING, Window
from traceprism.spans.activity import Activity
from traceprism.support.arrays import Columns, length, thread_order
from traceprism.support.jit import kernel, tight_kernel

BURST_COLUMNS = ("thread", "begin_ns", "end_ns", "site_before", "site_after")
CALL_COLUMNS = ("thread", "begin_ns", "end_ns", "context", "depth")
NO_BURST = -1

_SEGMENT = {"thread": "i4", "begin_ns": "i8", "end_ns": "i8", "context": "i8", "burst": "i4"}
_NEVER = 2**63 - 1

U = np.uint64


def read_segments(activity: Activity, window: Window) -> Columns:
    """The segments of a window that is known to be small, as `cut_segments` gives them."""
    bursts, calls = activity.bursts.read(BURST_COLUMNS, window), activity.calls.read(CALL_COLUMNS, window)
    return cut_segments(activity, bursts, calls, window)


def entry_order(calls: Columns) -> np.ndarray:
    """The order of calls by thread and begin, a call before those within it."""
    order = thread_order(calls["thread"], calls["begin_ns"])
    rows = calls["thread"], calls["begin_ns"], calls["end_ns"], calls["context"]
    _outer_first(order, rows, calls["depth"].astype(np.int32, copy=False))
    return order


def cut_segments(
    activity: Activity,
    bursts: Columns,
    calls: Columns,
    window: Window = EVERYTHING,
    call_order: np.ndarray | None = None,
) -> Columns:
    """Segments from the BURST_COLUMNS and CALL_COLUMNS of all rows that touch `window`, in any order.

    Returns `thread`, `begin_ns`, `end_ns`, `context`, `useful`, and `burst`: the row in `bursts`, or NO_BURST. They
    are clipped to the window's times, disjoint, and sorted by thread and time. Time in no burst or call has none.

    The context is that of the call or function entered last. A burst outside them all gets the function that the
    stacks around it point to (see `callers`), or else ROOT. `call_order` is their `entry_order`, if that is known.
    """
    call_rows = calls["thread"], calls["begin_ns"], calls["end_ns"], calls["context"]
    call_order = entry_order(calls) if call_order is None else call_order
    burst_rows = bursts["thread"], bursts["begin_ns"], bursts["end_ns"], burst_contexts(activity).of(bursts)
    burst_order = thread_order(bursts["thread"], bursts["begin_ns"])
    segments = {name: np.empty(2 * (length(bursts) + length(calls)), dtype) for name, dtype in _SEGMENT.items()}
    count = _sweep(burst_order, burst_rows, call_order, call_rows, window.begin, window.end, tuple(segments.values()))
    segments = {name: column[:count] for name, column in segments.items()}
    return segments | {"useful": segments["burst"] != NO_BURST}


@tight_kernel
def _outer_first(order: np.ndarray, calls: tuple, depth: np.ndarray) -> None:
    """Sort the calls that begin together by falling end and rising depth. They are stored nearly so."""
    thread, begin, end, context = calls
    for last in range(1, len(order)):
        row, at = order[last], last
        while at and begin[order[at - 1]] == begin[row] and thread[order[at - 1]] == thread[row]:
            other = order[at - 1]
            if (-end[other], depth[other], context[other]) <= (-end[row], depth[row], context[row]):
                break
            order[at], at = other, at - 1
        order[at] = row


@kernel
def _sweep(
    burst_order: np.ndarray, bursts: tuple, call_order: np.ndarray, calls: tuple, first: int, last: int, out: tuple
) -> int:
    """Walk each thread from one edge of a burst or of its innermost call to the next. Returns the rows written."""
    burst_thread, burst_begin, burst_end, burst_context = bursts
    call_thread, call_begin, call_end, call_context = calls
    out_thread, out_begin, out_end, out_context, out_burst = out
    stack = np.empty(len(call_order), np.uint64)  # the calls entered so far; those below the top may have ended
    next_burst, next_call, count, one = U(0), U(0), U(0), U(1)  # unsigned indices need no check for wrapping around
    while next_burst < len(burst_order) or next_call < len(call_order):
        thread = burst_thread[burst_order[next_burst]] if next_burst < len(burst_order) else _NEVER
        if next_call < len(call_order):
            thread = min(thread, call_thread[call_order[next_call]])
        now, height = first, U(0)
        while now < _NEVER:
            until, burst = _NEVER, NO_BURST
            while next_call < len(call_order) and call_thread[U(call_order[next_call])] == thread:
                call = U(call_order[next_call])
                if call_begin[call] > now and call_end[call] > call_begin[call]:
                    until = call_begin[call]
                    break
                if call_end[call] > max(now, call_begin[call]):
                    stack[height] = call
                    height += one
                next_call += one
            while next_burst < len(burst_order) and burst_thread[U(burst_order[next_burst])] == thread:
                row = burst_order[next_burst]
                if burst_end[U(row)] > now:
                    burst = row if burst_begin[U(row)] <= now else NO_BURST
                    until = min(until, burst_begin[U(row)] if burst == NO_BURST else burst_end[U(row)])
                    break
                next_burst += one
            while height and call_end[stack[height - one]] <= now:
                height -= one
            if height:
                until = min(until, call_end[stack[height - one]])
            if now < last and (height or burst != NO_BURST):
                out_thread[count], out_begin[count], out_end[count] = thread, now, min(until, last)
                out_context[count] = call_context[stack[height - one]] if height else burst_context[U(burst)]
                out_burst[count] = burst
                count += one
            now = until
    return int(count)
