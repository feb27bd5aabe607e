"""The Running states that a trace implies, where its own states do not say when threads compute.

- With calls but no states, a thread computes whenever it is not in a call.
- Under a task runtime that keeps its workers Running, they compute only in tasks.
- In burst mode, the gaps between recorded bursts hold the short bursts too. `idle.py` then takes out the time in MPI.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from traceprism.model.vocabulary import RUNNING
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, reduce_tree, task
from traceprism.store.store import STATES
from traceprism.store.tables import Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat, length, take

_INTERVAL = ("thread", "begin_ns", "end_ns")


@dataclass(frozen=True)
class Rule:
    """Threads compute during `lives` and in the calls from the `working` sites, but not in any `pausing` call."""

    lives: Columns  # intervals, at most one a thread
    working: Collection[int]
    pausing: Collection[int]
    calls: Table
    recorded: Table | None = None  # bursts that stay as they are; the states are then the gaps between them
    interrupting: Collection[int] = ()  # these pause the working calls around them, but not those within them


def write_implied_states(rule: Rule, folder: Path, run: Window, window_rows: int) -> Table:
    parts = rule.calls.parts + (rule.recorded.parts if rule.recorded else ())
    windows = tile(parts, run, window_rows)
    pieces = map_tasks(_imply, enumerate(windows), rule=rule, folder=folder)
    written, at_edges = compute("states", task(_write_rest, reduce_tree(_join, pieces), folder=folder))
    return Table(folder, STATES, (*written, *at_edges))


def _imply(job: tuple[int, Window], *, rule: Rule, folder: Path) -> tuple[list[Part], Columns]:
    """The files of the states within the window, and those that reach its edges and may go on."""
    number, window = job
    calls = rule.calls.read([*_INTERVAL, "site"], window)
    working, pausing = _from_sites(calls, rule.working), _from_sites(calls, rule.pausing)
    if rule.interrupting:
        working = _from_sites(_innermost(concat([_from_sites(calls, rule.interrupting), working])), rule.working)
    lives = take(rule.lives, (rule.lives["thread"] >= window.first_thread) & (rule.lives["thread"] < window.end_thread))
    recorded = rule.recorded.read(_INTERVAL, window) if rule.recorded else STATES.empty(_INTERVAL)
    states = _uncovered(concat([lives, working]), concat([recorded, pausing]))
    states |= {"begin_ns": states["begin_ns"].clip(min=window.begin), "end_ns": states["end_ns"].clip(max=window.end)}
    states = take(states, states["begin_ns"] < states["end_ns"])
    at_edge = (states["begin_ns"] == window.begin) | (states["end_ns"] == window.end)
    inside = concat([take(states, ~at_edge), take(recorded, window.holds(recorded["begin_ns"]))])
    return _write(inside, folder, f"{number:06}"), take(states, at_edge)


def _from_sites(calls: Columns, sites: Collection[int]) -> Columns:
    return take(calls, np.isin(calls["site"], list(sites)))


def _innermost(calls: Columns) -> Columns:
    """Nested calls as consecutive pieces, each with the site of the innermost call at that time."""
    calls = take(calls, calls["begin_ns"] < calls["end_ns"])
    calls, count = take(calls, np.lexsort((-calls["end_ns"], calls["begin_ns"]))), length(calls)
    thread, time = np.tile(calls["thread"], 2), np.r_[calls["end_ns"], calls["begin_ns"]]
    edges = np.lexsort((time, thread))  # at one time, exits and then entries, the outer first
    enters = edges >= count
    depth = np.where(enters, 1, -1).cumsum()
    # After any edge, the innermost call is the last one that was entered at that depth.
    by_depth, entry = np.argsort(depth, kind="stable"), np.empty_like(edges)
    entry[by_depth] = by_depth[np.maximum.accumulate(np.arange(2 * count) * enters[by_depth])]
    pieces = np.flatnonzero(depth)
    return take(calls, edges[entry[pieces]] - count) | {
        "begin_ns": time[edges[pieces]],
        "end_ns": time[edges[pieces + 1]],
    }


def _join(parts: Sequence[tuple[list[Part], Columns]]) -> tuple[list[Part], Columns]:
    at_edges = concat([states for _, states in parts])
    return [file for files, _ in parts for file in files], _uncovered(at_edges, STATES.empty(_INTERVAL))


def _write_rest(whole: tuple[list[Part], Columns], *, folder: Path) -> tuple[list[Part], list[Part]]:
    return whole[0], _write(whole[1], folder, "edges")


def _write(states: Columns, folder: Path, stem: str) -> list[Part]:
    writer, rows = TableWriter(folder, STATES, stem), length(states)
    writer.write(states | {"cpu": np.zeros(rows, np.int32), "state": np.full(rows, RUNNING)})
    return writer.close()


def _uncovered(base: Columns, cover: Columns) -> Columns:
    """Each thread's longest intervals that lie in some interval of `base` and in none of `cover`."""
    thread = np.concatenate([base["thread"], base["thread"], cover["thread"], cover["thread"]])
    time = np.concatenate([base["begin_ns"], base["end_ns"], cover["begin_ns"], cover["end_ns"]])
    outweighing = length(base) + 1  # one covering interval outweighs all of `base`
    steps = np.repeat([1, -1, -outweighing, outweighing], [length(base)] * 2 + [length(cover)] * 2)
    order = np.lexsort((time, thread))
    thread, time, inside = thread[order], time[order], steps[order].cumsum() > 0
    last = np.flatnonzero((np.diff(thread, append=-1) != 0) | (np.diff(time, append=-1) != 0))  # of each instant
    begins, ends = last[np.diff(inside[last], prepend=False)].reshape(-1, 2).T
    return {"thread": thread[begins], "begin_ns": time[begins], "end_ns": time[ends]}
