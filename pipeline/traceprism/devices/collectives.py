"""Matching collectives across ranks, and splitting each into waiting and transfer.

The members of a group make its collectives in one order, so they are matched by position. Ranks may start recording
at different collectives, and their clocks may differ: both offsets are found from the ends, which members of a
collective reach nearly together. A member *waits* from its begin until the last member that arrives before it leaves.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traceprism.devices.survey import COLLECTIVES, HEAD, Piece, Series, Survey
from traceprism.devices.work import time_within
from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.support.arrays import Columns, length

WAITS = Layout("waits", {"thread": "i4", "begin_ns": "i8", "end_ns": "i8"}, ("begin_ns", "end_ns"))
TASK_CELLS = 1 << 19  # members x collectives

_SLACK_NS = 100_000  # ends this close agree, however short the collectives are
_END_SPREAD = 0.25  # of the usual duration: so do ends that vary by less than this
_SAME_NAMES = 0.9  # of the pairs, in an alignment that is right
_FEWEST_PAIRS = 4  # for trusting any alignment but that of the first collectives with each other
_CLOCK_TRUST = 0.01  # how much a distance between the clocks counts against an alignment, beside the ends' variation
_FAR_MORE, _OF_TWO = 2, 0.75  # a late rank is waited for twice its even share, or of two ranks, three times the other
_LIKE_THE_LATEST = 4  # and at most this many times less than the latest
_NEVER = 2**63 - 1


class Member(NamedTuple):
    rank: int
    position: int  # that of its first collective in the group's order
    clock_ns: int  # how far its clock is ahead
    pieces: list[Piece]


class Job(NamedTuple):
    number: int
    members: list[Member]
    first: int
    end: int


@dataclass
class Matched:
    """Totals over the collectives that begin in the scope."""

    count: int = 0
    waiting_ns: int = 0
    total_ns: int = 0
    waited_for: Counter[int] = field(default_factory=Counter)  # by rank
    parts: list[Part] = field(default_factory=list)


def plan_matching(survey: Survey) -> list[Job]:
    """Groups that have two or more aligned members, in ranges of positions."""
    jobs: list[Job] = []
    for group in _groups(list(survey.pieces)):
        reference = survey.heads[max(group, key=lambda series: length(survey.heads[series]))]
        aligned = ((series, align(reference, survey.heads[series])) for series in group)
        members = [Member(series.rank, *offsets, survey.pieces[series]) for series, offsets in aligned if offsets]
        if len(members) > 1:
            end = max(member.position + sum(piece.size for piece in member.pieces) for member in members)
            step = max(TASK_CELLS // len(members), 1)
            for first in range(min(member.position for member in members), end, step):
                jobs.append(Job(len(jobs), members, first, min(first + step, end)))
    return jobs


def _groups(all_series: list[Series]) -> Iterator[list[Series]]:
    """Without a named group, each rank's first stream of collectives goes with the others' first, and so on."""
    groups, streams = defaultdict[tuple[int, int], list[Series]](list), Counter[int]()
    for series in sorted(all_series):
        streams[series.rank] += not series.communicator
        groups[series.communicator, 0 if series.communicator else streams[series.rank]].append(series)
    return (group for group in groups.values() if len(group) > 1)


def align(reference: Columns, other: Columns) -> tuple[int, int] | None:
    """The position in `reference` of the first of `other`, and how far its clock is ahead. None if no position fits."""
    shifts = np.arange(-HEAD // 2, HEAD // 2 + 1)
    places = shifts[:, None] + np.arange(length(other))
    paired = (places >= 0) & (places < length(reference))
    places, pairs = places.clip(0, length(reference) - 1), paired.sum(axis=1)
    names, sizes = (
        (paired & (reference[name][places] == other[name])).sum(axis=1) / pairs.clip(min=1)
        for name in ("site", "bytes")
    )
    enough = (pairs >= max(_FEWEST_PAIRS, min(length(reference), length(other)) // 2)) | (shifts == 0)
    if not (usable := enough & (names >= _SAME_NAMES)).any():
        return None
    usable &= sizes >= _SAME_NAMES * sizes[usable].max()  # the members of an all-to-all may never agree on sizes
    distances = np.where(paired, other["end_ns"] - reference["end_ns"][places], np.nan)[usable]
    clock = np.nanmedian(distances, axis=1)
    spread = np.nanmedian(abs(distances - clock[:, None]), axis=1)
    best = int((spread + _CLOCK_TRUST * abs(clock)).argmin())
    durations = [np.median(series["end_ns"] - series["begin_ns"]) for series in (reference, other)]
    if spread[best] > max(_SLACK_NS, _END_SPREAD * max(durations)):
        return None
    # Too few pairs cannot tell a clock's offset from a wrong match.
    return int(shifts[usable][best]), round(clock[best]) if pairs[usable][best] >= _FEWEST_PAIRS else 0


def match(job: Job, *, folder: Path, scope: np.ndarray) -> Matched:
    """Write the waits of one range of a group's collectives."""
    table = _read(job, folder)
    clock, rank = (np.array([getattr(member, name) for member in job.members]) for name in ("clock_ns", "rank"))
    present = table["thread"] >= 0
    begin, end = (np.where(present, table[name] - clock, _NEVER) for name in ("begin_ns", "end_ns"))
    by_arrival = np.argsort(begin, axis=1, kind="stable")
    arrivals = np.take_along_axis(begin, by_arrival, axis=1)
    last = _last_arrivals(arrivals, end)
    awaited = np.take_along_axis(by_arrival, last, axis=1)
    # A member that leaves before any other arrives, or arrives after all have left, may be in another collective.
    latest_ends = np.sort(np.where(present, end, -_NEVER), axis=1)[:, -2:]
    others_end = np.where(end == latest_ends[:, 1:], latest_ends[:, :1], latest_ends[:, 1:])
    matched = present & (last > 0) & (begin - _SLACK_NS <= others_end)
    matched &= table["site"] == np.take_along_axis(table["site"], awaited, axis=1)
    waiting = (np.take_along_axis(arrivals, last, axis=1) - begin)[matched]

    begin_ns, thread = table["begin_ns"][matched], table["thread"][matched]
    writer = TableWriter(folder, WAITS, f"{job.number:06}")
    writer.write({"thread": thread, "begin_ns": begin_ns, "end_ns": begin_ns + waiting}, group_rows=1 << 15)
    counted = time_within(scope, np.column_stack([begin_ns, begin_ns + 1])) > 0
    waited_for = np.bincount(awaited[matched][counted], waiting[counted], len(rank))
    total = int((end - begin)[matched][counted].sum())
    by_rank = Counter(dict(zip(rank.tolist(), map(int, waited_for), strict=True)))
    return Matched(int(counted.sum()), int(waiting[counted].sum()), total, by_rank, writer.close())


