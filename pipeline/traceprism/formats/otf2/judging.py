"""Which of a location's records a cut keeps. An opener decides for its closer and for the records between them."""

from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import find, read_fields
from traceprism.formats.otf2.definitions import Lookup
from traceprism.formats.otf2.encoded import Encoded, locate
from traceprism.formats.otf2.messages import world_rank
from traceprism.formats.otf2.pairing import MISSING, NONE, ONLY_REFERS, OPENS, SERIES_FIELD, Family
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

# A series is a number: one of these sorts, shifted left by `SORT_SHIFT`, above an id. See `together`.
ON_COMM, ON_WINDOW, TEAM, THREAD = range(4)
SORT_SHIFT, _ID_MASK, NO_SERIES = 56, 0xFFFFFFFF, -1
_FIRST_TRANSIENT, _FIRST_REQUEST = int(Family.COLLECTIVE), int(Family.REQUEST)
_RMA_TRANSFER, _IO_TRANSFER = int(Family.RMA_TRANSFER), int(Family.IO_TRANSFER)


class Piece(NamedTuple):
    """Some segments' events, with those before and after that may pair with them."""

    events: Encoded
    opener: np.ndarray
    closer: np.ndarray
    time: np.ndarray  # in nanoseconds


class Scope(NamedTuple):
    """The cut as one location sees it."""

    begin: int
    end: int
    rules: np.ndarray
    layouts: np.ndarray
    comms: np.ndarray  # its mappings: local ids above global ones
    windows: np.ndarray


class Partners(NamedTuple):
    """What the cut holds of other locations. Judging uses up `split_ends`, and counts in `quotas`."""

    rank: int  # the location's
    kept_ranks: np.ndarray  # a mask; empty if all are kept
    # Sorted rows for the ends whose message crosses an edge: time, whether it sends, other rank, tag, size, and 1.
    split_ends: np.ndarray
    # Four rows: the series, sorted; the first part of each that is kept, and the end; and how many are judged.
    quotas: np.ndarray


@tight_kernel
def _touches(piece: Piece, scope: Scope, row: int) -> bool:
    """Whether a record, or any of what it opens, lies in the cut, were it not for other locations.

    What began earlier is reopened, except for requests and transfers, and for what should have ended and never does.
    """
    family, closer = scope.rules[piece.events.kinds[row], OPENS], piece.closer[row]
    if piece.time[row] >= scope.end:
        return False
    if closer >= 0 and 0 < family < _FIRST_REQUEST:
        return piece.time[closer] > scope.begin
    if closer >= 0 and (family == _RMA_TRANSFER or family == _IO_TRANSFER) and piece.time[closer] > scope.end:  # noqa: SIM109
        return False
    return piece.time[row] >= scope.begin or 0 < family < _FIRST_TRANSIENT


@rare_kernel
def _decode(events: Encoded, row: int, layouts: np.ndarray, fields: np.ndarray) -> None:
    kind, begin = locate(events.data, events.starts[row], events.starts[row + 1], layouts)
    read_fields(events.data, begin, events.starts[row + 1], layouts[kind], fields)


@tight_kernel
def _global_id(mapping: np.ndarray, local: int) -> int:
    at = find(mapping[0], 0, mapping.shape[1], local)
    return mapping[1, at] if at >= 0 else local


@tight_kernel
def _series_named(scope: Scope, closer_kind: int, local: int) -> int:
    if closer_kind == r.RMA_COLLECTIVE_END:
        return ON_WINDOW << SORT_SHIFT | _global_id(scope.windows, local) & _ID_MASK
    return (TEAM if closer_kind == r.TEAM_END else ON_COMM) << SORT_SHIFT | _global_id(scope.comms, local) & _ID_MASK


@rare_kernel
def _series(piece: Piece, scope: Scope, row: int, fields: np.ndarray) -> int:
    """The series of which a record opens a part. A thread's creation and its life are a series of one."""
    kinds, closer = piece.events.kinds, piece.closer[row]
    if kinds[row] == r.THREAD_CREATE or kinds[row] == r.THREAD_BEGIN:
        _decode(piece.events, row, scope.layouts, fields)
        if fields[1] != r.UNDEFINED:
            return THREAD << SORT_SHIFT | (_global_id(scope.comms, fields[0]) & 0xFFFFFF) << 32 | fields[1] & _ID_MASK
    elif closer >= 0 and scope.rules[kinds[closer], SERIES_FIELD] >= 0:
        _decode(piece.events, closer, scope.layouts, fields)
        return _series_named(scope, kinds[closer], fields[scope.rules[kinds[closer], SERIES_FIELD]])
    return NO_SERIES


