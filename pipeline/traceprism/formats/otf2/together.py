"""What a location's cut must know of the others: which messages, collectives and teams the cut holds whole.

No record names its partners. Messages are matched in the store. And all participants of a *series*, such as the
collectives on one communicator, start its parts in the same order. So it is enough to count how many each starts
before the cut, and how many within it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2.definitions import ALONE, START, Definitions, Lookup
from traceprism.formats.otf2.judging import ON_WINDOW, SORT_SHIFT, TEAM
from traceprism.model.window import Window
from traceprism.store.selection import Selection
from traceprism.store.store import MESSAGES, Store

Quotas = dict[int, tuple[int, int]]  # by series: a thread keeps the nth that it has in the cut if first <= n < end


class Count(NamedTuple):
    """What one thread has of one series."""

    thread: int
    series: int
    before: int
    inside: int


def ends_across_edges(store: Store, selection: Selection) -> np.ndarray:
    """The ends within the cut of the messages that cross an edge: sorted rows of a thread and `Partners.split_ends`."""
    rank, inside, found = (
        store.threads["rank"],
        Window(selection.begin, selection.end + 1),
        [np.empty((0, 7), np.int64)],
    )
    for edge in (selection.begin, selection.end):
        for messages in store.table(MESSAGES).scan(None, Window(edge, edge + 1)):
            times = messages["physical_send_ns"], messages["physical_receive_ns"]
            threads = messages["sender"], messages["receiver"]
            for side, other in ((0, 1), (1, 0)):
                beyond = times[other] < edge if edge == selection.begin else times[other] > edge
                columns = threads[side], times[side], other, rank[threads[other]], messages["tag"], messages["size"], 1
                found.append(np.column_stack(np.broadcast_arrays(*columns))[inside.holds(times[side]) & beyond])
    ends = np.concatenate(found)
    return ends[np.lexsort((ends[:, 1], ends[:, 0]))]


def find_quotas(
    counts: Iterable[Count], definitions: Definitions, starts: Callable[[int, int], np.ndarray]
) -> dict[int, Quotas]:
    """By thread. Where a rank's threads take turns in a series, `starts(thread, series)` tells their order."""
    quotas: dict[int, Quotas] = defaultdict(dict)
    for participants in _participants(counts, definitions):
        before = [sum(count.before for count in threads) for threads in participants]
        inside = [sum(count.inside for count in threads) for threads in participants]
        first, end = max(before), min(map(int.__add__, before, inside, strict=True))
        for threads, earlier, within in zip(participants, before, inside, strict=True):
            active, bounds = [count for count in threads if count.inside], (first - earlier, end - earlier)
            shares = [bounds] * len(active)
            if len(active) > 1 and first < end and bounds != (0, within):
                shares = _shared_out(bounds, [starts(count.thread, count.series) for count in active])
            for count, share in zip(active, shares, strict=True):
                quotas[count.thread][count.series] = share
    return quotas


def _shared_out(bounds: tuple[int, int], starts: list[np.ndarray]) -> list[tuple[int, int]]:
    """A rank's bounds as those of each of its threads, given when each starts its parts."""
    thread = np.repeat(np.arange(len(starts)), list(map(len, starts)))[
        np.argsort(np.concatenate(starts), kind="stable")
    ]
    firsts, ends = (np.bincount(thread[:bound], minlength=len(starts)).tolist() for bound in bounds)
    return list(zip(firsts, ends, strict=True))


def _participants(counts: Iterable[Count], definitions: Definitions) -> list[list[list[Count]]]:
    """For each series, for each participant, its threads' counts. Ranks take part in collectives; threads in teams."""
    rank, alone = definitions.threads["rank"].tolist(), _series_of_one_rank(definitions.lookup)
    groups: dict[tuple[int, int], dict[int, list[Count]]] = defaultdict(lambda: defaultdict(list))
    for count in counts:
        by_thread, its_rank = count.series >> SORT_SHIFT >= TEAM, rank[count.thread]
        scope = its_rank if by_thread or count.series in alone else -1
        groups[count.series, scope][count.thread if by_thread else its_rank].append(count)
    return [list(participants.values()) for participants in groups.values()]


def _series_of_one_rank(lookup: Lookup) -> set[int]:
    """Those on MPI_COMM_SELF and on its windows, whose ids all ranks share."""
    alone = np.r_[lookup.comms[:, START] == ALONE, False]
    windows = ON_WINDOW << SORT_SHIFT | lookup.window_ids[alone[lookup.window_comms]]
    return {*lookup.comm_ids[alone[:-1]].tolist(), *windows.tolist()}
