"""One window of one file's slices, as the store's states, events and links.

A window writes all of each slice that begins in it. A thread's Running states lie between its calls, so they may cross
the window's edges: those are returned in pieces, to be joined.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.formats import numbering as n
from traceprism.formats.slices import kernels
from traceprism.formats.slices.meanings import NO_STATE, Lane, Meaning
from traceprism.formats.slices.table import ABSENT, Category, look_up
from traceprism.model.links import LinkKind
from traceprism.model.vocabulary import RUNNING
from traceprism.model.window import Window
from traceprism.store.store import EVENTS, LINKS, PAIRS, STATES, RecordWriter
from traceprism.store.tables import Part, Table, TableWriter
from traceprism.support.arrays import Columns, concat, factorize, length, offsets, take, thread_order
from traceprism.support.stretches import covered, intersection, stretch, without

_REPAIR_PASSES = 8  # a slice that still crosses another after these is cut short
_READ = ("track", "kind", "begin_ns", "end_ns", "correlation", "size")


class Thread(NamedTuple):
    """A track of a file, as the store numbers it."""

    number: int
    rank: int
    lifetime: tuple[int, int] | None  # of a rank's main thread, on the file's clock


@dataclass(frozen=True)
class Job:
    number: int
    window: Window  # on the file's clock
    shift_ns: int  # from there to the store's
    slices: Table
    launches: Table
    threads: dict[int, Thread]  # by track


class Written(NamedTuple):
    parts: dict[str, list[Part]]
    pieces: Columns  # of states
    event_types: Counter[int]
    states: set[int]
    faults: Counter[str]


def write_window(job: Job, meanings: dict[int, Meaning], *, root: Path) -> Written:
    """Write the records of the slices that begin in the job's window."""
    slices = _nesting(_read(job, meanings))
    is_call = (slices["state"] != RUNNING) | (slices["lane"] != Lane.HOST)
    steps, slices["around"] = kernels.nest(slices["key"], slices["begin_ns"], slices["end_ns"], is_call)
    begins_here = job.window.holds(slices["begin_ns"])
    recorded = take(slices, begins_here & is_call & (slices["around"] == 0) & (slices["state"] != NO_STATE))
    between = concat([STATES.empty(), *_between_calls(slices, job)])
    at_edge = (between["begin_ns"] == job.window.begin) | (between["end_ns"] == job.window.end)
    states = concat([_states(recorded["thread"], _spans(recorded), recorded["state"]), take(between, ~at_edge)])
    states = _shifted(take(states, np.argsort(states["begin_ns"], kind="stable")), job.shift_ns)

    writer, link_writer = RecordWriter(root, stem := f"{job.number:06}"), TableWriter(root, LINKS, stem)
    steps = steps[begins_here[np.maximum(steps, ~steps)]]
    event_types = _write_events(writer, states, slices, steps, job)
    work = take(slices, begins_here & (slices["lane"] != Lane.HOST))
    links = _links(work, job)
    link_writer.write(_shifted(links, job.shift_ns))
    faults = Counter(
        device_work_without_launch=length(work) - length(links),
        overlapping_device_work=int(np.count_nonzero(work["around"] | (work["begin_ns"] != work["recorded_ns"]))),
    )
    parts = writer.close() | {LINKS.name: link_writer.close()}
    used = {*np.unique(states["state"]).tolist(), *np.unique(between["state"]).tolist()}
    return Written(parts, _shifted(take(between, at_edge), job.shift_ns), event_types, used, faults)


