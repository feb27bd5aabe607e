"""An archive's global definitions, as the tables that the kernels look things up in.

Definitions may come in any order and more than once, and ids may be sparse.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.formats.numbering import FORK_JOIN
from traceprism.formats.otf2 import records
from traceprism.formats.otf2.decoder import numbers, read_definitions_file
from traceprism.formats.otf2.members import Member, member_types
from traceprism.formats.otf2.records import CPU_THREAD, GPU_STREAM, METRIC_ONLY, Paradigm, RegionRole
from traceprism.formats.otf2.regions import Callee, Region, find_callees
from traceprism.model.contexts import Frame
from traceprism.model.tracks import MAX_TRACKS, NO_DEVICE
from traceprism.model.vocabulary import RUNNING, EventType
from traceprism.support.arrays import Columns, offsets, take
from traceprism.support.errors import InputError

MAX_DEFINITION_BYTES = 1 << 31
MAX_METRICS = 1 << 15
_STREAM_NAME = re.compile(r"\[(\d{1,6}):\d+\]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

ALONE = -1  # the start of MPI_COMM_SELF's members
# Columns of `Lookup.comms`: where its members start and how many they are, then the same for an intercommunicator's
# second group.
START, SIZE, OTHER_START, OTHER_SIZE = range(4)
FORKED, IN_TEAM, IN_THREAD = range(3)  # the first callees, which no region names


class Lookup(NamedTuple):
    """Ids are sorted, and the arrays after them are in their order."""

    region_ids: np.ndarray
    region_callees: np.ndarray
    context_ids: np.ndarray
    context_callees: np.ndarray
    context_lines: np.ndarray  # where its region is called from, among the lines; or -1
    context_parents: np.ndarray  # their places, or -1
    context_is_thread: np.ndarray  # whether it stands for a thread's or a process's time on a CPU
    line_ids: np.ndarray
    callees: np.ndarray  # event type, value, state
    metric_ids: np.ndarray
    metric_spans: np.ndarray  # start and size in `members`
    members: np.ndarray  # event type, and for a running total its place among a location's totals, or else -1
    comm_ids: np.ndarray
    comms: np.ndarray
    comm_ranks: np.ndarray
    first_groups: np.ndarray  # sorted: intercommunicator << 32 | each rank of its first group
    window_ids: np.ndarray
    window_comms: np.ndarray  # their places, or -1 for a window that is not MPI's
    ranks: int
    totals: int


@dataclass(frozen=True)
class Definitions:
    ticks_per_second: int
    global_offset: int
    threads: Columns  # a row per location, by rank: location, type, rank, node, declared (events), name, device
    node_names: list[str]
    callees: list[Callee]
    lines: list[Frame]  # with no function
    contexts: Columns  # beside `lookup.context_ids`: the places of their `region`, `line` and `parent`, or -1
    regions: list[Region]  # beside `lookup.region_ids`
    metric_types: list[EventType]
    comm_names: list[str]
    lookup: Lookup
    idle_processes: int  # that have no location
    synchronous_modes: dict[int, list[int]]  # by the id of a metric that is read at entries and exits: its members'


class _Tables:
    def __init__(self, path: Path, chunk: int) -> None:
        if path.stat().st_size > MAX_DEFINITION_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_DEFINITION_BYTES >> 30} GiB")
        self.data, self._rows = read_definitions_file(path, records.DEFINITION_LAYOUTS, chunk)
        strings, self._bytes = self.by_id(records.STRING), self.data.tobytes()
        self._string_ids, self._string_places = strings[:, 0].copy(), strings[:, 1].copy()

    def all(self, *kinds: int) -> np.ndarray:
        return self._rows[np.isin(self._rows[:, -1], kinds)]

    def by_id(self, *kinds: int) -> np.ndarray:
        rows = self.all(*kinds)
        return rows[np.unique(rows[:, 0], return_index=True)[1]]

    def texts(self, ids: np.ndarray) -> list[str]:
        distinct, which = np.unique(_pick(self._string_places, self._string_ids, ids), return_inverse=True)
        found = [self._bytes[at : self._bytes.index(0, at)] if at >= 0 else b"" for at in distinct.tolist()]
        texts = [_CONTROL.sub(" ", text.decode(errors="replace")) for text in found]
        return [texts[at] for at in which.tolist()]


def _pick(values: np.ndarray, ids: np.ndarray, wanted: np.ndarray, missing: int = -1) -> np.ndarray:
    """The value for each wanted id, given sorted `ids`."""
    if not len(ids):
        return np.full(len(wanted), missing)
    at = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
    return np.where(ids[at] == wanted, values[at], missing)


def _places(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return _pick(np.arange(len(ids)), ids, wanted)


def read_definitions(path: Path, chunk: int) -> Definitions:
    tables = _Tables(path, chunk)
    clocks = tables.all(records.CLOCK)
    if not len(clocks) or clocks[0, 0] <= 0 or clocks[0, 1] < 0:
        raise InputError(f"{path}: the clock's properties are missing or out of range")
    rate, offset = clocks[0, :2].tolist()
    threads, node_names, ranks, idle = _threads(tables, path)
    regions, lines, contexts = _regions(tables), _lines(tables), _contexts(tables)
    callees, region_lookup = _callees(tables, regions, contexts)
    metric_types, metric_lookup, totals = _metrics(tables, path)
    comm_names, comm_lookup = _communicators(tables, ranks)
    windows = tables.by_id(records.WINDOW)
    window_lookup = windows[:, 0], _places(comm_lookup[0], windows[:, 2])
    arrays = (np.ascontiguousarray(a, np.int64) for a in (*region_lookup, *metric_lookup, *comm_lookup, *window_lookup))
    lookup = Lookup(*arrays, ranks, totals)  # type: ignore[call-arg, arg-type]
    names = threads, node_names, callees, lines, contexts, regions, metric_types, comm_names
    return Definitions(rate, offset, *names, lookup, idle, _synchronous_modes(tables))


def _threads(tables: _Tables, path: Path) -> tuple[Columns, list[str], int, int]:
    """MPI's ranks come first, then the other processes. Streams and metric locations are a rank's last threads."""
    locations, processes = tables.by_id(records.LOCATION), tables.by_id(records.PROCESS)
    groups = tables.all(records.GROUP)
    worlds = groups[(groups[:, 5] == records.COMM_LOCATIONS) & (groups[:, 6] == Paradigm.MPI)]
    world = numbers(tables.data, *worlds[worlds[:, 3].argmax(), [4, 3]]) if len(worlds) else np.empty(0, np.int64)
    if not len(locations) or max(len(locations), len(world)) > MAX_TRACKS:
        raise InputError(f"{path}: defines {len(locations):,} locations; the limits are 1 and {MAX_TRACKS:,}")
    ids, process = locations[:, 0], locations[:, 4]
    kind = np.where(np.isin(locations[:, 2], (GPU_STREAM, METRIC_ONLY)), locations[:, 2], CPU_THREAD)
    node = _pick(processes[:, 3], processes[:, 0], process)

    def inherit(rank: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Those without a rank take that of the first location that has one and whose key is their `wanted`."""
        distinct, first = np.unique(keys[rank >= 0], return_index=True)
        return np.where(rank >= 0, rank, _pick(rank[rank >= 0][first], distinct, wanted))

    members, places = np.unique(world, return_index=True)
    listed = _pick(places, members, ids)
    rank = inherit(listed, process, process)
    others = np.unique(process[(rank < 0) & (kind == CPU_THREAD)])
    rank = np.where(rank >= 0, rank, _pick(len(world) + np.arange(len(others)), others, process))
    rank = inherit(inherit(rank, process, _pick(processes[:, 4], processes[:, 0], process)), node, node).clip(min=0)

    order = np.lexsort((ids, listed < 0, kind, rank))
    threads = take({"location": ids, "type": kind, "rank": rank, "node": node, "declared": locations[:, 3]}, order)
    of_rank = threads["node"][np.searchsorted(threads["rank"], threads["rank"])]
    node_ids, threads["node"] = np.unique(of_rank, return_inverse=True)
    threads["name"] = np.array(tables.texts(locations[order, 1]), object)
    threads["device"] = _devices(threads, process[order])
    nodes, ranks = tables.by_id(records.NODE), max(len(world) + len(others), 1)
    unused = np.count_nonzero((processes[:, 2] == 1) & ~np.isin(processes[:, 0], process))
    idle = max(int(unused), ranks - len(np.unique(rank)))
    return threads, tables.texts(_pick(nodes[:, 1], nodes[:, 0], node_ids)), ranks, idle


