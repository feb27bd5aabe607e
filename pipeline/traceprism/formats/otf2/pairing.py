"""Which of a location's records belong together: an entry and its exit, a request and its completion, and so on.

A record that begins something is an *opener*, and the one that ends it its *closer*. A stretch's *outline* is those of
its records that may pair with one outside it. Outlines are tiny, and pairing them gives the same pairs across
stretches as pairing all records would. That is how a cut learns what is open at its edges without reading the rest.
"""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import number, read_fields
from traceprism.formats.otf2.encoded import Encoded, locate
from traceprism.support.arrays import mix
from traceprism.support.jit import kernel, rare_kernel, tight_kernel

U = np.uint64
NONE, MISSING = -2, -1  # in place of a partner: the record takes none, or it has none among these records
_RECENT_SERIES = 16  # more communicators than a loop usually takes turns on
_MAX_SEARCH = 1024  # openers tried for one closer, so that no input takes quadratic time


class Family(IntEnum):
    """Records pair only within one family."""

    REGION = 1
    CONTEXT = auto()
    PROGRAM = auto()
    FORK = auto()
    TEAM = auto()
    THREAD = auto()
    CHILD = auto()  # a thread, as its creator sees it
    COMM = auto()
    WINDOW = auto()
    HANDLE = auto()
    COLLECTIVE = auto()
    RMA_COLLECTIVE = auto()
    LOCK = auto()
    RMA_LOCK = auto()
    IO_LOCK = auto()
    REQUEST = auto()
    PROBED = auto()  # a message that a matched probe has taken off the queue
    RMA_TRANSFER = auto()
    IO_TRANSFER = auto()
    # A record of these holds until the next of its kind, so it is both closer and opener.
    METRIC = auto()
    MEASUREMENT = auto()
    FLUSH = auto()


# By family: its openers, its closers, and the records that refer to it in between. Each has the letters of its first
# fields (see `records`), in capitals for those that tell one pair from another.
_FAMILIES: dict[Family, tuple[dict[int, str], ...]] = {
    Family.REGION: ({r.ENTER: "O"}, {r.LEAVE: "O"}),
    Family.CONTEXT: ({r.CONTEXT_ENTER: ""}, {r.CONTEXT_LEAVE: ""}),
    Family.PROGRAM: ({r.PROGRAM_BEGIN: ""}, {r.PROGRAM_END: ""}),
    Family.FORK: ({r.FORK: "b", r.OMP_FORK: "o"}, {r.JOIN: "", r.OMP_JOIN: ""}),
    Family.TEAM: ({r.TEAM_BEGIN: "N"}, {r.TEAM_END: "N"}),
    Family.THREAD: ({r.THREAD_BEGIN: "nn"}, {r.THREAD_END: ""}),
    Family.CHILD: ({r.THREAD_CREATE: "NN"}, {r.THREAD_WAIT: "NN"}),
    Family.COMM: ({r.COMM_CREATE: "N"}, {r.COMM_DESTROY: "N"}),
    Family.WINDOW: ({r.WIN_CREATE: "N"}, {r.WIN_DESTROY: "N"}),
    Family.HANDLE: ({r.IO_CREATE: "N", r.IO_DUPLICATE: "nN"}, {r.IO_DESTROY: "N"}),
    Family.COLLECTIVE: ({r.COLLECTIVE_BEGIN: ""}, {r.COLLECTIVE_END: "bn"}),
    Family.RMA_COLLECTIVE: ({r.RMA_COLLECTIVE_BEGIN: ""}, {r.RMA_COLLECTIVE_END: "bnn"}),
    Family.LOCK: ({r.ACQUIRE_LOCK: "bN", r.OMP_ACQUIRE: "N"}, {r.RELEASE_LOCK: "bN", r.OMP_RELEASE: "N"}),
    Family.RMA_LOCK: ({r.RMA_REQUEST_LOCK: "NNN", r.RMA_ACQUIRE_LOCK: "NNN"}, {r.RMA_RELEASE_LOCK: "NNN"}),
    Family.IO_LOCK: ({r.IO_ACQUIRE: "N"}, {r.IO_RELEASE: "N"}),
    Family.REQUEST: (
        {r.ISEND: "nnnnN", r.IRECV_REQUEST: "O", r.ICOLLECTIVE_REQUEST: "N", r.IMRECV_REQUEST: "nN"},
        {r.ISEND_COMPLETE: "O", r.IRECV: "nnnnN", r.ICOLLECTIVE_COMPLETE: "bnnnnN", r.IMRECV: "Nn", r.CANCELLED: "O"},
        {r.REQUEST_TEST: "O"},
    ),
    Family.PROBED: ({r.PROBE: "nnnN"}, {r.MRECV: "Nn", r.IMRECV_REQUEST: "Nn"}),
    Family.RMA_TRANSFER: (
        {r.RMA_PUT: "NnnN", r.RMA_GET: "NnnN", r.RMA_ATOMIC: "NnbnnN"},
        {r.RMA_DONE_BLOCKING: "NN", r.RMA_DONE: "NN"},
        {r.RMA_TEST: "NN"},
    ),
    Family.IO_TRANSFER: (
        {r.IO_BEGIN: "NbnnN"},
        {r.IO_COMPLETE: "NnN", r.IO_CANCELLED: "NN"},
        {r.IO_TEST: "NN", r.IO_ISSUED: "NN"},
    ),
    Family.METRIC: ({r.METRIC: "N"}, {r.METRIC: "N"}),
    Family.MEASUREMENT: ({r.MEASUREMENT: "b"}, {r.MEASUREMENT: "b"}),
    Family.FLUSH: ({r.BUFFER_FLUSH: "q"}, {r.BUFFER_FLUSH: "q"}),
}
LAYOUTS = r.layouts(
    r.EVENT_FIELDS
    | r.UNREAD_WITHOUT_LENGTH
    | {kind: text.lower() for roles in _FAMILIES.values() for kinds in roles for kind, text in kinds.items()}
)
# Columns of the rules, which have a row per kind of record. A key is a mask of fields.
OPENS, OPEN_KEY, CLOSES, CLOSE_KEY, ONLY_REFERS, ALWAYS_OUTLINED, SERIES_FIELD = range(7)
# What several locations do together, by the closer's kind: the field with the communicator, window or team.
SERIES_FIELDS = {r.COLLECTIVE_END: 1, r.ICOLLECTIVE_COMPLETE: 1, r.RMA_COLLECTIVE_END: 2, r.TEAM_END: 0}
_ALWAYS_OUTLINED = [r.IMRECV_REQUEST, r.IMRECV, r.THREAD_CREATE, r.THREAD_BEGIN, r.THREAD_WAIT, r.THREAD_END]