def _last_arrivals(arrivals: np.ndarray, end: np.ndarray) -> np.ndarray:
    """For each member, the place among its row's sorted arrivals of the last one that is not after its end."""
    merged = np.argsort(np.concatenate([arrivals, end], axis=1), axis=1, kind="stable")
    arrived = np.empty_like(merged)
    np.put_along_axis(arrived, merged, np.cumsum(merged < arrivals.shape[1], axis=1), axis=1)
    return arrived[:, arrivals.shape[1] :] - 1


def _read(job: Job, folder: Path) -> Columns:
    """Each column as a matrix of positions by members. Where a member has no collective, it holds -1."""
    table = {name: np.full((job.end - job.first, len(job.members)), -1) for name in COLLECTIVES.columns}
    wanted = defaultdict(list)
    for column, member in enumerate(job.members):
        position = member.position
        for piece in member.pieces:
            first, end = max(position, job.first), min(position + piece.size, job.end)
            if first < end:
                wanted[piece.file].append((column, first - job.first, piece.row + first - position, end - first))
            position += piece.size
    for file, copies in wanted.items():
        for name, values in Table(folder, COLLECTIVES, (file,)).read().items():
            for column, target, source, count in copies:
                table[name][target : target + count, column] = values[source : source + count]
    return table


def join_matched(parts: Sequence[Matched]) -> Matched:
    count, waiting, total = (sum(getattr(part, name) for part in parts) for name in ("count", "waiting_ns", "total_ns"))
    waited_for = sum((part.waited_for for part in parts), Counter[int]())
    return Matched(count, waiting, total, waited_for, [file for part in parts for file in part.parts])


def late_ranks(waited_for: Counter[int], ranks: int) -> list[int]:
    """The ranks that are waited for far more than their share, if that explains most of the waiting."""
    total, most = waited_for.total(), max(waited_for.values(), default=0)
    least = max(min(_FAR_MORE / ranks, _OF_TWO) * total, most / _LIKE_THE_LATEST, 1)
    late = sorted(rank for rank, time in waited_for.items() if time >= least)
    return late if 2 * sum(waited_for[rank] for rank in late) > total else []