def _devices(threads: Columns, group: np.ndarray) -> np.ndarray:
    """Score-P names a stream `CUDA[device:stream]`. Failing that, each of a rank's location groups is one device."""
    device, seen = np.full(len(group), NO_DEVICE), defaultdict[int, dict[int, int]](dict)
    for thread in np.flatnonzero(threads["type"] == GPU_STREAM).tolist():
        named, groups = _STREAM_NAME.search(threads["name"][thread]), seen[threads["rank"][thread]]
        device[thread] = int(named[1]) if named else groups.setdefault(group[thread], len(groups))
    return device


def _regions(tables: _Tables) -> list[Region]:
    rows = tables.by_id(records.REGION)
    names, files, lines = tables.texts(rows[:, 1]), tables.texts(rows[:, 4]), rows[:, 5].clip(0).tolist()
    return list(map(Region, names, rows[:, 9].tolist(), rows[:, 8].tolist(), files, lines, strict=True))


def _lines(tables: _Tables) -> list[Frame]:
    rows = tables.by_id(records.SOURCE_LINE)
    places = zip(tables.texts(rows[:, 1]), rows[:, 2].clip(0).tolist(), strict=True)
    return [Frame(None, file or None, line or None) for file, line in places]


def _contexts(tables: _Tables) -> Columns:
    rows, regions, lines = (tables.by_id(kind) for kind in (records.CONTEXT, records.REGION, records.SOURCE_LINE))
    places = {"region": _places(regions[:, 0], rows[:, 1]), "line": _places(lines[:, 0], rows[:, 2])}
    return places | {"id": rows[:, 0], "parent": _places(rows[:, 0], rows[:, 3])}


