"""The table of iterations, as stored."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceprism.arrays import Columns
from traceprism.store.model import EVERYTHING, Window
from traceprism.structure.perturbation import CAUSES

FILE = "iterations.parquet"
_KEYS = ("region", "begin_ns", "end_ns")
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
)


def write_iterations(path: Path, regions: list[Columns], *, has_mpi: bool, salvaged: str | None = None) -> None:
    """Each region's rows, with `cause` as `perturbations` gives it."""
    causes = pa.array([None, *CAUSES], pa.string())
    with _writer(path, SCHEMA.with_metadata({"salvaged": salvaged} if salvaged else {})) as writer:
        for rows in regions:
            rows = rows | {"perturbed": rows["cause"] > 0, "perturbation": causes.take(rows["cause"])}
            rows |= {name: rows[name].astype(np.int64) for name in _WHOLE + _CALL_TIMES}
            columns = {field.name: pa.array(rows[field.name], field.type, from_pandas=True) for field in SCHEMA}
            columns["mpi_ns"] = columns["mpi_ns"] if has_mpi else pa.nulls(len(rows["cause"]), pa.int64())
            writer.write_table(pa.table(columns, SCHEMA), row_group_size=1 << 16)  # no group mixes regions


def extend_iterations(source: Path, path: Path, added: Callable[[pa.Table], dict[str, pa.Array]]) -> None:
    """Copy the table with more columns, which `added` gives for one row group at a time."""

    def extended(rows: pa.Table) -> pa.Table:
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added(rows))

    file = pq.ParquetFile(pa.OSFile(str(source)))
    with _writer(path, extended(SCHEMA.empty_table()).schema.with_metadata(file.schema_arrow.metadata or {})) as writer:
        for index in range(file.num_row_groups):
            writer.write_table(extended(file.read_row_group(index)))


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(pa.OSFile(str(path), "wb"), schema, compression="lz4", use_dictionary=["perturbation"])


def read_edges(path: Path, region: int) -> np.ndarray:
    """The begin and end of each of a region's iterations."""
    return np.column_stack(list(read_iterations(path, ["begin_ns", "end_ns"], region=region).values()))


def read_iterations(path: Path, names: list[str], *, region: int | None = None, window: Window = EVERYTHING) -> Columns:
    """Numeric columns (null as NaN) of the iterations that overlap `window`, by region and then in time order."""
    file = pq.ParquetFile(pa.OSFile(str(path)))

    def wanted(group: pq.RowGroupMetaData) -> bool:
        own, begin, end = (group.column(SCHEMA.names.index(name)).statistics for name in _KEYS)
        return region in (None, own.min) and begin.min < window.end and end.max > window.begin

    groups = [index for index in range(file.num_row_groups) if wanted(file.metadata.row_group(index))]
    table = file.read_row_groups(groups, list({*names, *_KEYS}))
    inside = (table["begin_ns"].to_numpy() < window.end) & (table["end_ns"].to_numpy() > window.begin)
    return {name: table[name].to_numpy()[inside] for name in names}