@kernel
def series_parts(piece: Piece, scope: Scope, first: int, stop: int) -> np.ndarray:
    """For each part of a series that these rows open: the series, its time, and whether it touches the cut."""
    parts, fields, count = np.empty((stop - first, 3), np.int64), np.zeros(r.MAX_FIELDS, np.int64), 0
    for row in range(first, stop):
        if piece.closer[row] != NONE and piece.events.kinds[row] != r.ENTER:
            series = _series(piece, scope, row, fields)
            if series != NO_SERIES:
                parts[count, 0], parts[count, 1], parts[count, 2] = series, piece.time[row], _touches(piece, scope, row)
                count += 1
    return parts[:count]


@kernel
def counted_series(scope: Scope, keys: np.ndarray) -> np.ndarray:
    """The series for the keys that `pairing.outline` counts."""
    series = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        series[row] = _series_named(scope, keys[row] >> 32, keys[row] & _ID_MASK)
    return series


@kernel
def judge(piece: Piece, scope: Scope, partners: Partners, lookup: Lookup, decided: np.ndarray, stop: int) -> np.ndarray:
    """Whether each row is kept. The first ones are `decided` already. From `stop` on, only closers are kept."""
    kinds, kept = piece.events.kinds, np.zeros(len(piece.time), np.bool_)
    fields, fork = np.zeros(r.MAX_FIELDS, np.int64), -1
    for row in range(len(kinds)):
        kind, opener = kinds[row], piece.opener[row]
        inside = scope.begin <= piece.time[row] <= scope.end
        if row < len(decided):
            kept[row] = decided[row]
        elif kind == r.METRIC or kind == r.BUFFER_FLUSH or kind == r.MEASUREMENT:
            kept[row] = inside
        elif opener >= 0:
            kept[row] = kept[opener] and (inside or not scope.rules[kind, ONLY_REFERS])
        elif row >= stop:
            kept[row] = False
        elif kind == r.SEND or kind == r.ISEND or r.IRECV_REQUEST <= kind <= r.IRECV or kind == r.PROBE:
            kept[row] = _is_whole(piece, scope, partners, lookup, row, fields)
        elif opener != MISSING or kind == r.MRECV or kind == r.IMRECV:
            kept[row] = _touches(piece, scope, row) and (
                kind == r.ENTER or _in_quota(piece, scope, partners, row, fields)
            )
        if kind == r.FORK and row >= len(decided):
            fork = row
        elif kind == r.TEAM_BEGIN and fork >= 0:  # a fork goes with its team, which is the next to begin
            kept[fork] = kept[fork] and (kept[row] or row > piece.closer[fork] or (row >= stop and inside))
            fork = -1
    return kept


@rare_kernel
def _in_quota(piece: Piece, scope: Scope, partners: Partners, row: int, fields: np.ndarray) -> bool:
    series, quotas = _series(piece, scope, row, fields), partners.quotas
    if series == NO_SERIES:
        return True
    at = find(quotas[0], 0, quotas.shape[1], series)
    if at < 0:
        return False
    quotas[3, at] += 1
    return quotas[1, at] < quotas[3, at] <= quotas[2, at]


@rare_kernel
def _is_whole(piece: Piece, scope: Scope, partners: Partners, lookup: Lookup, row: int, fields: np.ndarray) -> bool:
    """Judge a message at its first record here: the send, the receive, or what posts the receive."""
    kinds, last = piece.events.kinds, row
    for _ in range(2):  # a matched probe may be followed by a request, and that by its completion
        posts = kinds[last] == r.IRECV_REQUEST or kinds[last] == r.PROBE or kinds[last] == r.IMRECV_REQUEST
        last = np.int64(piece.closer[last]) if posts and piece.closer[last] >= 0 else last  # type: ignore[assignment]
    kind, time, sends = kinds[last], piece.time[last], kinds[last] == r.SEND or kinds[last] == r.ISEND
    if not (sends or kind == r.RECV or kind == r.IRECV or kind == r.MRECV or kind == r.IMRECV):
        return _touches(piece, scope, row) and time <= scope.end  # it is cancelled, or never completed
    if not scope.begin <= time <= scope.end:
        return False
    _decode(piece.events, last, scope.layouts, fields)
    size = fields[1] if kind >= r.MRECV else fields[3]
    if kind >= r.MRECV:
        _decode(piece.events, row, scope.layouts, fields)
    comm = find(lookup.comm_ids, 0, len(lookup.comm_ids), _global_id(scope.comms, fields[1]))
    peer = world_rank(partners.rank, comm, fields[0], lookup)
    if len(partners.kept_ranks) and (peer < 0 or not partners.kept_ranks[peer]):
        return False
    return not _take_split_end(partners.split_ends, time, sends, peer, fields[2], size)


@tight_kernel
def _take_split_end(ends: np.ndarray, time: int, sends: bool, peer: int, tag: int, size: int) -> bool:
    low, high = 0, len(ends)
    while low < high:
        middle = (low + high) >> 1
        if ends[middle, 0] < time:
            low = middle + 1
        else:
            high = middle
    for row in range(low, len(ends)):
        end = ends[row]
        if end[0] != time:
            break
        if end[5] and end[1] == sends and end[2] == peer and end[3] == tag and end[4] == size:
            end[5] = 0
            return True
    return False
