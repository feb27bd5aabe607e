"""The compiled parser: a block of .prv lines in, the store's columns out."""

import threading

import numpy as np

from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.source import MAX_RECORD_LINE, Block
from traceprism.store.store import EVENTS, MESSAGES, OTHER, PAIRS, SIGNED_TYPES, STATES, UNSIGNED_VALUES
from traceprism.support.arrays import Columns, take
from traceprism.support.jit import rare_kernel, tight_kernel

MAX_TIME_NS = 2**62

# Notes on a line, as bits. The first two say how to read a field's bit pattern; the others are faults, by precedence.
NEGATIVE, HUGE, TOO_LONG, UNKNOWN_RECORD, NOT_A_NUMBER, TOO_LARGE = (1 << bit for bit in range(6))
FIELD_COUNT, BAD_TIME, NO_SUCH_THREAD, OUT_OF_RANGE = (1 << bit for bit in range(6, 10))
FAULTS = {
    TOO_LONG: f"the line is longer than the limit of {MAX_RECORD_LINE >> 20} MiB",
    UNKNOWN_RECORD: "not a Paraver record",
    NOT_A_NUMBER: "a field is not a whole number",
    TOO_LARGE: "a number does not fit in 64 bits",
    FIELD_COUNT: "a state must have 8 fields, an event 6 and then type:value pairs, and a message 15",
    BAD_TIME: "a time is negative or beyond 2^62 ns",
    NO_SUCH_THREAD: "the header declares no such application, task or thread",
    OUT_OF_RANGE: "a CPU, state, event type, size or tag is out of range",
}

U = np.uint64
_LAYOUTS = (STATES, EVENTS, PAIRS, MESSAGES)
_NEWLINE, _COLON, _MINUS, _COMMENT = b"\n:-#"


class BadRecordError(Exception):
    def __init__(self, at: int, cause: str) -> None:
        self.at, self.cause = at, cause