def _callees(tables: _Tables, regions: list[Region], contexts: Columns) -> tuple[list[Callee], tuple[np.ndarray, ...]]:
    callees, which = find_callees(regions)
    # Where parallel regions are recorded, a team's time outside them is overhead.
    team = FORK_JOIN if any(region.role == RegionRole.PARALLEL for region in regions) else RUNNING
    table = [(0, 0, FORK_JOIN), (0, 0, team), (0, 0, RUNNING), *((c.type, c.value, c.state) for c in callees)]
    of_region = np.array(which, np.int64) + IN_THREAD + 1
    # An entered context has the frames that were unwound above it, unless it stands for the whole thread.
    is_plain = [region.paradigm == Paradigm.USER and region.role == RegionRole.FUNCTION for region in regions]
    is_thread = np.r_[is_plain, 0][contexts["region"]] * (contexts["parent"] < 0)
    called_from = np.r_[contexts["line"], -1][contexts["parent"]]
    of_context = contexts["id"], np.r_[of_region, -1][contexts["region"]], called_from, contexts["parent"], is_thread
    region_ids, line_ids = (tables.by_id(kind)[:, 0] for kind in (records.REGION, records.SOURCE_LINE))
    return callees, (region_ids, of_region, *of_context, line_ids, np.array(table))


