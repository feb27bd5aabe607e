"""The loops of a run: those of one thread of each group of ranks, then those that only the signals show."""

from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from traceprism.model.results.structure import SURE
from traceprism.model.window import Window
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.settings.model import StructureSettings
from traceprism.signals.binning import Grid, signal_graph
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.store.tables import Table
from traceprism.structure.groups import Group, find_groups, leading_threads, reads_calls, token_counts
from traceprism.structure.joining import join_trees
from traceprism.structure.loops import Loop
from traceprism.structure.marked import marked_loop, step_loop
from traceprism.structure.reading import Search, window_loops
from traceprism.structure.spectral import signal_loops
from traceprism.support.arrays import concat

MIN_SHARE = 0.0003  # of the run time: shorter loops are not looked for
MINOR = 0.01  # of the longest loop's time: shorter ones are not reported
MAJOR = 0.25  # of the run time: what a thread's loops must hold to speak for its group, and a doubtful loop to be shown
WINDOW_TOKENS = 1 << 20  # of one thread in one task
EXCERPT_TOKENS = 1 << 15  # of a thread that is only compared with another
_MIN_SIGNAL_CYCLES = 8  # a waveform alone is weaker evidence than calls
_SIGNAL_SHARE = 0.05  # of the run time: shorter stretches between loops are not searched
_SEARCHED_SIGNALS = ("burst_length", "computing", "in_mpi", "ipc", "bytes_in_flight")


@dataclass(frozen=True)
class Program:
    """Ranks that go through the same loops."""

    loops: list[Loop]
    groups: list[Group]
    witnesses: list[list[Loop]]  # what its other threads that were read show


def detect_loops(store: Store, activity: Activity, settings: StructureSettings) -> list[Program]:
    """One program, unless groups of ranks have loops that are out of step. The first holds all ranks without loops."""
    marked = step_loop(store, activity) if settings.marker is None else marked_loop(store, settings.marker)
    span, operations = store.span, {site.site: site.operation for site in activity.index.sites}
    search = Search(operations, span.end, MIN_SHARE * (span.end - span.begin), settings.min_iterations, marked)
    reader, threads = _Reader(activity, span, search), leading_threads(activity, settings.min_iterations)
    loops = reader.read([threads[0]])[0] if len(threads) else []
    if marked:
        return [Program(loops or [marked], [], [])]
    # Set-up and output, which one rank often does alone, say nothing of who runs which loop.
    longest = max(loops, key=lambda loop: loop.time) if reader.is_major(loops) else None
    groups = find_groups(activity, threads, Window(int(longest.begin[0]), int(longest.end[-1])) if longest else span)
    first, *others = _programs(reader, loops, groups) if groups else [Program([], [], [])]
    loops = first.loops + (_signal_loops(store, activity, first.loops, settings) if not others else [])
    return [replace(first, loops=sorted(_worth_showing(loops, span), key=lambda loop: loop.begin[0])), *others]


