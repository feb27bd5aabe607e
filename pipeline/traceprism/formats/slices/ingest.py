"""From the scans of a run's files to a store: number the ranks and threads, then write the records in windows."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median_low

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.slices.meanings import CATALOGUE, EVENT_TYPES, assign_meanings
from traceprism.formats.slices.records import Job, Thread, Written, join_pieces, write_window
from traceprism.formats.slices.table import ABSENT, LAUNCHES, MAX_RANKS, SCRATCH, SLICES, Kind, Scan, Track
from traceprism.model.vocabulary import Event, StateType
from traceprism.model.window import Window
from traceprism.runtime.graph import compute, map_tasks, task
from traceprism.store import manifest
from traceprism.store.store import LABELS, PAIRS, STATES, THREADS
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import Columns, concat
from traceprism.support.atomic import write_json
from traceprism.support.errors import SALVAGE_HINT, InputError

WINDOW_ROWS = 150_000
_LONGEST_NS = 1 << 55  # over a year; a longer run has a broken time in it

type _Process = tuple[int, str]  # a file's number, and the process in it


@dataclass(frozen=True)
class Source:
    """A scanned file."""

    path: Path
    scan: Scan

    @property
    def extent(self) -> tuple[int, int]:
        begins, ends = zip(*self.scan.extents.values(), strict=True)
        return min(begins), max(ends)


def write_records(root: Path, format_name: str, trace: Path, sources: Sequence[Source], *, salvage: bool) -> None:
    """Complete the store in `root`, which holds the slices of `sources`."""
    damage = [f"{source.path}: {cause}" for source in sources if (cause := source.scan.facts.get("damage"))]
    if damage and not salvage:
        raise InputError(damage[0] + SALVAGE_HINT)
    faults = sum((source.scan.counts for source in sources), Counter[str]())
    if not (sources := [source for source in sources if source.scan.extents]):
        raise InputError(f"{trace}: holds no kernel, call or range with a begin and an end")
    ranks, faults["other_processes"] = _number_ranks(sources)
    shifts, faults["files_with_shifted_clocks"] = _shifts(sources)
    threads, tracks = _number_threads(sources, ranks)
    kinds = {key: kind for source in sources for key, kind in source.scan.kinds.items()}
    meanings, labels = assign_meanings(kinds)
    jobs = _jobs(root, sources, shifts, threads)
    written = compute("records", map_tasks(write_window, jobs, task(partial(dict, meanings)), root=root))

    world = max(max(ranks.values()) + 1, *(source.scan.facts.get("ranks", 0) for source in sources))
    faults["missing_ranks"] = world - len(ranks)
    size, other = faults.pop("bytes", 0), faults.pop("other", 0)
    parts = _write_tables(root, written, _thread_table(sources, threads), labels)
    counts = sum((window.event_types for window in written), Counter[int]())
    states = sorted({state for window in written for state in window.states})
    contents = manifest.Manifest(
        format=format_name,
        name=trace.name,
        text_bytes=size,
        ranks=world,
        threads=len(tracks),
        begin_ns=0,
        end_ns=max(source.extent[1] + shift for source, shift in zip(sources, shifts, strict=True)),
        records={
            "states": _rows(parts[STATES.name]),
            "events": _rows(parts[PAIRS.name]),
            "messages": 0,
            "other": other,
        },
        message_bytes=0,
        faults=dict(sum((window.faults for window in written), faults)),
        event_types=[replace(EVENT_TYPES[number], count=counts[number]) for number in sorted(counts)],
        state_types=[StateType(state, numbering.STATE_NAMES[state]) for state in states],
        parts=parts,
        salvaged=damage[0] if damage else None,
    )
    _write_catalogue(root, sources, shifts, threads, tracks, kinds)
    write_json(root / manifest.FILE, contents.to_json(), readable=True)
    for scratch in (SCRATCH, LAUNCHES.name):
        shutil.rmtree(root / scratch, ignore_errors=True)


def _number_ranks(sources: Sequence[Source]) -> tuple[dict[_Process, int], int]:
    """The rank of each process, and the number of processes left out.

    Those without a declared rank are numbered in the order of their files. A launcher or a data loader's worker has
    neither a rank nor a device, and is left out if another process has.
    """
    declared: dict[_Process, int] = {}
    with_device = set()
    for number, source in enumerate(sources):
        for track in sorted(map(source.scan.tracks.__getitem__, source.scan.extents), key=_track_order):
            declared[number, track.process] = max(track.rank, declared.get((number, track.process), ABSENT))
            with_device |= {(number, track.process)} if track.device != ABSENT else set()
    kept = {process: rank for process, rank in declared.items() if rank != ABSENT or process in with_device} or declared
    owners: dict[int, Path] = {}
    for (number, _), rank in kept.items():
        path = sources[number].path
        if max(rank + 1, sources[number].scan.facts.get("ranks", 0)) > MAX_RANKS:
            raise InputError(f"{path}: belongs to a run of more than {MAX_RANKS:,} ranks, which is the limit")
        if rank != ABSENT and rank in owners:
            raise InputError(
                f"{path}: is of rank {rank}, and so is {owners[rank].name}; "
                "give one file, or a folder with one recording of each rank"
            )
        owners[rank] = path
    free = count(max(owners) + 1)
    in_order = sorted(kept, key=lambda process: (process[0], len(process[1]), process[1]))
    ranks = {process: next(free) if kept[process] == ABSENT else kept[process] for process in in_order}
    return ranks, len(declared) - len(kept)


def _shifts(sources: Sequence[Source]) -> tuple[list[int], int]:
    """What takes each file's times to a common clock that starts at 0, and how many files had to be moved.

    Ranks of one run whose times do not even overlap have unrelated clocks, and are made to begin together.
    """
    bases = [source.scan.facts.get("base_ns", 0) for source in sources]
    extents = [(source.extent[0] + base, source.extent[1] + base) for source, base in zip(sources, bases, strict=True)]
    usual_begin, usual_end = usual = median_low(extents)
    moved = 0
    for number, (source, (begin, end)) in enumerate(zip(sources, extents, strict=True)):
        if end - begin > _LONGEST_NS:
            raise InputError(f"{source.path}: its times span more than a year, so one of them is broken")
        if begin > usual_end or end < usual_begin:
            if all(track.rank == ABSENT for track in source.scan.tracks.values()):
                raise InputError(
                    f"{source.path}: was not recorded at the same time as {sources[extents.index(usual)].path.name}; "
                    "give one file, or a folder with the files of one run"
                )
            bases[number] += usual_begin - begin
            moved += 1
    origin = min(source.extent[0] + base for source, base in zip(sources, bases, strict=True))
    return [base - origin for base in bases], moved


def _track_order(track: Track) -> tuple:
    return track.device, not track.is_main, len(track.name), track.name


def _number_threads(
    sources: Sequence[Source], ranks: dict[_Process, int]
) -> tuple[list[dict[int, Thread]], list[Track]]:
    """Per file its threads by track, and all tracks in the store's order: in each rank the main thread comes first.

    Where no thread is known to be the main one, it is the one that spans most time.
    """
    rows = []
    for number, source in enumerate(sources):
        for key, (begin, end) in source.scan.extents.items():
            if (number, (track := source.scan.tracks[key]).process) in ranks:
                precedence = not track.is_main, (begin - end) * (track.device == ABSENT), _track_order(track)
                rows.append((ranks[number, track.process], track.device, precedence, number, key))
    threads: list[dict[int, Thread]] = [{} for _ in sources]
    tracks, previous = list[Track](), ABSENT
    for rank, device, _, number, key in sorted(rows):
        scan, is_main = sources[number].scan, rank != previous and device == ABSENT
        threads[number][key] = Thread(len(tracks), rank, scan.extents[key] if is_main else None)
        tracks.append(scan.tracks[key])
        previous = rank
    return threads, tracks


def _jobs(root: Path, sources: Sequence[Source], shifts: list[int], threads: list[dict[int, Thread]]) -> list[Job]:
    """Windows follow the row groups, since a file holds its threads one after another."""
    tables = [
        [Table(root, layout, tuple(source.scan.parts[layout.name])) for layout in (SLICES, LAUNCHES)]
        for source in sources
    ]
    extents = [Window(source.extent[0], source.extent[1] + 1) for source in sources]
    tiled = [(slices, whole) for (slices, _), whole in zip(tables, extents, strict=True)]
    windows = compute("windows", map_tasks(_windows, tiled, rows=WINDOW_ROWS))
    numbers = count()
    return [
        Job(next(numbers), window, shift, slices.within(window), launches, tracks)
        for (slices, launches), file_windows, shift, tracks in zip(tables, windows, shifts, threads, strict=True)
        for window in file_windows
    ]


def _windows(job: tuple[Table, Window], *, rows: int) -> list[Window]:
    slices, whole = job
    return tile([group for part in slices.parts for group in slices.open(part.file).groups], whole, rows)


def _thread_table(sources: Sequence[Source], threads: list[dict[int, Thread]]) -> Columns:
    hosts = list(dict.fromkeys(source.scan.facts.get("host") for source in sources))
    rows = sorted(
        (thread.number, thread.rank, 0, hosts.index(source.scan.facts.get("host")))
        for source, tracks in zip(sources, threads, strict=True)
        for thread in tracks.values()
    )
    return dict(zip(THREADS.columns, np.array(rows).T[1:], strict=True))


def _write_tables(root: Path, written: list[Written], threads: Columns, labels: dict[Event, str]) -> dict[str, list]:
    """Returns the files of every table."""

    def write(layout: Layout, rows: Columns) -> list[Part]:
        (writer := TableWriter(root, layout, "whole")).write(rows)
        return writer.close()

    parts = {name: [part for window in written for part in window.parts[name]] for name in written[0].parts}
    parts[STATES.name] += write(STATES, join_pieces(concat([window.pieces for window in written])))
    types, values = np.array(list(labels), np.int64).reshape(-1, 2).T
    texts = np.array([label.encode(errors="replace") for label in labels.values()], object)
    parts[LABELS.name] = write(LABELS, {"type": types, "value": values, "label": texts})
    return parts | {THREADS.name: write(THREADS, threads)}


def _write_catalogue(
    root: Path,
    sources: Sequence[Source],
    shifts: list[int],
    threads: list[dict[int, Thread]],
    tracks: list[Track],
    kinds: dict[int, Kind],
) -> None:
    """What a cut needs to write the slices back, and the vocabulary to know the streams."""
    files = [
        {
            "base_ns": source.scan.facts.get("base_ns", 0),
            "shift_ns": shift,
            "parts": source.scan.parts[SLICES.name],
            "threads": {key: thread.number for key, thread in numbered.items()},
        }
        for source, shift, numbered in zip(sources, shifts, threads, strict=True)
    ]
    names, devices = [track.name for track in tracks], [track.device for track in tracks]
    write_json(root / CATALOGUE, {"files": files, "devices": devices, "tracks": names, "kinds": kinds})


def _rows(parts: list[Part]) -> int:
    return sum(part.rows for part in parts)
