"""Parquet tables in many files, indexed by time and thread.

The index has two levels. A `Part` bounds one file and is all that the client holds; workers prune that file's row
groups by their Parquet statistics. Bounds are minima and maxima, so records out of order are never missed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.model.window import EVERYTHING, Window
from traceprism.support.arrays import Columns, concat, length, take
from traceprism.support.errors import InputError

MISSING = -1  # stands for null in the arrays of a nullable column
_OPEN_FILES = 8


@dataclass(frozen=True)
class Layout:
    """A table's columns and their NumPy types, and the columns that its index covers."""

    name: str
    columns: dict[str, str]
    times: tuple[str, ...] = ()
    thread: str | None = "thread"
    nullable: tuple[str, ...] = ()
    repetitive: tuple[str, ...] = ()  # few distinct values: compressed whole, not split into byte streams
    # Columns that can be read but are not stored: each is a copy of the named column, or else a constant.
    implied: tuple[tuple[str, str | int], ...] = ()

    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(name, pa.binary() if dtype == "O" else pa.from_numpy_dtype(dtype), name in self.nullable)
            for name, dtype in self.columns.items()
        )

    def empty(self, names: Iterable[str] | None = None) -> Columns:
        return {name: np.empty(0, self.columns.get(name, "i8")) for name in names or self.columns}


class Part(NamedTuple):
    """The rows and inclusive bounds of a file, or of one of its row groups."""

    file: str
    rows: int
    begin: int
    end: int
    first_thread: int
    last_thread: int

    def touches(self, window: Window) -> bool:
        in_time = (self.begin < window.end) & (self.end >= window.begin)
        return in_time & (self.first_thread < window.end_thread) & (self.last_thread >= window.first_thread)


def _row_groups(layout: Layout, file: str, metadata: pq.FileMetaData) -> list[Part]:
    position = {name: index for index, name in enumerate(layout.columns)}

    def bounds(group: pq.RowGroupMetaData, names: Sequence[str]) -> tuple[int, int]:
        statistics = [group.column(position[name]).statistics for name in names]
        return min((s.min_raw for s in statistics), default=0), max((s.max_raw for s in statistics), default=0)

    threads = [layout.thread] if layout.thread else []
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [Part(file, group.num_rows, *bounds(group, layout.times), *bounds(group, threads)) for group in groups]


class TableWriter:
    """Writes one file of a table, a row group at a time. No rows, no file."""

    def __init__(self, root: Path, layout: Layout, stem: str) -> None:
        self.layout, self.path = layout, root / layout.name / f"{stem}.parquet"
        self._schema = layout.schema()
        self._writer: pq.ParquetWriter | None = None
        self._footers: list[pq.FileMetaData] = []

    def write(self, columns: Columns, *, group_rows: int | None = None) -> None:
        if not (rows := length(columns)):
            return
        self._writer = self._writer or self._open()
        arrays = [_to_arrow(columns[field.name], field, self.layout.columns[field.name]) for field in self._schema]
        groups = -(-rows // (group_rows or rows))
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._schema), -(-rows // groups))

    def close(self) -> list[Part]:
        if self._writer is None:
            return []
        self._writer.close()
        _, rows, begins, ends, firsts, lasts = zip(*_row_groups(self.layout, "", self._footers[0]), strict=True)
        return [Part(self.path.name, sum(rows), min(begins), max(ends), min(firsts), max(lasts))]

    def _open(self) -> pq.ParquetWriter:
        layout = self.layout
        self.path.parent.mkdir(exist_ok=True)
        return pq.ParquetWriter(
            pa.OSFile(str(self.path), "wb"),
            self._schema,
            compression="lz4",  # zstd makes the store a tenth to a quarter smaller, and takes half as long again
            use_dictionary=False,
            column_encoding={name: "BYTE_STREAM_SPLIT" for name in layout.columns if name not in layout.repetitive},
            write_statistics=[*layout.times, *filter(None, [layout.thread])],
            write_batch_size=1 << 16,
            max_rows_per_page=1 << 20,
            write_page_checksum=True,
            store_schema=False,
            metadata_collector=self._footers,
        )


def _to_arrow(values: np.ndarray, field: pa.Field, dtype: str) -> pa.Array:
    if values.dtype == object:
        return pa.array(values, field.type)
    values = np.ascontiguousarray(values, dtype)
    valid = pa.py_buffer(np.packbits(values >= 0, bitorder="little")) if field.nullable else None
    return pa.Array.from_buffers(field.type, len(values), [valid, pa.py_buffer(values)])


def _to_numpy(column: pa.ChunkedArray, dtype: str) -> np.ndarray:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_binary(array.type):
        return array.to_numpy(zero_copy_only=False)
    valid, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array))  # writable: one kernel signature serves all
    if array.null_count:
        values[np.unpackbits(np.frombuffer(valid, np.uint8), count=len(array), bitorder="little") == 0] = MISSING
    return values