class _Buffers(threading.local):
    """A thread's room for parsed rows. It outlasts a shard, as fresh pages cost a tenth of the parsing."""

    capacity = 0

    def reserve(self, size: int) -> None:
        if size < self.capacity:
            return
        # Sized for the shortest text that yields a row. Pages that stay untouched cost no memory.
        self.capacity = size = size + 4096
        self.tables = [
            {name: np.empty(size // shortest + 1, dtype) for name, dtype in layout.columns.items()}
            for layout, shortest in zip(_LAYOUTS, (16, 4, 4, 30), strict=True)
        ]
        self.other = np.empty((size // 2 + 1, 3), np.int64)


_buffers = _Buffers()


def parse(block: Block, header: Header) -> dict[str, Columns]:
    """The result is valid until this thread parses again."""
    notes, at, *counts, others = _parse(*_arguments(block, header))
    if notes:
        raise BadRecordError(at, next(cause for fault, cause in FAULTS.items() if notes & fault))
    tables = {
        layout.name: take(columns, slice(count))
        for layout, columns, count in zip(_LAYOUTS, _buffers.tables, counts, strict=True)
    }
    texts = [block.text[begin:end].tobytes().strip() for _, begin, end in _buffers.other[:others]]
    return tables | {OTHER.name: {"time_ns": _buffers.other[:others, 0], "text": np.array(texts, object)}}


def erase_bad_lines(block: Block, header: Header) -> int:
    """Turn the bad lines of `block` into empty ones. Returns how many there were."""
    return _erase_bad_lines(*_arguments(block, header))


def _arguments(block: Block, header: Header) -> tuple:
    _buffers.reserve(len(block.text))
    outputs = *(tuple(columns.values()) for columns in _buffers.tables), _buffers.other
    return block.text, header.unit_ns, (header.first_rank, header.first_thread), outputs


@tight_kernel
def _skip_blanks(text: np.ndarray, at: np.uint64) -> np.uint64:
    while text[at] <= 32 and (text[at] == 32 or text[at] == 13 or text[at] == 9):
        at += U(1)
    return at


@rare_kernel
def _unusual_number(text: np.ndarray, at: np.uint64) -> tuple[np.int64, np.uint64, int]:
    """A number that is signed, missing or long enough to overflow."""
    negative = text[at] == _MINUS
    at += U(negative)
    start, value, notes = at, U(0), 0
    while 48 <= text[at] <= 57:
        digit = U(text[at] - 48)
        notes |= TOO_LARGE if value > (U(0xFFFFFFFFFFFFFFFF) - digit) // U(10) else 0
        value, at = value * U(10) + digit, at + U(1)
    notes |= NOT_A_NUMBER * (at == start)
    if negative and value:
        return np.int64(U(0) - value), at, notes | NEGATIVE | TOO_LARGE * (value > U(1) << U(63))
    return np.int64(value), at, notes | HUGE * (value >> U(63) != 0)


@tight_kernel
def _field(text: np.ndarray, at: np.uint64, often_long: bool) -> tuple[np.int64, np.uint64, int]:
    """The bit pattern of the number after the colon at `at`, where it ends, and notes on it."""
    if text[at] != _COLON:
        return np.int64(0), at, FIELD_COUNT
    start = at = at + U(1)
    value = U(0)
    if often_long and at + U(8) <= U(len(text)):  # times and event types: try eight digits at once, in one word
        for byte in range(8):
            value |= U(text[at + U(byte)]) << U(8 * byte)
        value ^= U(0x3030303030303030)
        if ((value + U(0x7676767676767676)) | value) & U(0x8080808080808080):
            value = U(0)
        else:
            value = (value * U(10 * 2**8 + 1) >> U(8)) & U(0x00FF00FF00FF00FF)
            value = (value * U(100 * 2**16 + 1) >> U(16)) & U(0x0000FFFF0000FFFF)
            value, at = value * U(10_000 * 2**32 + 1) >> U(32), at + U(8)
    while U(text[at]) - U(48) < U(10):
        value, at = value * U(10) + (U(text[at]) - U(48)), at + U(1)
    if at - start - U(1) >= U(18):
        return _unusual_number(text, start)
    return np.int64(value), at, 0


@tight_kernel
def _time(text: np.ndarray, at: np.uint64, unit_ns: int, limit: int) -> tuple[np.int64, np.uint64, int]:
    value, at, notes = _field(text, at, True)
    return value * unit_ns, at, notes | (BAD_TIME if U(value) > U(limit) else 0)


@tight_kernel
def _place(text: np.ndarray, at: np.uint64, firsts: tuple) -> tuple[np.int64, np.int64, np.uint64, int]:
    """The CPU and the dense thread number in the next four fields."""
    first_rank, first_thread = firsts
    cpu, at, notes = _field(text, at, False)
    application, at, more = _field(text, at, False)
    task, at, more_still = _field(text, at, False)
    thread, at, last = _field(text, at, False)
    notes |= more | more_still | last | OUT_OF_RANGE * (cpu != np.int32(cpu))
    if 0 < application < len(first_rank):
        rank = first_rank[U(application - 1)] + task - 1
        if task > 0 and 0 <= rank < first_rank[U(application)]:
            dense = first_thread[U(rank)] + thread - 1
            if thread > 0 and 0 <= dense < first_thread[U(rank + 1)]:
                return cpu, dense, at, notes
    return cpu, np.int64(0), at, notes | NO_SUCH_THREAD


@tight_kernel
def _event_pairs(
    text: np.ndarray, at: np.uint64, pairs: tuple, n_pairs: np.uint64
) -> tuple[np.uint64, np.uint64, int, int]:
    """Append the pairs from `at` that one row can hold: it reads all its values one way, and all its types one way.

    Returns where they end, the new number of pairs, the row's `signs`, and any faults.
    """
    signs = settled = 0
    while True:
        event_type, after, type_notes = _field(text, at, True)
        value, after, value_notes = _field(text, after, False)
        if type_notes | value_notes | event_type >> 31:
            faults = (type_notes | value_notes) & ~(NEGATIVE | HUGE)
            if faults or type_notes & HUGE or not -(1 << 31) <= event_type < 1 << 32:
                return after, n_pairs, signs, faults or OUT_OF_RANGE
            needs = UNSIGNED_VALUES * (value_notes == HUGE) + SIGNED_TYPES * (type_notes == NEGATIVE)
            matters = UNSIGNED_VALUES * (value_notes != 0) + SIGNED_TYPES * (event_type >> 31 != 0)
            if (needs ^ signs) & matters & settled:
                return at, n_pairs, signs, 0
            signs, settled = signs | needs, settled | matters
        pairs[0][n_pairs], pairs[1][n_pairs] = event_type, value
        at, n_pairs = after, n_pairs + U(1)
        if text[at] != _COLON:
            return at, n_pairs, signs, 0


@rare_kernel
def _message_rest(
    text: np.ndarray, at: np.uint64, unit_ns: int, firsts: tuple, messages: tuple, row: np.uint64
) -> tuple[np.uint64, int]:
    """Fill in a message from its physical send on."""
    limit = MAX_TIME_NS // unit_ns
    messages[3][row], at, sent = _time(text, at, unit_ns, limit)
    messages[5][row], messages[4][row], at, placed = _place(text, at, firsts)
    messages[6][row], at, posted = _time(text, at, unit_ns, limit)
    messages[7][row], at, received = _time(text, at, unit_ns, limit)
    messages[8][row], at, sized = _field(text, at, False)
    messages[9][row], at, tagged = _field(text, at, False)
    return at, sent | placed | posted | received | sized | tagged


@tight_kernel
def _parse(text: np.ndarray, unit_ns: int, firsts: tuple, outputs: tuple) -> tuple:
    """Returns the faults of the first bad line and its offset, then the rows written to each output."""
    states, events, pairs, messages, other = outputs
    n_states = n_events = n_pairs = n_messages = n_other = at = line = U(0)
    time, notes, limit, one = np.int64(0), 0, MAX_TIME_NS // unit_ns, U(1)

    while at < U(len(text)) and not notes:
        line, at = at, _skip_blanks(text, at)
        record = text[at] - 48 if text[at] != _NEWLINE and text[at + one] == _COLON else -1
        if 1 <= record <= 4:
            cpu, thread, at, placed = _place(text, at + one, firsts)
            time, at, notes = _time(text, at, unit_ns, limit)
            notes |= placed
        elif text[at] != _COMMENT and text[at] != _NEWLINE and (record + 48) | 32 != 99 and (record + 48) | 32 != 105:
            notes = UNKNOWN_RECORD  # not a comment, an empty line or a communicator (c: or i:) either

        if record == 2:
            while True:
                at, total, signs, faults = _event_pairs(text, at, pairs, n_pairs)
                events[0][n_events], events[1][n_events], events[2][n_events] = thread, cpu, time
                events[3][n_events], events[4][n_events] = total - n_pairs, signs
                n_events, n_pairs, notes = n_events + one, total, notes | faults
                if faults or text[at] != _COLON:
                    break
        elif record == 1:
            states[0][n_states], states[1][n_states], states[2][n_states] = thread, cpu, time
            states[3][n_states], at, ended = _time(text, at, unit_ns, limit)
            state, at, named = _field(text, at, False)
            states[4][n_states], n_states = state, n_states + one
            notes |= ended | named | OUT_OF_RANGE * (state != np.int32(state))
        elif record == 3:
            messages[0][n_messages], messages[1][n_messages], messages[2][n_messages] = thread, cpu, time
            at, more = _message_rest(text, at, unit_ns, firsts, messages, n_messages)
            n_messages, notes = n_messages + one, notes | more
        elif text[at] != _NEWLINE or record == 4:
            while text[at] != _NEWLINE:
                at += one
            other[n_other, 0], other[n_other, 1], other[n_other, 2] = time, line, at
            n_other += one

        at = _skip_blanks(text, at)
        if text[at] != _NEWLINE:
            notes |= NOT_A_NUMBER if text[at] != _COLON else 0 if notes & ~(NEGATIVE | HUGE) else FIELD_COUNT
        notes = (
            notes & ~(NEGATIVE | HUGE)
            | OUT_OF_RANGE * (notes & HUGE != 0)
            | (TOO_LONG if at - line > U(MAX_RECORD_LINE) else 0)
        )
        at += one

    return notes, line, n_states, n_events, n_pairs, n_messages, n_other


@rare_kernel
def _erase_bad_lines(text: np.ndarray, unit_ns: int, firsts: tuple, outputs: tuple) -> int:
    erased = at = 0
    while True:
        found = _parse(text[at:], unit_ns, firsts, outputs)
        if not found[0]:
            return erased
        at, erased = at + np.int64(found[1]), erased + 1  # type: ignore[assignment]
        while text[at] != _NEWLINE:
            text[at], at = _NEWLINE, at + 1


@tight_kernel
def count_values(types: np.ndarray, values: np.ndarray, wanted: tuple[int, int], counts: np.ndarray) -> None:
    """Add to `counts[n, value]` the events of type `wanted[n]`. Values beyond its width are left out."""
    for pair in range(len(types)):
        if (types[pair] == wanted[0] or types[pair] == wanted[1]) and U(values[pair]) < U(counts.shape[1]):
            counts[U(types[pair] == wanted[1]), U(values[pair])] += 1
