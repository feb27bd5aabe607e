"""Which collectives and thread teams a cut keeps: those of which every participant has a part inside it.

No record names its partners. But all participants of a *series*, such as the collectives on one communicator, start
them in the same order. So it is enough to count how many each starts before the cut, and how many within it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.definitions import ALONE, START, Definitions, Lookup
from traceprism.formats.otf2.encoded import Encoded
from traceprism.formats.otf2.locations import COMMS, WINDOWS
from traceprism.formats.otf2.pairing import LAYOUTS, SERIES_FIELDS, Pairs
from traceprism.formats.otf2.segments import StoredLocation
from traceprism.support.arrays import Columns, concat

# A series is a number: one of these, shifted left by `_SORT_SHIFT`, above an id.
_ON_COMM, _ON_WINDOW, _TEAM, _THREAD = range(4)
_SORT_SHIFT, _ID_MASK = 56, 0xFFFFFFFF

Quotas = dict[int, tuple[int, int]]  # by series: a thread keeps the nth that it has in the cut if first <= n < end


@dataclass(frozen=True)
class Count:
    """What one thread has of one series."""

    thread: int
    series: int
    before: int
    inside: int


def _series(location: StoredLocation, kinds: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """From the kinds of the closers, and the local ids that they name."""
    on_window = kinds == r.RMA_COLLECTIVE_END
    sort = np.where(on_window, _ON_WINDOW, np.where(kinds == r.TEAM_END, _TEAM, _ON_COMM))
    ids = np.where(on_window, location.global_ids(WINDOWS, ids), location.global_ids(COMMS, ids))
    return sort << _SORT_SHIFT | ids & _ID_MASK


def shared_pairs(location: StoredLocation, events: Encoded, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The rows that open a part of a series, and their series. A thread's creation and its life are a series of one."""
    closers = np.flatnonzero(np.isin(events.kinds, list(SERIES_FIELDS), kind="table") & (pairs.opener >= 0))
    fields, ids = events.fields(closers, LAYOUTS), np.zeros(len(closers), np.int64)
    for kind, field in SERIES_FIELDS.items():
        ids = np.where(fields[:, -1] == kind, fields[:, field], ids)
    threads = np.flatnonzero((events.kinds == r.THREAD_CREATE) | (events.kinds == r.THREAD_BEGIN))
    contingent, sequence = events.fields(threads, LAYOUTS)[:, :2].T
    threads, contingent, sequence = threads[sequence >= 0], contingent[sequence >= 0], sequence[sequence >= 0]
    lives = _THREAD << _SORT_SHIFT | (location.global_ids(COMMS, contingent) & 0xFFFFFF) << 32 | sequence & _ID_MASK
    rows, series = np.r_[pairs.opener[closers], threads], np.r_[_series(location, fields[:, -1], ids), lives]
    order = np.argsort(rows)
    return rows[order], series[order]


def count_series(
    location: StoredLocation, found: Columns, before: range, inside: Iterable[range], rest: Iterable[range]
) -> list[Count]:
    """Add what the outlines of these segments leave out to what was `found`: `series`, `before` and `inside`."""
    parts = [found]
    for segments, early, within in ((before, 1, 0), *((s, 0, 1) for s in inside), *((s, 0, 0) for s in rest)):
        keys, counts = location.series_counts(segments)
        series = _series(location, keys >> 32, keys & _ID_MASK)
        parts.append({"series": series, "before": counts * early, "inside": counts * within})
    rows = concat(parts)
    distinct, which = np.unique(rows["series"], return_inverse=True)
    totals = (np.bincount(which, rows[name], len(distinct)).astype(np.int64).tolist() for name in ("before", "inside"))
    return [Count(location.thread, *row) for row in zip(distinct.tolist(), *totals, strict=True)]


def _windows_on(comm_ids: set[int], lookup: Lookup) -> list[int]:
    on_them = np.isin(np.r_[lookup.comm_ids, -1][lookup.window_comms], list(comm_ids))
    return lookup.window_ids[on_them].tolist()


def find_quotas(
    counts: Iterable[Count], definitions: Definitions, starts: Callable[[int, int], np.ndarray]
) -> dict[int, Quotas]:
    """By thread. Where a rank's threads take turns in a series, `starts(thread, series)` tells their order."""
    rank, lookup = definitions.threads["rank"].tolist(), definitions.lookup
    alone = set(lookup.comm_ids[lookup.comms[:, START] == ALONE].tolist())
    alone |= {_ON_WINDOW << _SORT_SHIFT | window for window in _windows_on(alone, lookup)}
    groups: dict[tuple[int, int], dict[int, list[Count]]] = defaultdict(lambda: defaultdict(list))
    for count in counts:
        by_thread, its_rank = count.series >> _SORT_SHIFT >= _TEAM, rank[count.thread]
        scope = its_rank if by_thread or count.series in alone else -1
        groups[count.series, scope][count.thread if by_thread else its_rank].append(count)
    quotas: dict[int, Quotas] = defaultdict(dict)
    for (series, _), participants in groups.items():
        before = [sum(count.before for count in threads) for threads in participants.values()]
        inside = [sum(count.inside for count in threads) for threads in participants.values()]
        first, end = max(before), min(map(int.__add__, before, inside, strict=True))
        for threads, earlier, within in zip(participants.values(), before, inside, strict=True):
            active, bounds = [count for count in threads if count.inside], (first - earlier, end - earlier)
            if len(active) > 1 and first < end and bounds != (0, within):
                times = [starts(count.thread, series) for count in active]
                owner = np.repeat(np.arange(len(active)), list(map(len, times)))
                owner = owner[np.argsort(np.concatenate(times), kind="stable")]
                for at, count in enumerate(active):
                    quotas[count.thread][series] = (
                        int((owner[: bounds[0]] == at).sum()),
                        int((owner[: bounds[1]] == at).sum()),
                    )
            else:
                for count in active:
                    quotas[count.thread][series] = bounds
    return quotas
