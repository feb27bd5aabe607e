"""A lazy table, and the ways to get its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import pyarrow as pa
lazy import dask.dataframe
lazy import numpy as np
lazy import pandas

from traceprism.api.result_display import html_preview
from traceprism.support.errors import InputError
lazy from traceprism.runtime.graph import stream_map
lazy from traceprism.support.arrays import thread_order

_PREVIEW_ROWS = 5

Piece = Callable[[list[str]], pa.Table]  # reads these columns of one partition


def require(package: str, purpose: str) -> ModuleType:
    """A package that traceprism does not depend on."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(f"{purpose} needs {package}: run `pip install {package}`", name=package) from None


@dataclass(frozen=True, repr=False, eq=False)
class Records:
    """Rows that are read only when asked for. Polars and DuckDB take this object as it is, as an Arrow stream."""

    name: str
    schema: pa.Schema
    pieces: Sequence[Piece]
    order: tuple[str, ...] = ()  # a thread column and a time column; none where the pieces are in order

    def select(self, *columns: str) -> Records:
        """Only these columns, so that no other is read."""
        if unknown := [name for name in columns if name not in self.schema.names]:
            raise InputError(f"{self.name} have no column {unknown[0]!r}, only {', '.join(self.schema.names)}")
        if not columns:
            raise InputError("select needs at least one column")
        return replace(self, schema=pa.schema(map(self.schema.field, dict.fromkeys(columns)), self.schema.metadata))

    def to_arrow(self) -> pa.Table:
        """All rows in memory. Records of threads come by thread, and then by time."""
        tables = list(self._tables(list(dict.fromkeys([*self.schema.names, *self.order]))))
        if not tables:
            return self.schema.empty_table()
        table = pa.concat_tables(tables).replace_schema_metadata(self.schema.metadata)
        del tables
        return _in_order(table, self.order, self.schema) if self.order else table

    def to_pandas(self) -> pandas.DataFrame:
        """`to_arrow` as a data frame. Integers that may be missing stay integers, and names are categorical."""
        require("pandas", "to_pandas")
        frame = _frame(self.to_arrow())
        frame.attrs.update({key.decode(): text.decode() for key, text in (self.schema.metadata or {}).items()})
        return frame

    def to_dask(self) -> dask.dataframe.DataFrame:
        """A lazy data frame in the stored order, for rows that do not fit in memory. It reads only the columns used."""
        require("pandas", "to_dask")
        meta = _frame(self.schema.empty_table())
        if not self.pieces:
            return dask.dataframe.from_pandas(meta, npartitions=1)
        read = partial(_partition, names=self.schema.names)
        return dask.dataframe.from_map(read, self.pieces, meta=meta, label=self.name, enforce_metadata=False)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in the stored order, with only a few partitions in memory at a time."""
        for table in self._tables(self.schema.names):
            yield from (batch for batch in table.to_batches() if batch.num_rows)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<Records of {self._title}: {', '.join(map(repr, self.schema.names))}>"

    def _repr_html_(self) -> str:
        rows: list[dict[str, object]] = []
        for piece in self.pieces:
            rows += piece(self.schema.names).slice(0, _PREVIEW_ROWS + 1).to_pylist()
            if len(rows) > _PREVIEW_ROWS:
                break
        return html_preview(self._title, self.schema.names, rows[:_PREVIEW_ROWS], more=len(rows) > _PREVIEW_ROWS)

    @property
    def _title(self) -> str:
        return self.name + " (partial)" * (b"salvaged" in (self.schema.metadata or {}))

    def _tables(self, names: list[str]) -> Iterator[pa.Table]:
        return stream_map(f"reading {self.name}", lambda piece: piece(names), self.pieces)


def _in_order(table: pa.Table, order: tuple[str, ...], schema: pa.Schema) -> pa.Table:
    thread, time = (np.array(table[name]) for name in order)
    by_time = time.argsort(kind="stable")
    rows = pa.array(by_time[thread_order(thread[by_time], time[by_time])])
    return pa.Table.from_arrays([table[name].take(rows) for name in schema.names], schema=schema)


def _partition(piece: Piece, columns: list[str] | None = None, *, names: list[str]) -> pandas.DataFrame:
    """Dask passes the `columns` that its graph uses: none, to count rows."""
    frame = _frame(piece(columns or (names if columns is None else names[:1])))
    return frame if columns is None else frame[columns]


def _frame(table: pa.Table) -> pandas.DataFrame:
    """Types follow the schema and not the values, so every partition has the same."""
    masked = {pa.int32(): pandas.Int32Dtype(), pa.int64(): pandas.Int64Dtype()}
    columns = {
        field.name: column.to_pandas(types_mapper=masked.get if field.nullable else None)
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    return pandas.DataFrame(columns, copy=False)
