"""Between the two passes: what the survey means for the clocks, for salvage, and for the tasks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from traceprism.formats.otf2 import records
from traceprism.formats.otf2.archive import CREATOR, Archive
from traceprism.formats.otf2.clocks import align
from traceprism.formats.otf2.definitions import Definitions
from traceprism.formats.otf2.interpreter import Clock
from traceprism.formats.otf2.locations import BUFFER_BYTES, MIN_WINDOW
from traceprism.formats.otf2.requests import REQUEST, WAYS
from traceprism.formats.otf2.survey import RECEIVES, SENDS, Survey
from traceprism.support.arrays import Columns
from traceprism.support.errors import InputError

MAX_LOCATIONS = 4096  # of one task
MAX_REQUEST_SLOTS = 1 << 18  # of one location
_NEVER = 2**63 - 1


@dataclass(frozen=True)
class Plan:
    clock: Clock
    threads: Columns  # size (to read), events, first_ns, last_ns, offset_ns, drift, request_slots, links_sends
    batches: list[tuple[int, int]]  # each task's first thread, and the one after its last
    receives_any: np.ndarray  # by rank
    matcher: np.ndarray  # by rank: the task of its first thread
    records: dict[str, int]  # by kind
    salvaged: str | None

    def facts(self) -> dict[str, Any]:
        read = {records.EVENT_NAMES[kind] for kind in records.EVENT_FIELDS}
        left_out = {name: count for name, count in self.records.items() if name not in read}
        origin = {"origin_ticks": self.clock.origin_ticks, "origin_ns": self.clock.origin_ns}
        return origin | {"records": self.records, "left_out": left_out}


def batches(sizes: np.ndarray, size: int, more_memory: np.ndarray | int = 0) -> list[tuple[int, int]]:
    """Runs of threads, each with about `size` bytes of events at most, and within a task's memory."""
    memory = sizes.clip(0, MIN_WINDOW) + more_memory
    share = np.maximum(sizes / size, memory / BUFFER_BYTES).clip(1 / MAX_LOCATIONS, 1)
    return list(pairwise([0, *(np.flatnonzero(np.diff((share.cumsum() - share / 2) // 1)) + 1).tolist(), len(sizes)]))


def make_plan(found: Survey, definitions: Definitions, *, archive: Archive, size: int, salvage: bool) -> Plan:
    findings, rank, ranks = found.findings, definitions.threads["rank"], definitions.lookup.ranks
    events, damage = findings["events"].copy(), dict(found.damage)
    for thread in found.undefined * found.has_local_definitions:  # its times and ids could be anything
        path = archive.location_file(int(definitions.threads["location"][thread]), ".def")
        damage[thread], events[thread] = f"{path}: the file is missing", 0
    problem = damage[min(damage)] + f" ({len(damage):,} locations are damaged)" * (len(damage) > 1) if damage else None
    if problem and not (salvage and events.any()):
        raise InputError(problem + "; --salvage analyses the readable part" * bool(events.any()))

    # Our own cuts are on one clock, and may start in the middle of a collective.
    clock, threads = _clocks(found, events, definitions, aligning=archive.creator != CREATOR)
    horizon, kept = _salvage(threads, definitions.threads["type"] == records.CPU_THREAD, list(damage))
    if problem and horizon < _NEVER:
        problem += f"; the run is read up to {horizon:,} ns"
    outstanding = np.clip(
        4 * (findings["most_open"] * (findings["completed"] > 0)).sum(axis=1), WAYS, MAX_REQUEST_SLOTS
    )
    threads["size"] = np.where(kept, findings["size"], 0)
    threads["request_slots"] = 1 << np.ceil(np.log2(outstanding)).astype(np.int64)
    threads["links_sends"] = findings["completed"][:, SENDS] > 0
    runs = batches(threads["size"], size, REQUEST.itemsize * threads["request_slots"])
    matcher = np.searchsorted([end for _, end in runs], np.searchsorted(rank, np.arange(ranks)), side="right")
    counts = {records.EVENT_NAMES.get(kind, f"record {kind}"): n for kind, n in enumerate(found.counts.tolist()) if n}
    receives_any, clock = (
        np.bincount(rank, findings["completed"][:, RECEIVES], ranks) > 0,
        clock._replace(horizon=horizon),
    )
    return Plan(clock, threads, runs, receives_any, matcher, counts, problem or archive.salvaged)


def _clocks(found: Survey, events: np.ndarray, definitions: Definitions, *, aligning: bool) -> tuple[Clock, Columns]:
    findings, rank, rate = found.findings, definitions.threads["rank"], definitions.ticks_per_second
    origin = int(findings["first"][events > 0].min()) if events.any() else definitions.global_offset
    clock = Clock(origin, max((origin - definitions.global_offset) * 10**9 // rate, -(2**61)), 1e9 / rate, _NEVER)
    _, first, of_thread = np.unique(rank, return_index=True, return_inverse=True)
    # Ranks that disagree on the number of collectives have missed some, unless their files are damaged.
    counts = findings["collectives"][first[~np.isin(first, list(found.damage))]]
    sample = found.collectives[first] * (aligning and len(np.unique(counts[counts > 0])) <= 1)
    offset, drift = (
        values[of_thread] for values in align(sample, clock.ns_per_tick, origin, corrected=found.has_local_definitions)
    )
    threads = {"events": events, "offset_ns": offset, "drift": drift}
    for name in ("first", "last"):
        elapsed = np.where(events, findings[name] - origin, 0) * clock.ns_per_tick * (1 + drift)
        threads[f"{name}_ns"] = clock.origin_ns + offset + np.rint(elapsed.clip(-3e18, 3e18)).astype(np.int64)
    return clock, threads


def _salvage(threads: Columns, on_cpu: np.ndarray, damaged: list[int]) -> tuple[int, np.ndarray]:
    """Until when to read, and which threads. A thread that stops early would pass for an idle one.

    So either the whole run ends where a thread is damaged, or that thread is left out: whichever keeps more.
    """
    kept, last = threads["events"] > 0, threads["last_ns"]
    broken = kept & on_cpu & np.isin(np.arange(len(kept)), damaged)
    if not broken.any():
        return _NEVER, kept
    whole, ends = kept & on_cpu & ~broken, np.sort(last[broken])
    begin = float(threads["first_ns"][kept].min())
    worth = (ends - begin) * (whole.sum() + len(ends) - np.searchsorted(ends, ends))
    if whole.any() and (last[whole].max() - begin) * whole.sum() > worth.max():
        return _NEVER, kept & ~broken
    horizon = int(ends[worth.argmax()])
    return max(horizon, 0), kept & ~(broken & (last < horizon))