@dataclass(frozen=True)
class Table:
    """Some or all files of a table. It holds no data and is cheap to send to a worker."""

    root: Path
    layout: Layout
    parts: tuple[Part, ...]
    opener: Callable[[str], TableFile] | None = None

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def within(self, window: Window) -> Table:
        """The files that can hold rows touching `window`."""
        return replace(self, parts=tuple(self.parts[at] for at in np.flatnonzero(self._bounds.touches(window))))

    @cached_property
    def _bounds(self) -> Part:
        """All parts as one, with arrays for fields: a large store is asked for as many windows as it has files."""
        return Part("", *np.array([part[1:] for part in self.parts], np.int64).reshape(-1, 5).T)

    def split(self, rows: int = 1 << 19) -> list[Table]:
        """Runs of whole files with about `rows` rows each, one per task; always at least one."""
        runs: list[list[Part]] = [[]]
        held = 0
        for part in self.parts:
            if held >= rows:
                runs.append([])
                held = 0
            runs[-1].append(part)
            held += part.rows
        return [replace(self, parts=tuple(run)) for run in runs]

    def kept_open(self) -> Table:
        """For one task that reads many windows: the latest few files stay open, as parsing a footer is slow."""
        return replace(self, opener=lru_cache(_OPEN_FILES)(self.open))

    def open(self, file: str) -> TableFile:
        return self.opener(file) if self.opener else TableFile(self.root / self.layout.name / file, self.layout)

    def row_groups(self, window: Window = EVERYTHING) -> Iterator[tuple[TableFile, int]]:
        for part in self.within(window).parts:
            file = self.open(part.file)
            yield from ((file, index) for index, group in enumerate(file.groups) if group.touches(window))

    def scan(self, names: Sequence[str] | None = None, window: Window = EVERYTHING) -> Iterator[Columns]:
        """The rows that touch `window`, one row group at a time. A row's own last instant counts as touching."""
        for file, index in self.row_groups(window):
            columns, rows = file.read_within(index, names, window)
            yield columns if rows is None else take(columns, rows)

    def read(self, names: Sequence[str] | None = None, window: Window = EVERYTHING) -> Columns:
        """All of `scan` at once, for a window that is known to be small."""
        return concat(list(self.scan(names, window)) or [self.layout.empty(names)])


class TableFile:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        try:
            self._file = pq.ParquetFile(pa.OSFile(str(path)), pre_buffer=False, page_checksum_verification=True)
        except (OSError, pa.ArrowInvalid) as error:
            raise self._damaged(error) from None

    @cached_property
    def groups(self) -> list[Part]:
        return _row_groups(self.layout, self.path.name, self._file.metadata)

    @property
    def names(self) -> list[str]:
        return self._file.schema_arrow.names

    def read(self, index: int, names: Iterable[str] | None = None) -> Columns:
        implied = dict(self.layout.implied)
        sources = {name: implied.get(name, name) for name in names or self.layout.columns}
        wanted = [source for source in dict.fromkeys(sources.values()) if isinstance(source, str)]
        try:
            table = self._file.read_row_group(index, wanted, use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise self._damaged(error) from None
        stored = {name: _to_numpy(table[name], self.layout.columns[name]) for name in wanted}
        return {
            name: stored[source] if isinstance(source, str) else np.full(table.num_rows, source)
            for name, source in sources.items()
        }

    def read_within(self, index: int, names: Iterable[str] | None, window: Window) -> tuple[Columns, np.ndarray | None]:
        """A row group, and the mask of its rows that touch `window` (None if all do)."""
        group, layout, wanted = self.groups[index], self.layout, list(names or self.layout.columns)
        by_time = layout.times if group.begin < window.begin or group.end >= window.end else ()
        all_threads = window.first_thread <= group.first_thread and group.last_thread < window.end_thread
        by_thread = [layout.thread] if layout.thread and not all_threads else []
        columns = self.read(index, dict.fromkeys([*wanted, *by_time, *by_thread]))
        tests = [(columns[name] >= window.first_thread) & (columns[name] < window.end_thread) for name in by_thread]
        if by_time:
            tests.append(np.logical_or.reduce([columns[name] < window.end for name in by_time]))
            tests.append(np.logical_or.reduce([columns[name] >= window.begin for name in by_time]))
        return {name: columns[name] for name in wanted}, np.logical_and.reduce(tests) if tests else None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path}: missing or damaged ({error}); analyse the trace again into a new folder")
