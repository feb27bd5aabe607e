"""A cut of an archive's own records, well formed for the tools that replay it.

What is open at an edge, such as a region, is reopened and closed there: its own records move to the edge. A message, a
collective, a team or a transfer is kept whole or not at all, and the calls around it stay either way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, pairwise
from typing import NamedTuple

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
from traceprism.formats.otf2.encoded import NOTHING, Encoded, join
from traceprism.formats.otf2.pairing import LAYOUTS, MISSING, NONE, ONLY_REFERS, OPENS, Family, Pairs, pair
from traceprism.formats.otf2.segments import StoredLocation
from traceprism.formats.otf2.split_messages import EndFilter, Ends
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.formats.otf2.together import Count, Quotas, count_series, shared_pairs
from traceprism.store.selection import Selection

PIECE_SEGMENTS = 8  # that are cut at once
_NEVER = 2**63 - 1
_BEYOND = 1 << 62  # ticks that fall outside any cut, and so are moved to its edge
_RECEIVES = [r.RECV, r.IRECV, r.MRECV, r.IMRECV]


def _any_of(values: np.ndarray, wanted: list[int]) -> np.ndarray:
    table = np.zeros(256, bool)
    table[wanted] = True
    return table[values]


@dataclass(frozen=True)
class Cutting:
    """What the cuts of all locations share."""

    selection: Selection
    definitions: Definitions
    rules: np.ndarray
    split_ends: dict[int, Ends]
    quotas: dict[int, Quotas] = field(default_factory=dict)


class _Piece(NamedTuple):
    """Some segments' events, with those before and after that may pair with them."""

    events: Encoded
    pairs: Pairs
    time: np.ndarray  # in nanoseconds
    touches: np.ndarray  # of an opener: whether what it opens is in the cut, at least in part


