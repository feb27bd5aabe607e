"""The compiled parser: a block of .prv lines in, the store's columns out."""

import numpy as np

from traceprism.arrays import EMPTY_SLOT, Columns, find_slot, hash_slots
from traceprism.jit import tight_kernel
from traceprism.paraver.header import Header
from traceprism.paraver.source import MAX_RECORD_LINE, Block
from traceprism.store.store import EVENTS, MESSAGES, OTHER, PAIRS, SIGNED_TYPES, STATES, UNSIGNED_VALUES

MAX_TIME_NS = 2**62
MAX_DISTINCT = 1 << 16  # event types, and states

OK, NOT_A_NUMBER, TOO_LARGE, UNKNOWN_RECORD, STATE_FIELDS, EVENT_FIELDS, MESSAGE_FIELDS = range(7)
NO_SUCH_THREAD, BAD_TIME, OUT_OF_RANGE, TOO_LONG = range(7, 11)
CAUSES = {
    NOT_A_NUMBER: "a field is not a whole number",
    TOO_LARGE: "a number does not fit in 64 bits",
    UNKNOWN_RECORD: "not a Paraver record",
    STATE_FIELDS: "a state record must have 8 fields",
    EVENT_FIELDS: "an event record must have 6 fields and then type:value pairs",
    MESSAGE_FIELDS: "a message record must have 15 fields",
    NO_SUCH_THREAD: "the header declares no such application, task or thread",
    BAD_TIME: "a time is negative or beyond 2^62 ns",
    OUT_OF_RANGE: "a CPU, state, event type, size or tag is out of range",
    TOO_LONG: f"the line is longer than the limit of {MAX_RECORD_LINE >> 20} MiB",
}

U = np.uint64
_LAYOUTS = (STATES, EVENTS, PAIRS, MESSAGES)
_MAX_FIELDS = MAX_RECORD_LINE // 2 + 16
_NEWLINE, _COLON, _MINUS = b"\n:-"
_NEGATIVE, _HUGE = 1, 2  # a field's bit pattern is that of a negative number, or of one from 2^63 up


class BadRecordError(Exception):
    def __init__(self, at: int, cause: str) -> None:
        self.at, self.cause = at, cause


