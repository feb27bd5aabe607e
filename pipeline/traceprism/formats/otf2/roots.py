"""The roots of collectives in a trace that only marks the root's own call, as Extrae's do.

OTF2 wants the root on every member. All members make the calls of one operation on one communicator, a *series*, in
the same order, so the nth call of each has the root that marked its nth.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records
from traceprism.formats.otf2.decoder import find
from traceprism.model.vocabulary import Role, Vocabulary
from traceprism.model.window import Window
from traceprism.runtime.graph import stream_map
from traceprism.store.store import EVENTS, Store, read_events
from traceprism.store.stream import time_windows
from traceprism.support.arrays import Columns, take
from traceprism.support.jit import tight_kernel

WORLD, SELF = 0, 1  # the communicators that every archive that we make up has
_OPERATION_BITS = 5


class Roots(NamedTuple):
    members: np.ndarray  # sorted: series << 32 | rank
    # For each of those: the place in `roots` of its next call, and the first and the last place of its series.
    places: np.ndarray
    roots: np.ndarray  # ranks of the whole run. A series that has only one root has one place


NO_ROOTS = Roots(np.empty(0, np.int64), np.empty((0, 3), np.int64), np.empty(0, np.int64))


@tight_kernel
def next_root(roots: Roots, comm: int, operation: int, rank: int, reopened: bool) -> int:
    """The root of a rank's next call in a series, or -1. A call that a cut has `reopened` is counted already."""
    at = find(roots.members, 0, len(roots.members), (comm << _OPERATION_BITS | operation) << 32 | rank)
    if at < 0:
        return -1
    roots.places[at, 0] += not reopened
    return roots.roots[min(max(roots.places[at, 0] - 1, roots.places[at, 1]), roots.places[at, 2])]


def find_roots(store: Store, vocabulary: Vocabulary, comm_numbers: np.ndarray, begin: int | None) -> Roots:
    """For a cut from `begin`, or the whole run. It reads all events, and holds one number for each collective.

    A series whose calls do not line up, as at the edges of a trace that is itself a cut, gets no roots unless it has
    only one.
    """
    if not any(event.role == Role.IS_ROOT for event in vocabulary.event_types):
        return NO_ROOTS
    rank, calls, earlier = store.threads["rank"], defaultdict[tuple[int, int], int](int), defaultdict[int, int](int)
    marked: dict[int, list[np.ndarray]] = defaultdict(list)  # by series: ordinals above ranks

    def read(window: Window) -> Columns:
        return _rooted_calls(store, vocabulary, comm_numbers, window)

    for found in stream_map("roots", read, list(time_windows(store))):
        starts = np.flatnonzero(np.diff(found["series"], prepend=-1) | np.diff(found["thread"], prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(found["thread"])], strict=False):
            series, thread = int(found["series"][start]), int(found["thread"][start])
            ordinals = calls[series, thread] + np.flatnonzero(found["is_root"][start:end])
            marked[series].append(np.array([ordinals, np.full(len(ordinals), rank[thread])]))
            calls[series, thread] += end - start
            earlier[series << 32 | int(rank[thread])] += (
                0 if begin is None else int((found["time"][start:end] <= begin).sum())
            )
    return _tabulate(marked, calls, earlier, rank)


def _tabulate(
    marked: dict[int, list[np.ndarray]], calls: dict[tuple[int, int], int], earlier: dict[int, int], rank: np.ndarray
) -> Roots:
    threads: dict[int, list[int]] = defaultdict(list)
    for series, thread in calls:
        threads[series].append(thread)
    rows, roots, filled = list[tuple[int, int, int, int]](), [NO_ROOTS.roots], 0
    for series, callers in threads.items():
        (ordinals, ranks), members = np.concatenate(marked[series], axis=1), set(rank[callers].tolist())
        order, counts = np.argsort(ordinals), {calls[series, thread] for thread in callers}
        in_line = (
            len(members) == len(callers)
            and counts == {len(ordinals)}
            and (ordinals[order] == np.arange(len(order))).all()
        )
        if (distinct := np.unique(ranks)).size == 1 or in_line:
            roots.append(distinct if distinct.size == 1 else ranks[order])
            first, filled = filled, filled + len(roots[-1])
            rows += [(key := series << 32 | member, first + earlier[key], first, filled - 1) for member in members]
    table = np.array(sorted(rows), np.int64).reshape(-1, 4)
    return Roots(table[:, 0].copy(), table[:, 1:].copy(), np.concatenate(roots).astype(np.int64))


def _rooted_calls(store: Store, vocabulary: Vocabulary, comm_numbers: np.ndarray, window: Window) -> Columns:
    """The `series`, `thread` and `time` of those entered in `window`, sorted by these, and whether each `is_root`."""
    events, pairs = read_events(store.table(EVENTS), ["thread", "time_ns", "pairs"], window)
    thread, time = (np.repeat(events[name], events["pairs"]) for name in ("thread", "time_ns"))

    def having(role: Role) -> np.ndarray:
        types = [event.type for event in vocabulary.event_types if event.role == role]
        return np.flatnonzero(np.isin(pairs["type"], types, kind="sort") & (pairs["value"] > 0))

    entries = having(Role.CALL)
    callees, which = np.unique(pairs["value"][entries] << 32 | pairs["type"][entries], return_inverse=True)
    names = (vocabulary.callee((callee & 0xFFFFFFFF, callee >> 32)).name for callee in callees.tolist())
    operation = np.array([records.operation_of(name) for name in names], np.int64)[which]
    operands = {}
    for role in (Role.COMMUNICATOR, Role.IS_ROOT):  # each follows its call's entry
        rows, operands[role] = having(role), np.zeros(len(entries), np.int64)
        rows = rows[rows > entries[0]] if len(entries) else rows[:0]
        call = np.searchsorted(entries, rows) - 1
        belongs = (thread[rows] == thread[entries[call]]) & (time[rows] == time[entries[call]])
        operands[role][call[belongs]] = pairs["value"][rows[belongs]]
    numbers = operands[Role.COMMUNICATOR]
    comm = np.where(np.isin(numbers, comm_numbers), SELF + 1 + np.searchsorted(comm_numbers, numbers), WORLD)
    calls = {"series": comm << _OPERATION_BITS | operation, "thread": thread[entries], "time": time[entries]}
    calls = take(calls | {"is_root": operands[Role.IS_ROOT] > 0}, np.isin(operation, records.ROOTED))
    return take(calls, np.lexsort((calls["time"], calls["thread"], calls["series"])))