def pairing_rules(counts: Mapping[str, int]) -> np.ndarray:
    """The rules for an archive that has these counts of each kind of event.

    Some tracers record no completions. Their requests open nothing, or outlines would grow with the run.
    """
    rules = np.zeros((256, SERIES_FIELD + 1), np.int64)
    for family, roles in _FAMILIES.items():
        for role, kinds in enumerate(roles):
            for kind, letters in kinds.items():
                key = sum(letter.isupper() << place for place, letter in enumerate(letters))
                rules[kind, [CLOSES, CLOSE_KEY, ONLY_REFERS] if role else [OPENS, OPEN_KEY]] = (
                    (family, key, role - 1) if role else (family, key)
                )
    rules[_ALWAYS_OUTLINED, ALWAYS_OUTLINED], rules[:, SERIES_FIELD] = 1, -1
    rules[list(SERIES_FIELDS), SERIES_FIELD] = list(SERIES_FIELDS.values())
    for opener, closer in ((r.ISEND, r.ISEND_COMPLETE), (r.IRECV_REQUEST, r.IRECV)):
        if not counts.get(r.EVENT_NAMES[closer]):
            rules[opener, OPENS] = 0
    return rules


class Pairs(NamedTuple):
    """For each record, the rows of its partners."""

    opener: np.ndarray
    closer: np.ndarray


def pair(events: Encoded, rules: np.ndarray) -> Pairs:
    """A closer belongs to the latest open record of its family and key."""
    return Pairs(*_pair(events.data, events.starts, events.kinds, rules, LAYOUTS))


def outline(events: Encoded, rules: np.ndarray) -> tuple[Encoded, np.ndarray]:
    """The outline, and rows that count the collectives and teams which it leaves out.

    A row is a series, as its closer's kind << 32 | its local id, and a count. A series may have several rows.
    """
    rows, counts = _outline(events.data, events.starts, events.kinds, rules, LAYOUTS, *pair(events, rules))
    return events.take(rows), counts