class LocationCut:
    def __init__(self, location: StoredLocation, clock: LocationClock, cutting: Cutting) -> None:
        self._location, self._clock, self._cutting = location, clock, cutting
        self._begin, self._end = cutting.selection.begin, cutting.selection.end
        rank = cutting.definitions.threads["rank"]
        self._selected = bool(cutting.selection.keeps_ranks(rank[[location.thread]])[0])
        self._is_first = not location.thread or rank[location.thread - 1] != rank[location.thread]
        self._count = len(location.begin_ns)
        # The segments with events in the cut. Without any, something may still be open all through it.
        first = int(np.searchsorted(location.end_ns, self._begin))
        self._inside = range(first, int(np.searchsorted(location.begin_ns, self._end, side="right")))
        self._lives = first < self._count and self._inside.stop > 0
        self._ends = EndFilter(
            location, cutting.definitions, cutting.selection, cutting.split_ends.get(location.thread, Counter())
        )
        self._readings, self._started = EdgeReadings(location, cutting.definitions), Counter[int]()
        self._needs_frame = False

    def counts(self) -> list[Count]:
        """How much of each series lies before the cut and within it. Only the segments at the edges are read."""
        location, inside = self._location, self._inside
        if not self._selected:
            inside = range(0)
        stop = max(inside.start, min(int(np.searchsorted(location.begin_ns, self._begin, side="right")), inside.stop))
        start = min(inside.stop, max(int(np.searchsorted(location.end_ns, self._end)), stop))
        before, head, middle, tail, after = (
            range(*ends) for ends in pairwise([0, inside.start, stop, start, inside.stop, self._count])
        )
        parts = location.outlines(before), location.events(head), location.outlines(middle), location.events(tail)
        piece = self._piece(*parts, location.outlines(after))
        rows, series = shared_pairs(location, piece.events, piece.pairs)
        within = piece.touches[rows] & self._selected & self._lives
        found = {"series": series, "before": (piece.time[rows] <= self._begin) & ~within, "inside": within}
        return count_series(location, found, before, [middle], [after])

    def starts(self, wanted: int) -> np.ndarray:
        """When each part of one series in the cut starts."""
        found = []
        for piece, fresh, _ in self._walk():
            rows, series = shared_pairs(self._location, piece.events, piece.pairs)
            found.append(
                piece.time[rows[(series == wanted) & piece.touches[rows] & (rows >= fresh.start) & (rows < fresh.stop)]]
            )
        return np.concatenate(found)

    def pieces(self) -> Iterator[Encoded]:
        """The cut's events, on the aligned clock. No piece is empty."""
        if not (self._selected and self._lives):
            return
        edges, decided = self._clock.ticks_at(np.array([self._begin, self._end])), np.empty(0, bool)
        groups = max(-(-len(self._inside) // PIECE_SEGMENTS), 1)
        for number, (piece, fresh, still_open) in enumerate(self._walk()):
            kept = self._kept(piece, fresh, decided)
            decided, last = kept[still_open], number == groups - 1
            events = self._with_edges(
                piece, np.flatnonzero(kept[: None if last else fresh.stop]), fresh, not number, last
            )
            if len(events.kinds):
                yield retimed(events, self._clock, edges)

    def _walk(self) -> Iterator[tuple[_Piece, range, np.ndarray]]:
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
            stop, closer = len(behind.kinds) + len(events.kinds), piece.pairs.closer
            still_open = np.flatnonzero((closer[:stop] == MISSING) | (closer[:stop] >= stop))
            yield piece, range(held, stop), still_open
            behind, held = piece.events.take(still_open), len(still_open)

    def _piece(self, *parts: Encoded) -> _Piece:
        events = join(parts)
        pairs, time = pair(events, self._cutting.rules), self._clock.nanoseconds(events.ticks)
        family, closed = self._cutting.rules[:, OPENS].astype(np.uint8)[events.kinds], pairs.closer >= 0
        until = np.where(closed, time[pairs.closer.clip(min=0)], _NEVER)
        # What never ends is not reopened, unless it is meant to last. Nor is a request.
        reopens = np.where(closed, family < Family.REQUEST, family < Family.COLLECTIVE) & (family > 0)
        touches = (time < self._end) & np.where(reopens, until > self._begin, time >= self._begin)
        touches &= ~_any_of(family, [Family.RMA_TRANSFER, Family.IO_TRANSFER]) | ~closed | (until <= self._end)
        return _Piece(events, pairs, time, touches)

    def _kept(self, piece: _Piece, fresh: range, decided: np.ndarray) -> np.ndarray:
        """Which rows the cut has. Openers decide for their closers, and those before `fresh` are `decided`."""
        (events, (opener, _), time, _), kept = piece, piece.touches.copy()
        self._keep_messages(piece, fresh, kept)
        self._keep_series(piece, fresh, kept)
        kept[: fresh.start] = decided
        levels = _any_of(events.kinds, [r.METRIC, r.MEASUREMENT, r.BUFFER_FLUSH])
        follows = (opener != NONE) & ~levels & ~((opener == MISSING) & _any_of(events.kinds, _RECEIVES))
        for rows in (np.flatnonzero(follows), np.flatnonzero(events.kinds == r.IMRECV)):  # whose opener follows a probe
            kept[rows] = kept[opener[rows].clip(min=0)] & (opener[rows] >= 0)
        inside = (time >= self._begin) & (time <= self._end)
        kept &= inside | (self._cutting.rules[:, ONLY_REFERS] == 0)[events.kinds]
        kept[levels] = inside[levels]
        self._keep_pauses(piece, kept)
        return kept

    def _keep_messages(self, piece: _Piece, fresh: range, kept: np.ndarray) -> None:
        """A message is judged at its first record: the send, the receive, or what posts the receive."""
        events, (opener, closer), time, _ = piece
        first = _any_of(events.kinds, [r.SEND, r.ISEND, r.RECV, r.IRECV_REQUEST, r.PROBE, r.IRECV]) & (opener < 0)
        rows = fresh.start + np.flatnonzero(first[fresh.start : fresh.stop])
        ends = rows.copy()
        for posts in ([r.IRECV_REQUEST, r.PROBE], [r.IMRECV_REQUEST]):
            ends = np.where(_any_of(events.kinds[ends], posts) & (closer[ends] >= 0), closer[ends], ends)
        kept[rows] &= time[ends] <= self._end  # such as a cancelled receive
        complete = _any_of(events.kinds[ends], [r.SEND, r.ISEND, *_RECEIVES])
        rows, ends = rows[complete], ends[complete]
        kept[rows] = self._ends.whole(events, time, ends, np.where(events.kinds[ends] >= r.MRECV, rows, ends))

    def _keep_series(self, piece: _Piece, fresh: range, kept: np.ndarray) -> None:
        events, pairs, _, touches = piece
        rows, series = shared_pairs(self._location, events, pairs)
        judged, quotas = (
            touches[rows] & (rows >= fresh.start) & (rows < fresh.stop),
            self._cutting.quotas.get(self._location.thread, {}),
        )
        rows, series = rows[judged], series[judged]
        order = np.argsort(series, kind="stable")
        distinct, starts = np.unique(series[order], return_index=True)
        for one, its_rows in zip(distinct.tolist(), np.split(rows[order], starts[1:]), strict=False):
            (first, end), nth = quotas.get(one, (0, 0)), self._started[one] + np.arange(len(its_rows))
            kept[its_rows] = (nth >= first) & (nth < end)
            self._started[one] += len(its_rows)
        # A fork goes with its team, which is the next to begin.
        forks, teams = (np.flatnonzero(events.kinds == kind) for kind in (r.FORK, r.TEAM_BEGIN))
        team = np.r_[teams, _NEVER][np.searchsorted(teams, forks)]
        with_team = team < pairs.closer[forks]
        kept[forks[with_team]] &= kept[team[with_team]]

    def _keep_pauses(self, piece: _Piece, kept: np.ndarray) -> None:
        """Reopen a buffer flush or a pause of the measurement that is under way at the begin."""
        events, (_, closer), time, _ = piece
        rows = np.flatnonzero(_any_of(events.kinds, [r.MEASUREMENT, r.BUFFER_FLUSH]) & (time < self._begin))
        rows = rows[(closer[rows] < 0) | (time[closer[rows]] >= self._begin)]
        first = events.fields(rows, LAYOUTS)[:, 0]
        flushing = self._clock.nanoseconds(first) > self._begin
        kept[rows] = np.where(events.kinds[rows] == r.MEASUREMENT, first == r.MEASUREMENT_OFF, flushing)

    def _with_edges(self, piece: _Piece, rows: np.ndarray, fresh: range, first: bool, last: bool) -> Encoded:
        """The kept `rows` that are fresh, with what the first and the last piece need at their edges."""
        events, pairs, time, _ = piece
        starts_earlier, goes_on = self._location.begin_ns[0] < self._begin, self._location.end_ns[-1] > self._end
        never_closed = rows[(pairs.closer[rows] == MISSING) & _any_of(events.kinds[rows], NESTING)]
        rows = rows[np.searchsorted(rows, fresh.start) :]
        if first:
            self._needs_frame = self._is_first and not self._is_framed(piece, rows)
            events = events.replaced(*self._readings.first_inside(events, pairs, time, self._begin))
        head, body, tail = map(events.take, np.split(rows, np.searchsorted(time[rows], [self._begin, self._end + 1])))
        if first and starts_earlier:
            zeros = self._readings.at(piece.events, pairs, time, self._begin, self._begin)[1]
            head = after_readings(head, zeros, zeros, -_BEYOND)
            body = rewound(join([head, body]), len(head.kinds), self._location, self._cutting.definitions)
            head = NOTHING
        if first and self._needs_frame:
            head = program_edge(r.PROGRAM_BEGIN, -_BEYOND if starts_earlier else events.ticks[0])
        if last:
            final = _BEYOND if goes_on else events.ticks[-1]
            tail = join([tail, closers_for(events, never_closed, final)])
            if goes_on:
                tail = after_readings(
                    tail, *self._readings.at(piece.events, pairs, time, self._end, self._end + 1), final
                )
            if self._needs_frame:
                tail = join([tail, program_edge(r.PROGRAM_END, final)])
        return _program_ends_last(join([head, body, tail])) if last and len(never_closed) else join([head, body, tail])

    def _is_framed(self, piece: _Piece, rows: np.ndarray) -> bool:
        """Whether something is open for as long as the location lives in the cut. If not, a reader misses its edges."""
        begin, end = max(self._begin, self._location.begin_ns[0]), min(self._end, self._location.end_ns[-1])
        rows = rows[: np.searchsorted(piece.time[rows], begin, side="right")]
        closers = piece.pairs.closer[
            rows[_any_of(piece.events.kinds[rows], [r.PROGRAM_BEGIN, r.THREAD_BEGIN, *NESTING])]
        ]
        has_program = (piece.events.kinds == r.PROGRAM_BEGIN).any()
        return bool(has_program or ((closers == MISSING) | (piece.time[closers] >= end)).any())


def _program_ends_last(events: Encoded) -> Encoded:
    """Move the end of the program behind the closers that we have added."""
    return events.take(np.argsort(events.kinds == r.PROGRAM_END, kind="stable"))


def _closing(events: Encoded, rules: np.ndarray) -> Encoded:
    """Those that may close something earlier."""
    return events.take(np.flatnonzero((pair(events, rules).opener == MISSING) | (events.kinds == r.IMRECV)))


def retimed(events: Encoded, clock: LocationClock, edges: Sequence[int] | np.ndarray = (0, _NEVER)) -> Encoded:
    """On the aligned clock, and within the ticks `edges`. The time at which a buffer flush ends is changed in place."""
    for row in np.flatnonzero(events.kinds == r.BUFFER_FLUSH).tolist():
        at = events.starts[row + 1] - 8
        put_full(events.data, at, clock.aligned(np.array([full(events.data, at)])).clip(*edges)[0])
    return events._replace(ticks=clock.aligned(events.ticks).clip(*edges))
