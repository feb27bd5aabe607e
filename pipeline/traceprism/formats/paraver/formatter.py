"""The compiled formatter: the store's columns in, .prv lines in time order out."""

import numpy as np

from traceprism.store.store import EVENTS, MESSAGES, PAIRS, SIGNED_TYPES, STATES, UNSIGNED_VALUES
from traceprism.store.stream import Records
from traceprism.support.arrays import length, offsets
from traceprism.support.jit import tight_kernel

U = np.uint64
_FIELD = 21  # the longest number and its colon


def format_records(records: Records, object_ids: np.ndarray, *, origin_ns: int = 0, unit_ns: int = 1) -> memoryview:
    """At one time, states come first, then events, messages and other lines."""
    states, events, pairs, messages = (
        tuple(np.ascontiguousarray(columns[name], dtype) for name, dtype in layout.columns.items())
        for layout, columns in zip((STATES, EVENTS, PAIRS, MESSAGES), vars(records).values(), strict=False)
    )
    times = [states[2], events[2], messages[2], records.other["time_ns"]]
    lines = np.frombuffer(bytearray(b"".join(records.other["text"])), np.uint8)
    other = lines, offsets(np.array([len(text) for text in records.other["text"]], np.int32))
    fields = 8 * len(times[0]) + 6 * len(times[1]) + 2 * length(records.pairs) + 15 * len(times[2]) + len(times[3])
    text = np.empty(_FIELD * fields + len(lines), np.uint8)
    order = np.argsort(np.concatenate(times), kind="stable")
    tables = states, (*events, offsets(events[3])), pairs, messages, other
    return text.data[: _format(order, *tables, object_ids, origin_ns, unit_ns, text)]


@tight_kernel
def _put(text: np.ndarray, at: int, value: int, unsigned: bool) -> int:
    """Write a number and a colon."""
    rest = U(value)
    if value < 0 and not unsigned:
        text[U(at)], at, rest = 45, at + 1, U(0) - rest
    digits, limit = 1, U(10)
    while digits < 20 and rest >= limit:
        digits, limit = digits + 1, limit * U(10)
    for place in range(at + digits - 1, at - 1, -1):
        text[U(place)], rest = U(48) + rest % U(10), rest // U(10)
    text[U(at + digits)] = 58
    return at + digits + 1


@tight_kernel
def _format(
    order: np.ndarray,
    states: tuple,
    events: tuple,
    pairs: tuple,
    messages: tuple,
    other: tuple,
    ids: np.ndarray,
    origin: int,
    unit: int,
    text: np.ndarray,
) -> int:
    first_event = len(states[0])
    first_message = first_event + len(events[0])
    first_other = first_message + len(messages[0])
    at = 0
    for row in order:
        if row >= first_other:
            for position in range(other[1][row - first_other], other[1][row - first_other + 1]):
                text[at], at = other[0][position], at + 1
            text[at], at = 10, at + 1
            continue
        record = 1 + (row >= first_event) + (row >= first_message)
        text[at], text[at + 1], at = 48 + record, 58, at + 2
        for side in range(1 + (record == 3)):
            if record == 1:
                thread, cpu, begin, end = states[0][row], states[1][row], states[2][row], states[3][row]
            elif record == 2:
                row -= first_event
                thread, cpu, begin, end = events[0][row], events[1][row], events[2][row], 0
            elif side == 0:
                row -= first_message
                thread, cpu, begin, end = messages[0][row], messages[1][row], messages[2][row], messages[3][row]
            else:
                thread, cpu, begin, end = messages[4][row], messages[5][row], messages[6][row], messages[7][row]
            begin, end = begin - origin, end - origin
            if unit != 1:
                begin, end = begin // unit, end // unit
            fields = np.int64(cpu), ids[thread, 0], ids[thread, 1], ids[thread, 2], begin, end
            for position in range(6 - (record == 2)):
                at = _put(text, at, fields[position], False)  # type: ignore[arg-type]
        if record == 1:
            at = _put(text, at, np.int64(states[4][row]), False)  # type: ignore[arg-type]
        elif record == 3:
            at = _put(text, _put(text, at, messages[8][row], False), messages[9][row], False)
        else:
            signs = events[4][row]
            for pair in range(events[5][row], events[5][row + 1]):
                event_type = np.int64(np.int32(pairs[0][pair])) if signs & SIGNED_TYPES else np.int64(pairs[0][pair])
                at = _put(text, at, event_type, False)  # type: ignore[arg-type]
                at = _put(text, at, pairs[1][pair], signs & UNSIGNED_VALUES != 0)
        text[at - 1] = 10
    return at