class Parser:
    """Parses blocks into buffers that it reuses: a result is valid until the next call."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._capacity = 0

    def parse(self, block: Block) -> dict[str, Columns]:
        if len(block.text) > self._capacity:
            self._allocate(len(block.text) + 4096)
        header, scratch = self._header, (np.empty(_MAX_FIELDS, np.int64), np.zeros(_MAX_FIELDS, np.uint8))
        outputs = (*(tuple(columns.values()) for columns in self._buffers), self._other)
        cause, at, *counts, others = _parse(
            block.text, header.unit_ns, header.first_rank, header.first_thread, outputs, scratch
        )
        if cause:
            raise BadRecordError(at, CAUSES[cause])
        tables = {
            layout.name: {name: column[:count] for name, column in columns.items()}
            for layout, columns, count in zip(_LAYOUTS, self._buffers, counts, strict=True)
        }
        texts = [block.text[begin:end].tobytes().strip() for _, begin, end in self._other[:others]]
        return tables | {OTHER.name: {"time_ns": self._other[:others, 0], "text": np.array(texts, object)}}

    def _allocate(self, size: int) -> None:
        # Sized for the shortest text that yields a row. Pages that stay untouched cost no memory.
        self._buffers = [
            {name: np.empty(size // shortest + 1, dtype) for name, dtype in layout.columns.items()}
            for layout, shortest in zip(_LAYOUTS, (16, 4, 4, 30), strict=True)
        ]
        self._other, self._capacity = np.empty((size // 2 + 1, 3), np.int64), size


@tight_kernel
def _is_blank(character: int) -> bool:
    return character == 32 or character == 13 or character == 9


@tight_kernel
def _thread(application: int, task: int, thread: int, first_rank: np.ndarray, first_thread: np.ndarray) -> int:
    """The dense thread number, or -1."""
    if not 0 < application < len(first_rank):
        return -1
    rank = first_rank[U(application - 1)] + task - 1
    if task < 1 or not 0 <= rank < first_rank[U(application)]:
        return -1
    dense = first_thread[U(rank)] + thread - 1
    return dense if thread > 0 and 0 <= dense < first_thread[U(rank + 1)] else -1


@tight_kernel
def _unusual_field(text: np.ndarray, at: np.uint64) -> tuple[int, np.uint64, np.uint64, int]:
    """The cause of failure, bit pattern, end and sign of a field that is signed or has over 18 digits."""
    negative = text[at] == _MINUS
    at += U(negative)
    start, value = at, U(0)
    while 48 <= text[at] <= 57:
        digit = U(text[at] - 48)
        if value > (U(0xFFFFFFFFFFFFFFFF) - digit) // U(10):
            return TOO_LARGE, value, at, 0
        value, at = value * U(10) + digit, at + U(1)
    if at == start:
        return NOT_A_NUMBER, value, at, 0
    if negative and value:
        return TOO_LARGE if value > U(1) << U(63) else OK, U(0) - value, at, _NEGATIVE
    return OK, value, at, _HUGE if value >> U(63) else 0


@tight_kernel
def _parse(
    text: np.ndarray,
    unit_ns: int,
    first_rank: np.ndarray,
    first_thread: np.ndarray,
    outputs: tuple,
    scratch: tuple,
) -> tuple[int, int, int, int, int, int, int]:
    """Returns the cause of failure and its line's offset, then the rows written to each output."""
    (fields, signs), (states, events, pairs, messages, other) = scratch, outputs
    state_thread, state_cpu, state_begin, state_end, state_id = states
    event_thread, event_cpu, event_time, event_pairs, event_signs = events
    pair_type, pair_value = pairs
    sender, sender_cpu, logical_send, physical_send, receiver, receiver_cpu = messages[:6]
    logical_receive, physical_receive, message_size, tag = messages[6:]
    n_states = n_events = n_pairs = n_messages = n_other = U(0)
    latest, time_limit, one = 0, U(MAX_TIME_NS // unit_ns), U(1)
    at, line, cause = U(0), U(0), OK

    while at < U(len(text)) and cause == OK:
        while _is_blank(text[at]):
            at += one
        line = at
        if not 48 <= text[at] <= 57:
            first = text[at]
            while text[at] != _NEWLINE:
                at += one
            if first == 35 or ((first | 32 == 99 or first | 32 == 105) and text[line + one] == _COLON):  # "#", c:, i:
                other[n_other, 0], other[n_other, 1], other[n_other, 2] = latest, line, at
                n_other += one
            elif first != _NEWLINE:
                cause = UNKNOWN_RECORD
            at += one
            continue

        count, signed = U(0), False
        while True:
            start, value = at, U(0)
            while U(text[at]) - U(48) < U(10):
                value, at = value * U(10) + (U(text[at]) - U(48)), at + one
            if at - start - one >= U(18):  # no digits, or enough to overflow
                cause, value, at, signs[count] = _unusual_field(text, start)
                signed = True
                if cause:
                    break
            fields[count] = value
            count += one
            if text[at] != _COLON or at - line > U(MAX_RECORD_LINE):
                break
            at += one
        while _is_blank(text[at]):
            at += one
        if cause == OK and (text[at] != _NEWLINE or at - line > U(MAX_RECORD_LINE)):
            cause = TOO_LONG if at - line > U(MAX_RECORD_LINE) else NOT_A_NUMBER
        at += one
        if cause:
            break

        record = fields[0]
        if not 1 <= record <= 4 or (record == 4 and count < U(6)):
            cause = UNKNOWN_RECORD
        elif record == 1 and count != U(8):
            cause = STATE_FIELDS
        elif record == 2 and (count < U(8) or count & one):
            cause = EVENT_FIELDS
        elif record == 3 and count != U(15):
            cause = MESSAGE_FIELDS
        elif U(fields[5]) > time_limit or (record & 1 and U(fields[6]) > time_limit):
            cause = BAD_TIME
        elif fields[1] != np.int32(fields[1]) or signs[1] == _HUGE:
            cause = OUT_OF_RANGE
        thread = _thread(fields[2], fields[3], fields[4], first_rank, first_thread) if cause == OK else 0
        if thread < 0:
            cause = NO_SUCH_THREAD
        if cause:
            break
        latest = fields[5] * unit_ns

        if record == 2:
            first_pair, reading, spread = n_pairs, 0, 0
            for field in range(6, np.int64(count), 2):
                event_type = fields[U(field)]
                if signed:
                    # A row reads all its values one way and all its types one way; a pair that differs starts another.
                    type_sign, value_sign = signs[field], signs[field + 1]
                    if type_sign == _HUGE or event_type < -(1 << 31):
                        cause = OUT_OF_RANGE
                    needs = UNSIGNED_VALUES * (value_sign == _HUGE) + SIGNED_TYPES * (type_sign == _NEGATIVE)
                    matters = UNSIGNED_VALUES * (value_sign != 0) + SIGNED_TYPES * (event_type >> 31 != 0)
                    if (needs ^ reading) & matters & spread:
                        event_thread[n_events], event_cpu[n_events], event_time[n_events] = thread, fields[1], latest
                        event_pairs[n_events], event_signs[n_events] = n_pairs - first_pair, reading
                        n_events, first_pair, reading, spread = n_events + one, n_pairs, 0, 0
                    reading, spread = reading | needs, spread | matters
                if event_type >= 1 << 32:
                    cause = OUT_OF_RANGE
                pair_type[n_pairs], pair_value[n_pairs] = event_type, fields[U(field + 1)]
                n_pairs += one
            event_thread[n_events], event_cpu[n_events], event_time[n_events] = thread, fields[1], latest
            event_pairs[n_events], event_signs[n_events] = n_pairs - first_pair, reading
            n_events += one
        elif record == 1:
            if fields[7] != np.int32(fields[7]) or signs[7] == _HUGE:
                cause = OUT_OF_RANGE
            state_thread[n_states], state_cpu[n_states], state_id[n_states] = thread, fields[1], fields[7]
            state_begin[n_states], state_end[n_states] = latest, fields[6] * unit_ns
            n_states += one
        elif record == 3:
            partner = _thread(fields[8], fields[9], fields[10], first_rank, first_thread)
            if partner < 0:
                cause = NO_SUCH_THREAD
            elif U(fields[11]) > time_limit or U(fields[12]) > time_limit:
                cause = BAD_TIME
            elif fields[7] != np.int32(fields[7]) or (signs[7] | signs[13] | signs[14]) & _HUGE:
                cause = OUT_OF_RANGE
            row = n_messages
            sender[row], sender_cpu[row], receiver[row], receiver_cpu[row] = thread, fields[1], partner, fields[7]
            logical_send[row], physical_send[row] = latest, fields[6] * unit_ns
            logical_receive[row], physical_receive[row] = fields[11] * unit_ns, fields[12] * unit_ns
            message_size[row], tag[row] = fields[13], fields[14]
            n_messages += one
        else:
            other[n_other, 0], other[n_other, 1], other[n_other, 2] = latest, line, at
            n_other += one
        if signed:
            for field in range(np.int64(count)):
                signs[field] = 0

    signed_int = np.int64
    counts = signed_int(n_states), signed_int(n_events), signed_int(n_pairs), signed_int(n_messages)
    return (cause, signed_int(line), *counts, signed_int(n_other))  # type: ignore[return-value]


class Census:
    """How often each key occurs."""

    def __init__(self) -> None:
        self._slots = hash_slots(MAX_DISTINCT)
        self._counts = np.zeros(len(self._slots), np.int64)
        self._distinct = 0

    def add(self, keys: np.ndarray) -> bool:
        """False once there are more than MAX_DISTINCT keys."""
        self._distinct = _tally(keys.view(np.uint32), self._slots, self._counts, self._distinct)
        return self._distinct <= MAX_DISTINCT

    def items(self) -> list[tuple[int, int]]:
        """Keys, as unsigned 32-bit numbers, and their counts."""
        used = np.flatnonzero(self._counts)
        return list(zip(self._slots[used].tolist(), self._counts[used].tolist(), strict=True))


@tight_kernel
def _tally(keys: np.ndarray, slots: np.ndarray, counts: np.ndarray, distinct: int) -> int:
    for key in keys:
        slot = find_slot(slots, np.int64(key))  # type: ignore[arg-type]
        if slots[slot] == EMPTY_SLOT:
            slots[slot], distinct = key, distinct + 1
            if distinct > MAX_DISTINCT:
                break
        counts[slot] += 1
    return distinct