def _metrics(tables: _Tables, path: Path) -> tuple[list[EventType], tuple[np.ndarray, ...], int]:
    rows, classes, metrics = (
        tables.by_id(*kinds) for kinds in ([records.MEMBER], [records.CLASS], [records.CLASS, records.INSTANCE])
    )
    listed = np.concatenate(
        [np.empty(0, np.int64), *(numbers(tables.data, at, n) for n, at in classes[:, 1:3].tolist())]
    )
    synchronous = np.isin(rows[:, 0], listed[np.repeat(classes[:, 3] != records.ASYNCHRONOUS, classes[:, 1])])
    synchronous &= ~np.isin(rows[:, 0], listed[np.repeat(np.isin(classes[:, 0], _instanced(metrics)), classes[:, 1])])
    fields = (rows[:, column].tolist() for column in (4, 5, 6, 7))
    members = list(
        map(Member, tables.texts(rows[:, 1]), *fields, tables.texts(rows[:, 8]), synchronous.tolist(), strict=True)
    )
    types = member_types(members)
    if len(distinct := list(dict.fromkeys(types))) > MAX_METRICS:
        raise InputError(f"{path}: defines more metrics than the limit of {MAX_METRICS:,}")
    total_of = {event: at for at, event in enumerate(event for event in distinct if event.column)}
    totals = [total_of.get(t, -1) if m.mode == records.SINCE_START else -1 for m, t in zip(members, types, strict=True)]
    of_member = [np.array([event.type for event in types], np.int64), np.array(totals, np.int64)]
    of_class = np.where(metrics[:, -1] == records.INSTANCE, metrics[:, 1], metrics[:, 0])
    spans = [_pick(column, classes[:, 0], of_class, 0) for column in (offsets(classes[:, 1].copy()), classes[:, 1])]
    member_rows = np.column_stack([_pick(column, rows[:, 0], listed) for column in of_member])
    return distinct, (metrics[:, 0], np.column_stack(spans), member_rows), len(total_of)


def _synchronous_modes(tables: _Tables) -> dict[int, list[int]]:
    members, classes = tables.by_id(records.MEMBER), tables.by_id(records.CLASS)
    return {
        metric: _pick(members[:, 4], members[:, 0], numbers(tables.data, at, size)).tolist()
        for metric, size, at in classes[classes[:, 3] != records.ASYNCHRONOUS, :3].tolist()
    }


def _instanced(metrics: np.ndarray) -> np.ndarray:
    """The classes that measure something other than the location that records them."""
    return metrics[metrics[:, -1] == records.INSTANCE, 1]


def _communicators(tables: _Tables, ranks: int) -> tuple[list[str], tuple[np.ndarray, ...]]:
    """Those of MPI. A member that is no rank is -1."""
    rows, members, spans, start = tables.all(records.GROUP), [np.arange(ranks)], {}, ranks
    rows = rows[rows[:, 6] == Paradigm.MPI]
    for group, size, at, kind, flags in rows[np.argsort(rows[:, 5], kind="stable")][:, [0, 3, 4, 5, 7]].tolist():
        if kind == records.COMM_SELF:
            spans[group] = ALONE, 1
        elif kind == records.COMM_LOCATIONS or (kind == records.COMM_GROUP and flags > 0 and flags & 1):
            spans[group] = 0, size  # its events name the world's ranks
        elif kind == records.COMM_GROUP:
            members.append(numbers(tables.data, at, size))
            spans[group], start = (start, size), start + size
    comm_ranks = np.concatenate(members)
    comm_ranks[(comm_ranks < 0) | (comm_ranks >= ranks)] = -1
    comms = tables.by_id(records.COMM, records.INTER_COMM)
    comms = comms[np.isin(comms[:, 2], list(spans))]
    table, first_groups = np.zeros((len(comms), 4), np.int64), [np.empty(0, np.int64)]
    for row, (group, other, kind) in enumerate(comms[:, [2, 3, -1]].tolist()):
        table[row, :2] = start, size = spans[group]
        if kind == records.INTER_COMM:
            table[row, 2:] = spans.get(other, (0, 0))
            first_groups.append(row << 32 | comm_ranks[max(start, 0) : start + size].clip(min=0))
    return tables.texts(comms[:, 1]), (comms[:, 0], table, comm_ranks, np.sort(np.concatenate(first_groups)))
