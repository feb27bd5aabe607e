"""A cut of an archive's own records, well formed for the tools that replay it.

What is open at an edge, such as a region, is reopened and closed there: its own records move to the edge. A message, a
collective, a team or a transfer is kept whole or not at all, and the calls around it stay either way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, pairwise

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import full, put_full
from traceprism.formats.otf2.definitions import Definitions
from traceprism.formats.otf2.edge_records import (
    NESTING,
    EdgeReadings,
    after_readings,
    closers_for,
    program_edge,
    rewound,
)
from traceprism.formats.otf2.encoded import NOTHING, Encoded, join, kind_mask
from traceprism.formats.otf2.judging import Partners, Piece, Scope, counted_series, judge, series_parts
from traceprism.formats.otf2.locations import COMMS, WINDOWS
from traceprism.formats.otf2.pairing import LAYOUTS, MISSING, pair
from traceprism.formats.otf2.segments import StoredLocation
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.formats.otf2.together import Count, Quotas
from traceprism.store.selection import Selection

PIECE_SEGMENTS = 8  # that are cut at once
_BEYOND = 1 << 62  # ticks that fall outside any cut, and so are moved to its edge
_PAUSES, _FRAMES = kind_mask(r.MEASUREMENT, r.BUFFER_FLUSH), NESTING | kind_mask(r.PROGRAM_BEGIN, r.THREAD_BEGIN)


@dataclass(frozen=True)
class Cutting:
    """What the cuts of all locations share."""

    selection: Selection
    definitions: Definitions
    rules: np.ndarray
    kept_ranks: np.ndarray  # a mask; empty if all are kept
    split_ends: np.ndarray  # see `together.ends_across_edges`
    quotas: dict[int, Quotas] = field(default_factory=dict)

    def partners(self, thread: int) -> Partners:
        ends = self.split_ends[slice(*self.split_ends[:, 0].searchsorted((thread, thread + 1))), 1:].copy()
        quotas = [(series, *bounds, 0) for series, bounds in sorted(self.quotas.get(thread, {}).items())]
        rank = int(self.definitions.threads["rank"][thread])
        return Partners(rank, self.kept_ranks, ends, np.array(quotas, np.int64).reshape(-1, 4).T.copy())


class LocationCut:
    def __init__(self, location: StoredLocation, clock: LocationClock, cutting: Cutting) -> None:
        self._location, self._clock, self._cutting = location, clock, cutting
        self._begin, self._end = cutting.selection.begin, cutting.selection.end
        mappings = (np.ascontiguousarray(location.mappings[table]) for table in (COMMS, WINDOWS))
        self._scope = Scope(self._begin, self._end, cutting.rules, LAYOUTS, *mappings)
        rank, self._count = cutting.definitions.threads["rank"], len(location.begin_ns)
        self._is_first = not location.thread or rank[location.thread - 1] != rank[location.thread]
        # The segments with events in the cut. Without any, something may still be open all through it.
        self._inside = range(
            location.end_ns.searchsorted(self._begin), location.begin_ns.searchsorted(self._end, "right")
        )
        selected = not len(cutting.kept_ranks) or cutting.kept_ranks[rank[location.thread]]
        self._takes_part = selected and self._inside.start < self._count and self._inside.stop > 0
        self._readings, self._needs_frame = EdgeReadings(location, cutting.definitions), False

    def counts(self) -> list[Count]:
        """How much of each series lies before the cut and within it. Only the segments at the edges are read."""
        location, inside = (
            self._location,
            self._inside if self._takes_part else range(self._inside.start, self._inside.start),
        )
        stop = max(inside.start, min(int(location.begin_ns.searchsorted(self._begin, "right")), inside.stop))
        start = min(inside.stop, max(int(location.end_ns.searchsorted(self._end)), stop))
        edges = 0, inside.start, stop, start, inside.stop, self._count
        earlier, head, middle, tail, later = (range(*ends) for ends in pairwise(edges))
        parts = location.outlines(earlier), location.events(head), location.outlines(middle), location.events(tail)
        piece = self._piece(*parts, location.outlines(later))
        series, time, touches = series_parts(piece, self._scope, 0, len(piece.time)).T
        within = (touches > 0) & self._takes_part
        before, in_cut = Counter(series[~within & (time <= self._begin)].tolist()), Counter(series[within].tolist())
        others = Counter(series.tolist())
        for segments, total in ((earlier, before), (middle, in_cut), (later, others)):
            keys, counts = location.series_counts(segments)
            for one, count in zip(
                counted_series(self._scope, keys.copy()).tolist() if segments else (), counts.tolist(), strict=True
            ):
                total[one] += count
        return [Count(location.thread, one, before[one], in_cut[one]) for one in {*before, *in_cut, *others}]

    def starts(self, series: int) -> np.ndarray:
        """When each part of one series in the cut starts."""
        parts = (series_parts(piece, self._scope, fresh.start, fresh.stop) for piece, fresh, _ in self._walk())
        return np.concatenate([rows[(rows[:, 0] == series) & (rows[:, 2] > 0), 1] for rows in parts])

    def pieces(self) -> Iterator[Encoded]:
        """The cut's events, on the aligned clock. No piece is empty."""
        if not self._takes_part:
            return
        edges, decided = self._clock.ticks_at(np.array([self._begin, self._end])), np.empty(0, bool)
        partners, final = self._cutting.partners(self._location.thread), max(len(self._inside) - 1, 0) // PIECE_SEGMENTS
        for number, (piece, fresh, still_open) in enumerate(self._walk()):
            kept = judge(piece, self._scope, partners, self._cutting.definitions.lookup, decided, fresh.stop)
            self._keep_pauses(piece, kept)
            decided, rows = kept[still_open], kept[: None if number == final else fresh.stop].nonzero()[0]
            if len((events := self._with_edges(piece, rows, fresh, not number, number == final)).kinds):
                yield retimed(events, self._clock, edges)

    def _walk(self) -> Iterator[tuple[Piece, range, np.ndarray]]:
        """Each piece, its rows that no piece before has held, and those that are still open after them."""
        location, rules, inside = self._location, self._cutting.rules, self._inside
        groups = [range(group[0], group[-1] + 1) for group in batched(inside, PIECE_SEGMENTS, strict=False)] or [inside]
        ahead = [location.outlines(range(inside.stop, self._count))]
        for group in groups[:0:-1]:
            ahead[-1] = _closing(ahead[-1], rules)
            ahead.append(join([location.outlines(group), ahead[-1]]))
        behind, held = location.outlines(range(inside.start)), 0
        for group in groups:
            piece = self._piece(behind, events := location.events(group), ahead.pop())
            closer = piece.closer[: len(behind.kinds) + len(events.kinds)]
            still_open = ((closer == MISSING) | (closer >= len(closer))).nonzero()[0]
            yield piece, range(held, len(closer)), still_open
            behind, held = piece.events.take(still_open), len(still_open)

    def _piece(self, *parts: Encoded) -> Piece:
        events = join(parts)
        return Piece(events, *pair(events, self._cutting.rules), self._clock.nanoseconds(events.ticks))

    def _keep_pauses(self, piece: Piece, kept: np.ndarray) -> None:
        """Reopen a buffer flush or a pause of the measurement that is under way at the begin."""
        events, _, closer, time = piece
        if len(rows := (_PAUSES[events.kinds] & (time < self._begin)).nonzero()[0]):
            rows = rows[(closer[rows] < 0) | (time[closer[rows]] >= self._begin)]
            first = events.fields(rows, LAYOUTS)[:, 0].copy()
            flushing = self._clock.nanoseconds(first) > self._begin
            kept[rows] = np.where(events.kinds[rows] == r.MEASUREMENT, first == r.MEASUREMENT_OFF, flushing)

    def _with_edges(self, piece: Piece, rows: np.ndarray, fresh: range, first: bool, last: bool) -> Encoded:
        """The kept `rows` that are fresh, with what the first and the last piece need at their edges."""
        never_closed = rows[(piece.closer[rows] == MISSING) & NESTING[piece.events.kinds[rows]]]
        rows = rows[rows.searchsorted(fresh.start) :]
        early, late = piece.time[rows].searchsorted((self._begin, self._end + 1))
        body = self._opened(piece, rows[:early], rows[early:late], rows) if first else piece.events.take(rows[:late])
        if not last:
            return body
        goes_on = self._location.end_ns[-1] > self._end
        tail, final = piece.events.take(rows[late:]), _BEYOND if goes_on else piece.events.ticks[-1]
        if len(never_closed):
            tail = join([tail, closers_for(piece.events, never_closed, final)])
        if goes_on:
            tail = after_readings(tail, *self._readings.at(piece, self._end, self._end + 1), final)
        events = join([body, tail, program_edge(r.PROGRAM_END, final) if self._needs_frame else NOTHING])
        # The end of the program goes behind the closers that we have added.
        return events.take(np.argsort(events.kinds == r.PROGRAM_END, kind="stable")) if len(never_closed) else events

    def _opened(self, piece: Piece, reopened: np.ndarray, inside: np.ndarray, kept: np.ndarray) -> Encoded:
        """The first piece, up to the cut's end."""
        events, starts_earlier = piece.events, self._location.begin_ns[0] < self._begin
        body = events.replaced(*self._readings.first_inside(piece, self._begin)).take(inside)
        if starts_earlier:
            baselines = self._readings.at(piece, self._begin, self._begin)[1]
            head = after_readings(events.take(reopened), baselines, baselines, -_BEYOND)
            body = rewound(join([head, body]), len(head.kinds), self._location, self._cutting.definitions)
        self._needs_frame = self._is_first and not self._is_framed(piece, kept)
        if self._needs_frame:
            return join([program_edge(r.PROGRAM_BEGIN, -_BEYOND if starts_earlier else events.ticks[0]), body])
        return body

    def _is_framed(self, piece: Piece, rows: np.ndarray) -> bool:
        """Whether something is open for as long as the location lives in the cut. If not, a reader misses its edges."""
        if (piece.events.kinds == r.PROGRAM_BEGIN).any():
            return True
        begin, end = max(self._begin, self._location.begin_ns[0]), min(self._end, self._location.end_ns[-1])
        closers = piece.closer[rows[(piece.time[rows] <= begin) & _FRAMES[piece.events.kinds[rows]]]]
        return bool(((closers == MISSING) | (piece.time[closers] >= end)).any())


def _closing(events: Encoded, rules: np.ndarray) -> Encoded:
    """Those that may close something earlier."""
    return events.take(np.flatnonzero((pair(events, rules).opener == MISSING) | (events.kinds == r.IMRECV)))


def retimed(events: Encoded, clock: LocationClock, edges: Sequence[int] | np.ndarray = (0, 2**63 - 1)) -> Encoded:
    """On the aligned clock, and within the ticks `edges`. The time at which a buffer flush ends is changed in place."""
    for row in (events.kinds == r.BUFFER_FLUSH).nonzero()[0].tolist():
        at = events.starts[row + 1] - 8
        put_full(events.data, at, clock.aligned(np.array([full(events.data, at)])).clip(*edges)[0])
    return events._replace(ticks=np.minimum(np.maximum(clock.aligned(events.ticks), edges[0]), edges[1]))
