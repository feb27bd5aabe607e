"""The table of iterations, as stored."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.model.window import EVERYTHING, Window
from traceprism.structure.slowness import CAUSES, PERTURBATIONS
from traceprism.support.arrays import Columns, concat

FILE = "iterations.parquet"
_GROUP_ROWS = 1 << 16
_KEYS = ("region", "iteration", "begin_ns", "end_ns")
_WHOLE = ("region", "iteration", "begin_ns", "end_ns", "runtime_ns", "useful_total_ns", "useful_max_ns")
_CALL_TIMES = ("mpi_ns", "io_ns", "flush_ns", "untraced_ns")
_FRACTIONAL = (
    "useful_instructions",
    "useful_cycles",
    "ipc",
    "parallel_efficiency",
    "load_balance",
    "communication_efficiency",
)
SCHEMA = pa.schema(
    [(name, pa.int64()) for name in _WHOLE + _CALL_TIMES]
    + [(name, pa.float64()) for name in _FRACTIONAL]
    + [("perturbed", pa.bool_()), ("perturbation", pa.string())]
    + [
        ("slow_because", pa.string()),
        ("excess_ns", pa.int64()),
        ("calls", pa.int64()),
        ("inner_iterations", pa.int64()),
    ]
)


class IterationWriter(AbstractContextManager):
    def __init__(self, path: Path, has_mpi: bool, salvaged: str | None) -> None:
        self._file = _writer(path, SCHEMA.with_metadata({"salvaged": salvaged} if salvaged else {}))
        self._has_mpi = has_mpi

    def write(self, rows: Columns) -> None:
        """Rows of one region, with `cause` as `slow_causes` gives it. No row group mixes regions."""
        perturbed = (rows["cause"] > 0) & (rows["cause"] <= len(PERTURBATIONS))
        causes = pa.array([None, *CAUSES], pa.string())
        rows = rows | {"perturbed": perturbed, "perturbation": causes.take(rows["cause"] * perturbed)}
        rows["slow_because"] = causes.take(rows["cause"])
        rows |= {name: rows[name].astype(np.int64, copy=False) for name in _WHOLE + _CALL_TIMES}
        columns = {field.name: pa.array(rows[field.name], field.type, from_pandas=True) for field in SCHEMA}
        columns["mpi_ns"] = columns["mpi_ns"] if self._has_mpi else pa.nulls(len(rows["cause"]), pa.int64())
        self._file.write_table(pa.table(columns, SCHEMA), row_group_size=_GROUP_ROWS)

    def __exit__(self, *_: object) -> None:
        self._file.close()


def extend_iterations(source: Path, path: Path, added: Callable[[pa.Table], dict[str, pa.Array]]) -> None:
    """Copy the table with more columns, which `added` gives for one row group at a time."""

    def extended(rows: pa.Table) -> pa.Table:
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added(rows))

    file = pq.ParquetFile(pa.OSFile(str(source)))
    with _writer(path, extended(SCHEMA.empty_table()).schema.with_metadata(file.schema_arrow.metadata or {})) as writer:
        for index in range(file.num_row_groups):
            writer.write_table(extended(file.read_row_group(index)))


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    numbers = {field.name: "BYTE_STREAM_SPLIT" for field in schema if field.type in (pa.int64(), pa.float64())}
    return pq.ParquetWriter(
        pa.OSFile(str(path), "wb"),
        schema,
        compression="lz4",
        use_dictionary=False,
        column_encoding=numbers,
        write_statistics=_KEYS,
        write_batch_size=_GROUP_ROWS,
    )


def read_edges(path: Path, region: int) -> np.ndarray:
    """The begin and end of each of a region's iterations."""
    return np.column_stack(list(read_iterations(path, ["begin_ns", "end_ns"], region=region).values()))


def read_iterations(
    path: Path, names: list[str], *, region: int | None = None, window: Window = EVERYTHING, rows: slice = slice(None)
) -> Columns:
    """Columns (null as NaN) of the iterations that overlap `window`, by region and then in time order.

    `rows` picks among a region's iterations, counted from 0.
    """
    file, (first, end, step) = pq.ParquetFile(pa.OSFile(str(path))), rows.indices(2**62)

    def wanted(group: pq.RowGroupMetaData) -> bool:
        own, number, begin, last = (group.column(SCHEMA.names.index(name)).statistics for name in _KEYS)
        in_time = begin.min < window.end and last.max > window.begin
        return region in (None, own.min) and in_time and number.min <= end and number.max > first

    def picked(groups: list[int]) -> Columns:
        table = file.read_row_groups(groups, list({*names, *_KEYS[1:]}), use_threads=False)
        number = table["iteration"].to_numpy() - 1
        inside = (table["begin_ns"].to_numpy() < window.end) & (table["end_ns"].to_numpy() > window.begin)
        inside &= (number >= first) & (number < end) & ((number - first) % step == 0 if step > 1 else True)
        return {name: table[name].to_numpy()[inside] for name in names}

    groups = [[index] for index in range(file.num_row_groups) if wanted(file.metadata.row_group(index))]
    return concat([picked(group) for group in groups or [[]]])
