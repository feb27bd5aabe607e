"""The array kernels that find the events in JSON text of any layout, and read the few fields that matter.

An *event* is a well-formed object with a `ph` member. The scanner tries every opening brace, so it can start anywhere
in a file, and it passes over a broken event to the next whole one. Texts are hashed: the caller decodes one event for
each new hash. The text must end in PADDING zero bytes, at which every loop here stops.
"""

from functools import cache

import numpy as np

from traceprism.support.arrays import find_slot, hash_slots, index_keys, mix
from traceprism.support.jit import kernel, tight_kernel

PADDING = 8
MISSING = np.iinfo(np.int64).min
# A row's fields. KIND and TRACK each add up the hashes of several members. CATEGORY is for the caller.
FIELDS = 13
CATEGORY, START, END, PHASE, KIND, TRACK, TIME, DURATION, CORRELATION, EXTERNAL, SIZE, SIZE_OUT, NUMBER = range(FIELDS)
_UNREAD, _NAME, _ARGS = 0, FIELDS, FIELDS + 1
_MEMBERS = {"ph": PHASE, "cat": KIND, "name": _NAME, "pid": TRACK, "tid": TRACK, "ts": TIME, "dur": DURATION}
COLLECTIVE_ARGUMENTS = ("Collective name", "dtype", "Group size", "Process Group Name", "Process Group Ranks")
_ARGUMENTS = dict.fromkeys(COLLECTIVE_ARGUMENTS, KIND) | {"rank": TRACK, "correlation": CORRELATION}
_ARGUMENTS |= {"External id": EXTERNAL, "external id": EXTERNAL}
_ARGUMENTS |= {"bytes": SIZE, "In msg nelems": SIZE, "Out msg nelems": SIZE_OUT}

U = np.uint64
_QUOTE, _ESCAPE, _COMMA, _COLON, _SPACE, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\,: {}[]'
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _HASH, _LOWER_E, _UPPER_E = b"09-+.#eE"
COMPLETE, BEGINS, ENDS = b"XBE"
_PHASE_KEY, _ADDRESS = tuple(b'"ph"'), tuple(b" at 0x")
_MAX_DEPTH = 64  # of an argument; it also bounds how often broken text is tried
_LARGEST = 1 << 61


@cache
def member_table() -> tuple[np.ndarray, np.ndarray]:
    """A hash table from a member's name, at the top of an event or among its arguments, to its field."""
    named = [(name, 1, field) for name, field in (_MEMBERS | {"args": _ARGS}).items()]
    named += [(name, 2, field) for name, field in _ARGUMENTS.items()]
    keys = [hash_text(np.frombuffer(bytearray(name.encode()), np.uint8), 0, len(name), seed) for name, seed, _ in named]
    slots = hash_slots(8 * len(keys))
    fields = np.zeros(len(slots), np.int64)
    fields[index_keys(np.array(keys), slots)] = [field for *_, field in named]
    return slots, fields


@tight_kernel
def hash_text(text: np.ndarray, at: int, end: int, seed: int) -> int:
    """FNV-1a."""
    bits = U(seed) ^ U(0xCBF29CE484222325)
    for place in range(at, end):
        bits = (bits ^ U(text[U(place)])) * U(0x100000001B3)
    return np.int64(bits)  # type: ignore[return-value]


@tight_kernel
def _after_space(text: np.ndarray, at: int) -> int:
    while 0 < text[U(at)] <= _SPACE:
        at += 1
    return at


@tight_kernel
def _holds(text: np.ndarray, at: int, letters: tuple) -> bool:
    for letter in letters:
        if text[U(at)] != letter:
            return False
        at += 1
    return True


@tight_kernel
def _after_string(text: np.ndarray, at: int) -> int:
    """From an opening quote to just past the closing one, or -1."""
    at += 1
    while True:
        letter = text[U(at)]
        if letter == _QUOTE:
            return at + 1
        if letter < _SPACE:
            return -1
        if letter == _ESCAPE:
            at += 1
        at += 1


@tight_kernel
def _after_value(text: np.ndarray, at: int) -> int:
    """Just past the value that starts here, or -1. One that holds an event has lost a bracket."""
    letter = text[U(at)]
    if letter == _QUOTE:
        return _after_string(text, at)
    if letter != _OPEN and letter != _OPEN_LIST:
        first = at
        while letter > _SPACE and letter != _COMMA and letter != _CLOSE and letter != _QUOTE and letter != _OPEN:
            at += 1
            letter = text[U(at)]
        return at if at > first else -1
    depth = 0
    while at >= 0 and depth <= _MAX_DEPTH and text[U(at)]:
        letter = text[U(at)]
        if letter == _QUOTE:
            at = -1 if _is_phase_key(text, at) else _after_string(text, at)
            continue
        depth += int(letter == _OPEN or letter == _OPEN_LIST) - int(letter == _CLOSE or letter == _CLOSE_LIST)
        at += 1
        if not depth:
            return at
    return -1


@tight_kernel
def _is_phase_key(text: np.ndarray, at: int) -> bool:
    return _holds(text, at, _PHASE_KEY) and text[U(_after_space(text, at + len(_PHASE_KEY)))] == _COLON


