"""The few records that a cut must make up or alter at its edges."""

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import find, number
from traceprism.formats.otf2.definitions import Definitions
from traceprism.formats.otf2.encoded import Encoded, encode, kind_mask, parse
from traceprism.formats.otf2.judging import Piece
from traceprism.formats.otf2.locations import CONTEXTS, METRICS
from traceprism.formats.otf2.pairing import LAYOUTS
from traceprism.formats.otf2.segments import StoredLocation

_CLOSERS = {r.CONTEXT_ENTER: r.CONTEXT_LEAVE, r.TEAM_BEGIN: r.TEAM_END, r.FORK: r.JOIN, r.ENTER: r.LEAVE}
NESTING = kind_mask(*_CLOSERS)
_READ_AT = kind_mask(r.ENTER, r.LEAVE, r.CONTEXT_ENTER, r.CONTEXT_LEAVE)
_MAX_UNWIND = 1 << 16  # which also ends a walk through contexts that are their own ancestors
_UNWIND_LAYOUTS = r.layouts({r.CONTEXT_ENTER: "nn", r.SAMPLE: "nnn"})


def closers_for(events: Encoded, rows: np.ndarray, ticks: int) -> Encoded:
    """For openers that the archive never closes, innermost first."""
    made = []
    for first, *_, kind in events.fields(rows[::-1], LAYOUTS).tolist():
        record = encode(_CLOSERS[kind], "b" if kind == r.FORK else "n", [first % 256 if kind == r.FORK else first])
        made.append(record[:1] + record[2:] if kind == r.ENTER else record)  # an exit has no length
    return parse(b"".join(made), ticks=ticks)


def program_edge(kind: int, ticks: int) -> Encoded:
    """A begin or an end of the program, which shows that a rank is running outside all regions."""
    fields = [0, 0] if kind == r.PROGRAM_BEGIN else [0]
    return parse(encode(kind, "n" * len(fields), fields), ticks=ticks)


class EdgeReadings:
    """What a location's counters read at an edge: a split burst keeps the share that its time inside stands for."""

    def __init__(self, location: StoredLocation, definitions: Definitions) -> None:
        self._location, self._modes = location, definitions.synchronous_modes
        self._has_increases = any(r.SINCE_LAST in modes for modes in self._modes.values())

    def at(self, piece: Piece, edge: int, later: int) -> tuple[bytes, bytes]:
        """The readings at the time `edge`, between the last ones before the time `later` and the next.

        There is one for each metric that is read at entries and exits. They come twice: as first read, and as read
        again at once. The two differ for a metric that counts since its last reading.
        """
        events, _, closer, time = piece
        rows = ((events.kinds == r.METRIC) & (time < later)).nonzero()[0]
        rows = rows[(closer[rows] < 0) | (time[closer[rows]] >= later)]
        made = [b"", b""]
        for row, after in zip(rows.tolist(), closer[rows].tolist(), strict=True):
            metric, modes, before = self._reading(events, row)
            following = self._reading(events, after)[2] if after >= 0 else []
            share = int(edge - time[row]) / int(time[after] - time[row]) if len(following) == len(before) > 0 else 0
            for again in (False, True) if modes else ():
                members = zip(modes, before, following if share else before, strict=True)
                values = [_between(*member, share, again=again) for member in members]
                made[again] += encode(r.METRIC, "nbv", [metric, len(values), values])
        return made[0], made[1]

    def first_inside(self, piece: Piece, begin: int) -> tuple[np.ndarray, Encoded]:
        """The first readings after `begin` that count since the last one, lowered to their share since `begin`."""
        events, opener, _, time = piece
        rows = np.flatnonzero(self._has_increases & (events.kinds == r.METRIC) & (time >= begin) & (opener >= 0))
        changed, made = [], []
        for row in rows[time[opener[rows]] < begin].tolist():
            metric, modes, values = self._reading(events, row)
            if r.SINCE_LAST in modes:
                share = (time[row] - begin) / (time[row] - time[opener[row]])
                values = [
                    _between(mode, value, value, share, again=False) for mode, value in zip(modes, values, strict=True)
                ]
                changed.append(row)
                made.append(encode(r.METRIC, "nbv", [metric, len(values), values]))
        return np.array(changed, np.int64), parse(b"".join(made), ticks=events.ticks[changed])

    def _reading(self, events: Encoded, row: int) -> tuple[int, list[int], list[tuple[int, int]]]:
        """Its local id, its members' modes if it is synchronous, and their types and values."""
        metric, count, at = events.fields(np.array([row]), r.EVENT_LAYOUTS)[0, :3].tolist()
        modes, values = self._modes.get(int(self._location.global_ids(METRICS, np.array([metric]))[0]), []), []
        for _ in range(count):
            value, after = number(events.data, at + 1)
            values.append((int(events.data[at]), value))
            at = after
        return metric, modes if len(modes) == count else [], values


def after_readings(events: Encoded, first: bytes, again: bytes, ticks: int) -> Encoded:
    """With readings before each entry and exit, where Score-P puts them and Scalasca wants them; or else just once."""
    if not first:
        return events
    places = _READ_AT[events.kinds].nonzero()[0]
    places = places if len(places) else np.array([len(events.kinds) if ticks < 0 else 0])
    readings = parse(first + again * (len(places) - 1), ticks=ticks)
    return events.inserted(places.repeat(len(readings.kinds) // len(places)), readings)


def _between(
    mode: int, before: tuple[int, int], after: tuple[int, int], share: float, *, again: bool
) -> tuple[int, int]:
    """The typed value of a member, `share` of the way from one reading to the next."""
    if mode not in (r.SINCE_START, r.SINCE_LAST):
        return before
    floating = before[0] == r.DOUBLE
    first, last = (np.int64(value).view(np.float64).item() if floating else value for _, value in (before, after))
    if mode == r.SINCE_LAST:
        first, share = 0, 0 if again else share
    if floating:
        return before[0], np.float64(first + share * (last - first)).view(np.int64).item()
    return before[0], int(first) + round(share * (last - first))


def rewound(events: Encoded, reopened: int, location: StoredLocation, definitions: Definitions) -> Encoded:
    """Mend the unwind distances of the first `reopened` events and of the next calling context.

    A distance says how much of a stack is new since the last such event, which the cut has left out.
    """
    rows = np.flatnonzero((events.kinds >= r.CONTEXT_ENTER) & (events.kinds <= r.SAMPLE))
    if not len(rows):
        return events
    ids, parents = definitions.lookup.context_ids, definitions.lookup.context_parents
    rows = rows[: np.searchsorted(rows, reopened) + 1]
    rows, made, entered = rows[events.kinds[rows] != r.CONTEXT_LEAVE], [], r.UNDEFINED
    for row, (local, _, generator, *_, kind) in zip(
        rows.tolist(), events.fields(rows, _UNWIND_LAYOUTS).tolist(), strict=True
    ):
        context = node = find(ids, 0, len(ids), location.global_ids(CONTEXTS, np.array([local]))[0])
        distance = 1
        while node not in (entered, r.UNDEFINED) and distance < _MAX_UNWIND:
            node, distance = parents[node], distance + 1
        fields = [local, distance, generator][: 3 if kind == r.SAMPLE else 2]
        made.append(events.attributes(row) + encode(kind, "n" * len(fields), fields))
        entered = context
    return events.replaced(rows, parse(b"".join(made), ticks=events.ticks[rows]))