@kernel
def _pair(
    data: np.ndarray, starts: np.ndarray, kinds: np.ndarray, rules: np.ndarray, layouts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count, buckets = len(kinds), 64
    while buckets < count // 16:
        buckets *= 2
    links, keys = np.empty((3, count), np.int32), np.empty(count, np.int64)
    fields = np.zeros(r.MAX_FIELDS, np.int64)
    _link(data, starts, kinds, rules, layouts, np.full(buckets, MISSING, np.int32), keys, links, fields)
    return links[0], links[1]


@rare_kernel
def _link(
    data: np.ndarray,
    starts: np.ndarray,
    kinds: np.ndarray,
    rules: np.ndarray,
    layouts: np.ndarray,
    latest: np.ndarray,
    keys: np.ndarray,
    links: np.ndarray,
    fields: np.ndarray,
) -> None:
    """The open records are in a hash table: `latest` has each bucket's last one, and `earlier` the one before each."""
    opener, closer, earlier = links[0], links[1], links[2]
    for row in range(len(kinds)):
        rule, start, end, key = rules[kinds[U(row)]], starts[U(row)], starts[U(row + 1)], 0
        opener[row] = closer[row] = NONE
        if rule[CLOSES]:
            key = _key(data, start, end, layouts, rule[CLOSES], rule[CLOSE_KEY], fields)
            opener[row] = found = _search(latest, earlier, keys, key, not rule[ONLY_REFERS])
            if found >= 0 and not rule[ONLY_REFERS]:
                closer[U(found)] = row
        if rule[OPENS]:
            if rule[OPENS] != rule[CLOSES]:
                key = _key(data, start, end, layouts, rule[OPENS], rule[OPEN_KEY], fields)
            if kinds[row] != r.PROBE or fields[3] != r.UNDEFINED:  # a plain probe takes no message
                bucket = U(key & (len(latest) - 1))
                keys[row], closer[row], earlier[row] = key, MISSING, latest[bucket]
                latest[bucket] = row


@tight_kernel
def _search(latest: np.ndarray, earlier: np.ndarray, keys: np.ndarray, key: int, remove: bool) -> int:
    """The row of the latest open record with this key, or MISSING."""
    bucket, later = U(key & (len(latest) - 1)), MISSING
    found = np.int64(latest[bucket])
    for _ in range(_MAX_SEARCH):
        if found < 0:
            break
        if keys[U(found)] == key:
            if remove and later < 0:
                latest[bucket] = earlier[U(found)]
            elif remove:
                earlier[U(later)] = earlier[U(found)]
            return found  # type: ignore[return-value]
        later = found  # type: ignore[assignment]
        found = np.int64(earlier[U(found)])
    return MISSING


@tight_kernel
def _key(
    data: np.ndarray, start: int, end: int, layouts: np.ndarray, family: int, mask: int, fields: np.ndarray
) -> int:
    """A hash of the family and of the fields in `mask`."""
    kind, begin = locate(data, start, end, layouts)
    if mask <= 1:
        return mix(family, number(data, begin)[0] * mask)
    read_fields(data, begin, end, layouts[kind], fields)
    key = family
    for field in range(r.MAX_FIELDS):
        if mask >> field & 1:
            key = mix(key, fields[field])
    return key


@kernel
def _outline(
    data: np.ndarray,
    starts: np.ndarray,
    kinds: np.ndarray,
    rules: np.ndarray,
    layouts: np.ndarray,
    opener: np.ndarray,
    closer: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rows, counts = np.empty(len(kinds), np.int64), np.empty((len(kinds), 2), np.int64)
    fields, outlined, counted = np.zeros(r.MAX_FIELDS, np.int64), 0, 0
    for row in range(len(kinds)):
        kind = kinds[row]
        unpaired = closer[row] == MISSING or (opener[row] == MISSING and not rules[kind, ONLY_REFERS])
        if (
            unpaired
            or rules[kind, ALWAYS_OUTLINED]
            or (closer[row] >= 0 and rules[kinds[closer[row]], ALWAYS_OUTLINED])
        ):
            rows[outlined], outlined = row, outlined + 1
        elif rules[kind, SERIES_FIELD] >= 0:
            begin = locate(data, starts[row], starts[row + 1], layouts)[1]
            if read_fields(data, begin, starts[row + 1], layouts[kind], fields):
                series = np.int64(kind) << 32 | fields[rules[kind, SERIES_FIELD]] & 0xFFFFFFFF
                counted = _count(counts, counted, series)
    return rows[:outlined], counts[:counted]


@tight_kernel
def _count(counts: np.ndarray, used: int, series: int) -> int:
    """Add one to a recent row of the series, or else start a row. Returns the number of rows."""
    for row in range(max(used - _RECENT_SERIES, 0), used):
        if counts[row, 0] == series:
            counts[row, 1] += 1
            return used
    counts[used, 0], counts[used, 1] = series, 1
    return used + 1