def _read(job: Job, meanings: dict[int, Meaning]) -> Columns:
    """The slices that touch the window, with their thread, rank and meaning."""
    slices = job.slices.read(_READ, job.window)
    absent = Thread(ABSENT, ABSENT, None)
    numbers = look_up(slices.pop("track"), lambda track: job.threads.get(track, absent)[:2]).reshape(-1, 2)
    slices |= {"thread": numbers[:, 0], "rank": numbers[:, 1]}
    codes, first = factorize(kinds := slices.pop("kind"))
    rows = np.array([meanings[kind] for kind in kinds[first].tolist()], np.int64).reshape(-1, len(Meaning._fields))
    slices |= {name: column.take(codes) for name, column in zip(Meaning._fields, rows.T, strict=True)}
    slices |= {"key": slices["thread"] * len(Lane) + slices["lane"], "recorded_ns": slices["begin_ns"].copy()}
    return slices if (slices["thread"] != ABSENT).all() else take(slices, slices["thread"] != ABSENT)


def _nesting(slices: Columns) -> Columns:
    """Sorted by lane, outer slices first, and shortened where they cross."""
    moving = {name: slices[name] for name in ("key", "begin_ns", "end_ns", "category", "value")}
    moving["row"] = np.arange(length(slices))
    for remaining in reversed(range(_REPAIR_PASSES)):
        moving = take(moving, _outer_first(moving))
        on_device = moving["category"] >= Category.KERNEL
        if not kernels.repair(moving["key"], moving["begin_ns"], moving["end_ns"], on_device, remaining > 0):
            break
    return take({name: column for name, column in slices.items() if name not in moving}, moving.pop("row")) | moving


def _outer_first(slices: Columns) -> np.ndarray:
    key, begin = slices["key"], slices["begin_ns"]
    order = thread_order(key, begin)
    same = (np.diff(key[order]) == 0) & (np.diff(begin[order]) == 0)
    places = np.flatnonzero(np.r_[same, False] | np.r_[False, same]) if same.any() else np.empty(0, np.int64)
    tied = order[places]
    order[places] = tied[np.lexsort((slices["category"][tied], -slices["end_ns"][tied], begin[tied], key[tied]))]
    return order