@tight_kernel
def _number(text: np.ndarray, at: int, end: int, decimals: int) -> int:
    """A decimal number times 10 ** `decimals`, rounded, or MISSING. A float64 would lose nanoseconds."""
    sign = -1 if text[U(at)] == _MINUS else 1
    at += sign < 0
    value, digits, fraction = 0, 0, False
    while at < end and text[U(at)] != _LOWER_E and text[U(at)] != _UPPER_E:
        letter = text[U(at)]
        if letter == _POINT and not fraction:
            fraction = True
        elif not _ZERO <= letter <= _NINE:
            return MISSING
        elif value < _LARGEST // 5:
            value, digits, decimals = 10 * value + int(letter - _ZERO), digits + 1, decimals - fraction
        elif not fraction:
            return MISSING
        at += 1
    exponent, falls = 0, False
    for place in range(at + 1, end):
        letter = text[U(place)]
        if _ZERO <= letter <= _NINE:
            exponent = min(10 * exponent + int(letter - _ZERO), 99)
        elif place == at + 1 and (letter == _MINUS or letter == _PLUS):
            falls = letter == _MINUS
        else:
            return MISSING
    decimals += -exponent if falls else exponent
    for _ in range(decimals):
        value = 10 * value if value <= _LARGEST // 10 else _LARGEST + 1
    for remaining in range(-decimals, 0, -1):
        value = (value + 5 * (remaining == 1)) // 10
    return sign * value if digits and value <= _LARGEST else MISSING


@tight_kernel
def _read_member(text: np.ndarray, at: int, end: int, key: int, field: int, row: np.ndarray) -> None:
    """Quotes are ignored, since ids are numbers in some events and texts in others."""
    if text[U(at)] == _QUOTE:
        at, end = at + 1, end - 1
    if field == _NAME:  # without a step's number or an object's address, which would make most names unique
        digits = end
        while digits > at and _ZERO <= text[U(digits - 1)] <= _NINE:
            digits -= 1
        if at < digits < end and text[U(digits - 1)] == _HASH:
            row[NUMBER], end = _number(text, digits, end, 0), digits
        elif text[U(at)] == ord("<"):
            for place in range(at, end):
                if _holds(text, place, _ADDRESS):
                    end = place
                    break
        field = KIND
    if field == KIND or field == TRACK:
        row[field] ^= mix(key, hash_text(text, at, end, 0))
    elif field == PHASE:
        row[PHASE] = text[U(at)]
    else:
        row[field] = _number(text, at, end, 3 if field == TIME or field == DURATION else 0)


@tight_kernel
def _read_object(text: np.ndarray, at: int, members: tuple, row: np.ndarray) -> int:
    """Fill `row` from the object that opens here. Returns where it ends, or -1 if it is broken."""
    slots, fields = members
    for field in range(FIELDS):
        row[field] = MISSING
    row[KIND] = row[TRACK] = 0
    depth, at = 1, at + 1
    while True:
        at = _after_space(text, at)
        if text[U(at)] == _CLOSE:
            if depth == 1:
                return at + 1
            depth, end = 1, at + 1
        else:
            end = _after_string(text, at) if text[U(at)] == _QUOTE else -1
            if end < 0:
                return -1
            key = hash_text(text, at + 1, end - 1, depth)
            field, at = fields[find_slot(slots, key)], _after_space(text, end)
            if text[U(at)] != _COLON:
                return -1
            at = _after_space(text, at + 1)
            if field == _ARGS and text[U(at)] == _OPEN:
                depth, at = 2, at + 1
                continue
            end = _after_value(text, at)
            if end < 0 or (field == PHASE and row[PHASE] != MISSING):
                return -1
            if field != _UNREAD and field != _ARGS:
                _read_member(text, at, end, key, field, row)
        at = _after_space(text, end)
        if text[U(at)] == _COMMA:
            at += 1
        elif text[U(at)] != _CLOSE:
            return -1


@tight_kernel
def scan(text: np.ndarray, limit: int, share: int, members: tuple, rows: np.ndarray, totals: np.ndarray) -> int:
    """Read the events that start before `limit`, until one starts at or after `share` or `rows` is full.

    Rows are written for complete events, begins and ends. Returns where to go on. `totals` gets the number of rows, of
    other events, and of broken events before and after the first whole one; where that one starts and the last one
    ends, or -1; and whether the share is done.
    """
    at = count = others = broken = broken_first = 0
    first = last = -1
    while at < limit and count < len(rows):
        if text[U(at)] == _OPEN:
            row = rows[count]
            end = _read_object(text, at, members, row)
            if end >= 0 and row[PHASE] != MISSING:
                if at >= share:
                    break
                if first < 0:
                    first, broken_first, broken = at, broken, 0
                row[START], row[END], at, last = at, end, end, end
                kept = row[PHASE] == COMPLETE or row[PHASE] == BEGINS or row[PHASE] == ENDS
                count, others = count + kept, others + (not kept)
                continue
        elif text[U(at)] == _QUOTE:
            broken += _is_phase_key(text, at)
        at += 1
    if first < 0:
        broken_first, broken = broken, 0
    totals[0], totals[1], totals[2], totals[3], totals[4], totals[5] = count, others, broken_first, broken, first, last
    totals[6] = at < limit and count < len(rows)
    return at


@kernel
def pair_up(track: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """For begins and ends in the order of the file, with tracks numbered from 0: the row that each is paired with."""
    partner, below = np.full(len(track), -1), np.empty(len(track), np.int64)
    tops = np.full(len(track), -1)
    for row in range(len(track)):
        top = tops[track[row]]
        if begins[row]:
            below[row], tops[track[row]] = top, row
        elif top >= 0:
            partner[row], partner[top], tops[track[row]] = top, row, below[top]
    return partner
