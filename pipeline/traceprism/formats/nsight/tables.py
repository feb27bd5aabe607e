"""The tables of an export that hold slices, and a batch of their rows as slices."""

import hashlib
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceprism.formats.nsight.database import ID_MASK, THREAD_BITS, Database
from traceprism.formats.slices.table import ABSENT, Category, Kind, Scan, Track, look_up
from traceprism.support.arrays import Columns, factorize, take


class SliceTable(NamedTuple):
    category: Category
    names: tuple[str, ...] = ()  # the first of these columns that exists has each row's name, as a number
    fixed_name: str = ""
    condition: tuple[str, str] = ("", "")  # a column, and what it must satisfy if it exists


_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
TABLES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": SliceTable(Category.KERNEL, ("demangledName", "shortName")),
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": SliceTable(Category.KERNEL, fixed_name="CUDA graph"),
    _COPIES: SliceTable(Category.COPY, ("copyKind",), "Memcpy"),
    "CUPTI_ACTIVITY_KIND_MEMSET": SliceTable(Category.FILL, fixed_name="Memset"),
    # Class 67 repeats a call, with its backtrace.
    "CUPTI_ACTIVITY_KIND_RUNTIME": SliceTable(Category.HOST_CALL, ("nameId",), condition=("eventClass", "!= 67")),
    # Push and pop, or start and end. A range that is still open when recording stops has no end.
    "NVTX_EVENTS": SliceTable(Category.RANGE, ("textId",), condition=("end", "IS NOT NULL")),
} | {
    f"MPI_{calls}_EVENTS": SliceTable(Category.RANGE, ("textId",))
    for calls in ("P2P", "COLLECTIVES", "START_WAIT", "OTHER", "RMA")
}
_DIRECTIONS = {1: " HtoD", 2: " DtoH", 8: " DtoD", 9: " HtoH", 10: " PtoP"}  # by CUPTI's kind of copy
_CALL_VERSION = re.compile(r"_v[0-9]{4,}$")
_OPERATOR_IDS = r"(?s), (seq|op_id|stashed seq) = .*"  # which PyTorch's emit_nvtx appends, making each name unique
_LATEST_NS = 1 << 61


def query(database: Database, table: str, first_row: int, last_row: int) -> str:
    """Whatever the schema's version, it gives the same columns, each with one type."""
    about, present = TABLES[table], database.columns(table)

    def number(*columns: str) -> str:
        column = next((column for column in columns if column in present), None)
        return f'coalesce(CAST("{column}" AS INTEGER), {ABSENT})' if column else str(ABSENT)

    owner = number("globalPid" if about.category >= Category.KERNEL else "globalTid")
    numbers = map(number, ("start", "end", "deviceId", "streamId", "correlationId", "bytes"))
    text = "CAST(coalesce(text, '') AS BLOB)" if "text" in present else "0"
    condition = f' AND "{about.condition[0]}" {about.condition[1]}' if about.condition[0] in present else ""
    distinct = "DISTINCT" * table.startswith("MPI_")  # a call has a row for each of its requests
    columns = f"{', '.join(numbers)}, {owner}, {number(*about.names)}, {text}"
    return f"SELECT {distinct} {columns} FROM {table} WHERE rowid BETWEEN {first_row} AND {last_row}{condition}"


def to_slices(batch: pa.RecordBatch, table: str, database: Database, scan: Scan) -> Columns:
    """The rows of `query`. Their new kinds and tracks go into `scan`, and broken rows are counted there."""
    begin, end, device, stream, correlation, size, owner, name = (
        column.to_numpy(zero_copy_only=False, writable=True) for column in batch.columns[:-1]
    )
    category = TABLES[table].category
    kind = look_up(name, lambda number: _kind_key(Kind(category, _name(table, number, database)), scan))
    if pa.types.is_binary(batch.columns[-1].type):
        texts = pc.replace_substring_regex(batch.columns[-1], _OPERATOR_IDS, "").dictionary_encode()
        names = [text.decode(errors="replace") for text in texts.dictionary.to_pylist()]
        keys = np.array([_kind_key(Kind(category, text), scan) if text else 0 for text in names], np.int64)
        kind = np.where(given := keys[texts.indices.to_numpy()], given, kind)
    process, on_device = owner >> THREAD_BITS & ID_MASK, category >= Category.KERNEL
    place = (device & 0xFF) << 30 | stream & (1 << 30) - 1 if on_device else owner & ID_MASK
    track = (process << 38 | place) << 1 | on_device
    for row in factorize(track)[1].tolist():
        if on_device:
            found = Track(str(process[row]), str(stream[row]), int(device[row] & 0xFF))
        else:
            found = Track(str(process[row]), str(place[row]), ABSENT, is_main=bool(place[row] == process[row]))
        scan.tracks[int(track[row])] = found
    whole = (end >= begin) & (begin > -_LATEST_NS) & (end < _LATEST_NS) & (begin != ABSENT) & (end != ABSENT)
    scan.counts["broken_events"] += int(np.count_nonzero(~whole))
    slices = {"track": track, "kind": kind, "begin_ns": begin, "end_ns": end, "correlation": correlation, "size": size}
    return take(slices, whole)


def _name(table: str, number: int, database: Database) -> str:
    if fixed := TABLES[table].fixed_name:
        return fixed + _DIRECTIONS.get(number, "") * (table == _COPIES)
    name = database.string(number)
    return _CALL_VERSION.sub("", name) if TABLES[table].category == Category.HOST_CALL else name


def _kind_key(kind: Kind, scan: Scan) -> int:
    """The same in every file, unlike the numbers of strings."""
    digest = hashlib.blake2b(repr((int(kind.category), kind.name)).encode(), digest_size=7).digest()
    scan.kinds[key := int.from_bytes(digest) + 1] = kind
    return key