def _spans(slices: Columns, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    return np.column_stack([slices["begin_ns"][rows], slices["end_ns"][rows]])


def _states(thread: np.ndarray | int, spans: np.ndarray, state: np.ndarray | int) -> Columns:
    thread, state = (np.broadcast_to(values, len(spans)).astype(np.int32) for values in (thread, state))
    return {"thread": thread, "cpu": 0 * thread, "begin_ns": spans[:, 0], "end_ns": spans[:, 1], "state": state}


def _shifted(rows: Columns, shift_ns: int) -> Columns:
    return {name: column + shift_ns if name.endswith("_ns") else column for name, column in rows.items()}


def _between_calls(slices: Columns, job: Job) -> list[Columns]:
    """The states of the host's threads outside their calls, clipped to the window.

    A main thread runs throughout, and any other only within its slices. The profiler does not record a thread's wait
    for a Gloo collective: a main thread is taken to wait while one is under way and no operator of its rank is.
    """
    found, window = [], stretch(job.window.begin, job.window.end)
    for number, rank, lifetime in job.threads.values():
        rows = slice(*np.searchsorted(slices["key"], [number * len(Lane), number * len(Lane) + 1]))
        spans, state = _spans(slices, rows), slices["state"][rows]
        if lifetime:
            alive = stretch(*lifetime)
        else:
            running = spans[(state == RUNNING) & (slices["around"][rows] == 0)]
            alive = covered(running[running[:, 1] > np.r_[ABSENT, np.maximum.accumulate(running[:, 1])[:-1]]])
        if not len(alive := intersection(alive, window)):
            continue
        outside = without(alive, covered(spans[state != RUNNING]))
        if lifetime and (pending := (slices["type"] == n.HOST_COLLECTIVE) & (slices["rank"] == rank)).any():
            operators = (slices["category"] == Category.OPERATOR) & (slices["rank"] == rank)
            waiting = without(covered(_spans(slices, pending)), covered(_spans(slices, operators)))
            found.append(_states(number, intersection(outside, waiting), n.IN_COLLECTIVE))
            outside = without(outside, waiting)
        found.append(_states(number, outside, RUNNING))
    return found


def _write_events(writer: RecordWriter, states: Columns, slices: Columns, steps: np.ndarray, job: Job) -> Counter[int]:
    """Returns the number of events of each type."""
    row = np.maximum(steps, ~steps)
    time = np.where(steps < 0, slices["end_ns"][row], slices["begin_ns"][row])
    order = np.argsort(time, kind="stable")
    row, time, enters = row[order], time[order], steps[order] >= 0
    types = slices["type"][row]
    described = np.flatnonzero(enters & ((types == n.NCCL_KERNEL) | (types == n.HOST_COLLECTIVE)))
    counts = np.ones(len(row), np.int32)
    counts[described] = 3
    starts = offsets(counts)
    pairs = {"type": np.repeat(types, counts), "value": np.repeat(slices["value"][row] * enters, counts)}
    at, collective = starts[described], take(slices, row[described])
    pairs["type"][at + 1], pairs["value"][at + 1] = n.COMMUNICATOR, collective["communicator"]
    size = np.where(collective["size"] < 0, ABSENT, collective["size"] * collective["element_bytes"])
    pairs["type"][at + 2], pairs["value"][at + 2] = n.SENT, size
    zeros = np.zeros(len(row), np.int32)
    events = {"thread": slices["thread"][row], "cpu": zeros, "time_ns": time + job.shift_ns, "pairs": counts}
    events["signs"] = zeros
    late = int(np.searchsorted(time, job.window.end))  # exits after the window get a row group of their own
    writer.write(
        {STATES.name: states, EVENTS.name: take(events, slice(late)), PAIRS.name: take(pairs, slice(starts[late]))}
    )
    rest = {EVENTS.name: take(events, slice(late, None)), PAIRS.name: take(pairs, slice(starts[late], None))}
    writer.write({STATES.name: STATES.empty()} | rest)
    codes, first = factorize(pairs["type"])
    return Counter(dict(zip(pairs["type"][first].tolist(), np.bincount(codes).tolist(), strict=True)))


def _links(work: Columns, job: Job) -> Columns:
    """From the host's call with the same correlation id in the same process, to each piece of a device's work."""
    work = take({name: work[name] for name in ("thread", "rank", "begin_ns", "correlation")}, work["correlation"] > 0)
    if not length(work):
        return LINKS.empty()
    wanted, absent = np.unique(work["correlation"]), Thread(ABSENT, ABSENT, None)
    groups = job.launches.scan(None, Window(int(wanted[0]), int(wanted[-1]) + 1))
    kept = (take(group, np.isin(group["correlation"], wanted)) for group in groups)
    calls = concat([job.launches.layout.empty(), *kept])
    thread, rank = look_up(calls["track"], lambda track: job.threads.get(track, absent)[:2]).reshape(-1, 2).T
    keys = rank << 32 | wanted.searchsorted(calls["correlation"])
    order = np.lexsort((calls["begin_ns"], keys))
    sought = work["rank"] << 32 | wanted.searchsorted(work["correlation"])
    place = keys[order].searchsorted(sought)
    found = np.flatnonzero(np.r_[keys[order], np.iinfo(np.int64).min][place] == sought)
    found = found[np.argsort(work["begin_ns"][found], kind="stable")]
    source = order[place[found]]
    links = {"kind": np.full(len(found), LinkKind.LAUNCH), "source": thread[source]}
    links |= {"source_ns": calls["begin_ns"][source], "target": work["thread"][found]}
    return links | {"target_ns": work["begin_ns"][found]}


def join_pieces(pieces: Columns) -> Columns:
    """States that the edges of windows have cut, whole again."""
    pieces = take(pieces, thread_order(pieces["thread"], pieces["begin_ns"]))
    continues = np.zeros(length(pieces) + 1, bool)
    continues[1:-1] = (np.diff(pieces["thread"]) == 0) & (np.diff(pieces["state"]) == 0)
    continues[1:-1] &= pieces["begin_ns"][1:] == pieces["end_ns"][:-1]
    return take(pieces, ~continues[:-1]) | {"end_ns": pieces["end_ns"][~continues[1:]]}
