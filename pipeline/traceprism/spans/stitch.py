"""Splitting a stretch of the run into what is final and the carry that its neighbours must complete.

The same two functions serve one window and the concatenated carries of neighbouring windows, so the result cannot
depend on where the edges fall. A carry holds at most two bursts per thread, and its open or unopened calls.
"""

from collections.abc import Sequence

import numpy as np

from traceprism.model.vocabulary import Role
from traceprism.spans import kernels
from traceprism.spans.roles import Roles
from traceprism.support.arrays import Columns, concat, length, take, thread_order


def join_burst_carries(carries: Sequence[Columns], roles: Roles) -> Columns:
    """Carries in time order as one sorted table, with the fragments of each burst added up."""
    bursts = concat(carries)
    bursts = take(bursts, thread_order(bursts["thread"], bursts["end_ns"]))
    counters = np.array([bursts[name] for name in roles.counters], np.int64)
    counters = counters.reshape(len(roles.counters), length(bursts))
    fields = bursts["begin_ns"], bursts["site_before"], bursts["site_after"]
    remains = kernels.join_fragments(bursts["thread"], bursts["end_ns"], fields, counters)
    return take(bursts | dict(zip(roles.counters, counters, strict=True)), remains)


def join_mark_carries(carries: Sequence[Columns]) -> Columns:
    marks = concat(carries)
    return take(marks, thread_order(marks["thread"], marks["time_ns"]))


def settle_bursts(bursts: Columns, *, whole_run: bool) -> tuple[Columns, Columns]:
    """The final bursts, and the carry."""
    thread, before = bursts["thread"], bursts["site_before"]
    first, last = np.ones(len(thread), bool), np.ones(len(thread), bool)
    first[1:] = last[:-1] = thread[1:] != thread[:-1]
    previous_call = np.roll(bursts["site_after"], 1)
    previous_call[first] = 0 if whole_run else kernels.UNRESOLVED
    bursts = bursts | {"site_before": np.where(before == kernels.UNRESOLVED, previous_call, before)}
    carried = (first | last) & (not whole_run)
    return take(bursts, ~carried), take(bursts, carried)


def settle_calls(marks: Columns, roles: Roles) -> tuple[Columns, Columns]:
    """The calls with both ends here, and the carry."""
    nests = np.array([channel.role == Role.NESTED_CALL for channel in roles.channels], bool)
    ended_by, ends_earlier = kernels.match_marks(marks["thread"], marks["channel"], marks["site"], nests)
    entries = np.flatnonzero(ended_by >= 0)
    calls = _calls(take(marks, entries), marks["time_ns"][ended_by[entries]], roles)
    still_open = (ended_by < 0) & (marks["site"] != 0)
    carried = np.flatnonzero(still_open | ends_earlier)
    carry = take(marks, carried)
    return calls, carry | {"site": carry["site"] * still_open[carried]}


def calls_never_left(carry: Columns, end_ns: int, roles: Roles) -> Columns:
    """The whole run's open calls, ended with the run."""
    entries = take(carry, carry["site"] != 0)
    return _calls(entries, np.maximum(entries["time_ns"], end_ns), roles)


def _calls(entries: Columns, end: np.ndarray, roles: Roles) -> Columns:
    kinds = np.array([channel.kind for channel in roles.channels], np.int32)
    return {
        "thread": entries["thread"],
        "begin_ns": entries["time_ns"],
        "end_ns": end,
        "site": entries["site"],
        "kind": kinds[entries["channel"]],
    } | {name: entries[name] for name in ("communicator", *roles.operands)}