def _programs(reader: _Reader, loops: list[Loop], groups: list[Group]) -> list[Program]:
    """`loops` are those of the first group's first thread. Others are read whole only where an excerpt differs."""
    threads = [groups[0].threads[len(groups[0].threads) // 2], *(group.threads[0] for group in groups[1:])]
    others = list(zip(threads, groups, strict=True))
    if threads[0] == groups[0].threads[0] or (reader.is_major(loops) and not reader.is_whole(threads[0])):
        del others[0]  # a second witness from the first group is read only if that is cheap, or needed
    programs = [Program(loops, groups[:1], [])]
    excerpts = reader.read(
        [thread for thread, _ in others], around=max(loops, key=lambda loop: loop.time, default=None)
    )
    for (thread, group), tree in zip(others, excerpts, strict=True):
        first = programs[0]
        lacking = not reader.is_major(first.loops)
        if not reader.is_whole(thread) and (lacking or (group is not groups[0] and not in_step(tree, first.loops))):
            tree = reader.read([thread])[0]
        home = next((program for program in programs if in_step(tree, program.loops)), None)
        if lacking and _sure_time(tree) > 2 * _sure_time(first.loops) and reader.confirms(group, thread, tree):
            home = programs[0] = replace(first, loops=tree, witnesses=[first.loops, *first.witnesses])
        elif home or group is groups[0] or not (reader.is_major(tree) and reader.confirms(group, thread, tree)):
            (home := home or first).witnesses.append(tree)
        else:
            programs.append(home := Program([loop for loop in tree if reader.is_major([loop], MINOR / MAJOR)], [], []))
        if group is not groups[0]:
            home.groups.append(group)
    return programs


def in_step(tree: list[Loop], other: list[Loop]) -> bool:
    """Whether the longest loop of one tree, or a loop inside it, is a loop of the other."""
    longest = max(tree, key=lambda loop: loop.time, default=None)
    return longest is not None and any(same_loop(a, b) for a in longest.walk() for top in other for b in top.walk())


def same_loop(loop: Loop, other: Loop) -> bool:
    """Whether two threads' loops have as many iterations where both run, and that is most of the shorter one."""
    begin, end = max(loop.begin[0], other.begin[0]), min(loop.end[-1], other.end[-1])
    if 2 * (end - begin) < min(loop.end[-1] - loop.begin[0], other.end[-1] - other.begin[0]):
        return False
    counts = [np.diff(one.middle.searchsorted([begin, end]))[0] for one in (loop, other)]
    return bool(abs(counts[0] - counts[1]) <= max(1, 0.05 * max(counts)))


def _sure_time(tree: list[Loop]) -> int:
    return sum(loop.time if loop.confidence >= SURE else _sure_time(list(loop.children)) for loop in tree)


def _worth_showing(loops: list[Loop], span: Window) -> list[Loop]:
    longest = max((loop.time for loop in loops), default=0)
    major = MAJOR * (span.end - span.begin)
    return [loop for loop in loops if loop.time >= MINOR * longest and (_sure_time([loop]) or loop.time >= major)]


@dataclass(frozen=True)
class _Reader:
    activity: Activity
    span: Window
    search: Search

    def read(self, threads: list[int], around: Loop | None = None) -> list[list[Loop]]:
        """Each thread's loops. Given a loop, a long thread is read only in the middle of that."""
        return compute("loops", [self._graph(int(thread), around) for thread in threads]) if threads else []

    def is_whole(self, thread: int) -> bool:
        """Whether its excerpt is all of it."""
        return bool(token_counts(self.activity)[thread] <= EXCERPT_TOKENS)

    def is_major(self, tree: list[Loop], part: float = 1) -> bool:
        return _sure_time(tree) >= part * MAJOR * (self.span.end - self.span.begin)

    def confirms(self, group: Group, thread: int, tree: list[Loop]) -> bool:
        """Whether another of the group's ranks keeps step with the thread. Workers that serve a master do not."""
        if len(group.threads) == 1 or group.threads[0] != thread:
            return True
        longest = max(tree, key=lambda loop: loop.time)
        (other,) = self.read([group.threads[-1]], around=longest)
        return any(same_loop(longest, loop) and _keeps_phase(longest, loop) for top in other for loop in top.walk())

    def _graph(self, thread: int, around: Loop | None) -> Delayed:
        totals, search = self.activity.thread_totals, self.search
        table = self.activity.calls if reads_calls(self.activity, thread) else self.activity.bursts
        whole, tokens = (
            Window(self.span.begin, self.span.end + 1, thread, thread + 1),
            totals[table.layout.name][thread],
        )
        if around and not self.is_whole(thread):
            middle, reach = around.middle[len(around) // 2], around.time * EXCERPT_TOKENS // int(tokens) // 2
            windows = [replace(whole, begin=max(int(middle - reach), 0), end=int(middle + reach + 1))]
        else:
            windows = _windows(table, whole, int(tokens))
        search = replace(search, min_time=search.min_time / len(windows))
        trees = [task(window_loops, _thread_rows(table, window), window=window, search=search) for window in windows]
        return reduce_tree(join_trees, trees, marked=search.marked)


def _keeps_phase(loop: Loop, other: Loop) -> bool:
    """Whether nearly every iteration of one loop holds one of the other, at one of two phases."""
    counts = (np.diff(other.begin.searchsorted(edges)) for edges in (loop.begin, loop.middle))
    inside = (loop.begin[:-1] >= other.begin[0]) & (loop.end[1:] <= other.end[-1])
    return bool(inside.any()) and any(np.mean(count[inside] == 1) >= 0.8 for count in counts)


def _thread_rows(table: Table, window: Window) -> Delayed:
    """Read in parallel: one thread's rows are few, but in a wide run they lie in every file."""
    names = ["begin_ns", "end_ns", *["site"] * ("site" in table.layout.columns)]
    blocks = table.within(window).split(max(1 << 22, table.rows // MAX_TASKS))
    return reduce_tree(concat, map_tasks(Table.read, blocks, names=names, window=window), fan_in=32)


def _windows(table: Table, whole: Window, tokens: int) -> list[Window]:
    """Stretches of time that each hold about as many of the thread's tokens, and at most about WINDOW_TOKENS."""
    if (pieces := -(-tokens // WINDOW_TOKENS)) <= 1:
        return [whole]
    edges = Grid.over(whole.begin, whole.end, 1 << 16).edges
    parts = map_tasks(_count_tokens, table.within(whole).split(1 << 22), window=whole, edges=edges)
    counts = compute("sizing", reduce_tree(sum, parts)).cumsum()
    cuts = np.unique([0, *(np.searchsorted(counts, np.arange(1, pieces) * counts[-1] / pieces) + 1), len(counts)])
    return [
        replace(whole, begin=int(begin), end=int(end))
        for begin, end in zip(edges[cuts[:-1]], edges[cuts[1:]], strict=True)
    ]


def _count_tokens(table: Table, *, window: Window, edges: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(edges) - 1, np.int64)
    for rows in table.scan(["begin_ns"], window):
        bins = (rows["begin_ns"][window.holds(rows["begin_ns"])] - edges[0]) // (edges[1] - edges[0])
        counts += np.bincount(bins, minlength=len(counts))
    return counts


def _signal_loops(store: Store, activity: Activity, found: list[Loop], settings: StructureSettings) -> list[Loop]:
    """Search the long stretches between the loops already found, each at a resolution that suits its bursts."""
    span, runtime = store.span, store.span.end - store.span.begin
    edges = [span.begin, *(int(edge) for loop in found for edge in (loop.begin[0], loop.end[-1])), span.end]
    free = [
        (begin, end)
        for begin, end in zip(edges[::2], edges[1::2], strict=True)
        if end - begin > _SIGNAL_SHARE * runtime
    ]
    bursts_per_ns = activity.thread_totals["bursts"].max() / max(runtime, 1)
    grids = [
        Grid.over(begin, end, int(np.clip(16 * bursts_per_ns * (end - begin), 1 << 12, 1 << 19)))
        for begin, end in sorted(free, key=lambda stretch: stretch[0] - stretch[1])[:4]
    ]
    if not grids:
        return []
    cycles, signals = max(settings.min_iterations, _MIN_SIGNAL_CYCLES), signal_graph(store, activity, grids)
    graph = [task(_search_signals, part, grid=grid, cycles=cycles) for part, grid in zip(signals, grids, strict=True)]
    return [loop for loops in compute("spectral analysis", graph) for loop in loops if loop.time >= MINOR * runtime]


def _search_signals(signals: dict[str, np.ndarray], *, grid: Grid, cycles: int) -> list[Loop]:
    """Of the loops that the signals show in one stretch, those that explain most time and do not overlap."""
    perturbed = signals["perturbed"][0] > 0 if "perturbed" in signals else np.zeros(grid.shape[1], bool)
    searched = [signals[name][0] for name in _SEARCHED_SIGNALS if name in signals]
    loops = [loop for signal in searched for loop in signal_loops(signal, perturbed, grid.edges, cycles)]
    kept: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: -loop.time * loop.confidence):
        if all(loop.end[-1] <= other.begin[0] or other.end[-1] <= loop.begin[0] for other in kept):
            kept.append(loop)
    return kept
