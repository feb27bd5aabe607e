"""Tables as dictionaries of equally long NumPy columns, and the sorting and hashing that kernels share."""

from collections.abc import Sequence

import numpy as np

from traceprism.support.jit import kernel, tight_kernel

Columns = dict[str, np.ndarray]

EMPTY_SLOT = np.iinfo(np.int64).min
# Moving rows aside is quicker than a sort up to this many moves per row. Finding a row's place costs as much as 64.
_STRAGGLER_MOVES, _STRAGGLER_COST = 4, 64


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    """The rows picked by a slice, a mask or positions."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows
    return {name: column.take(positions, axis=0) for name, column in columns.items()}


def concat(tables: Sequence[Columns]) -> Columns:
    if len(tables) == 1:
        return tables[0]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def exact_sum(values: np.ndarray) -> int:
    """The sum of int64 values, which may pass 2^63."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


@kernel
def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each run of `counts` items starts, and then their total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    total = 0
    for row in range(len(counts)):
        total += counts[row]
        starts[row + 1] = total
    return starts


def thread_order(thread: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The stable order by (thread, time): linear when each thread's records are already in time order."""
    if not len(thread):
        return np.empty(0, np.int64)
    order, in_time_order = _group_by_thread(thread, time, int(thread.min()), int(thread.max()))
    if in_time_order or _insert_stragglers(order, thread, time):
        return order
    earliest, first = int(time.min()), int(thread.min())
    bits = (int(time.max()) - earliest).bit_length()
    if bits + (int(thread.max()) - first).bit_length() > 62:
        return np.lexsort((time, thread))
    keys = (thread[order].astype(np.int64) - first) << bits | time[order] - earliest
    return order[np.argsort(keys, kind="stable")]  # a merge sort, which is quick on a few sorted runs


@kernel
def _group_by_thread(thread: np.ndarray, time: np.ndarray, low: int, high: int) -> tuple[np.ndarray, bool]:
    cursor = np.zeros(high - low + 2, np.int64)
    latest = np.zeros(high - low + 1, np.int64)
    in_time_order = True
    for row in range(len(thread)):
        own = thread[row] - low
        cursor[own + 1] += 1
        in_time_order &= time[row] >= latest[own]
        latest[own] = time[row]
    for own in range(1, len(cursor)):
        cursor[own] += cursor[own - 1]
    order = np.empty(len(thread), np.int64)
    for row in range(len(thread)):
        own = thread[row] - low
        order[cursor[own]] = row
        cursor[own] += 1
    return order, in_time_order


@tight_kernel
def _insert_stragglers(order: np.ndarray, thread: np.ndarray, time: np.ndarray) -> bool:
    """Finish an order by thread if few rows are out of time order, as those stitched between windows are."""
    moves, first = _STRAGGLER_MOVES * len(order), 0
    for at in range(1, len(order)):
        row, before = np.uint64(order[at]), np.uint64(order[at - 1])
        if thread[row] != thread[before]:
            first = at
        elif time[row] < time[before]:
            low, high = first, at
            while low < high:
                middle = (low + high) >> 1
                low, high = (low, middle) if time[order[middle]] > time[row] else (middle + 1, high)
            moves -= at - low + _STRAGGLER_COST
            if moves < 0:
                return False
            for place in range(at, low, -1):
                order[np.uint64(place)] = order[np.uint64(place - 1)]
            order[low] = row
    return True


@tight_kernel
def mix(seed: int, value: int) -> int:
    """A 64-bit hash of `value` that continues the hash `seed` (the SplitMix64 finaliser)."""
    bits = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(value) + np.uint64(1)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


def hash_slots(capacity: int) -> np.ndarray:
    """An empty open-addressing table for up to `capacity` int64 keys."""
    return np.full(1 << (2 * capacity + 1).bit_length(), EMPTY_SLOT)


@tight_kernel
def find_slot(slots: np.ndarray, key: int) -> np.uint64:
    """Where `key` is in a table from `hash_slots`, or the empty slot where it belongs."""
    mask = np.uint64(len(slots) - 1)
    slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[slot] != key and slots[slot] != EMPTY_SLOT:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def index_keys(keys: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Put distinct keys in a table from `hash_slots`; returns their slots."""
    places = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        places[row] = find_slot(slots, keys[row])
        slots[places[row]] = max(keys[row], EMPTY_SLOT + 1)
    return places


def factorize(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dense codes for int64 keys in order of first appearance, and the row where each code first appears."""
    codes, first = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    capacity = 1024
    while (count := _factorize(keys, hash_slots(capacity), capacity, codes, first)) < 0:
        capacity *= 16
    return codes, first[:count].copy()


@kernel
def _factorize(keys: np.ndarray, slots: np.ndarray, capacity: int, codes: np.ndarray, first: np.ndarray) -> int:
    code_of = np.empty(len(slots), np.int32)
    count = 0
    for row in range(len(keys)):
        key = max(keys[row], EMPTY_SLOT + 1)
        slot = find_slot(slots, key)
        if slots[slot] == EMPTY_SLOT:
            if count == capacity:
                return -1
            slots[slot], code_of[slot], first[count] = key, count, row
            count += 1
        codes[row] = code_of[slot]
    return count


@kernel
def find_slots(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`find_slot` for each key."""
    places = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        places[row] = find_slot(slots, keys[row])
    return places


def thread_places(*instants: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """Numbers that sort as (thread, time) does, for several pairs of such columns."""
    times = np.unique(np.concatenate([time for _, time in instants]))
    return [thread.astype(np.int64) << 32 | times.searchsorted(time) for thread, time in instants]
