"""The small tables of a result: lists in the summary, and single Parquet files."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traceprism.api.result_records import Records
from traceprism.store.tables import Layout
from traceprism.support.errors import InputError

_WHOLE, _REAL, _TEXT = pa.int64(), pa.float64(), pa.string()
_SPAN = {"begin_ns": _WHOLE, "end_ns": _WHOLE}
_LEADING = {  # these columns exist, with these types, even where there is no row or no value
    "regions": {"id": _WHOLE, "parent": _WHOLE, **_SPAN, "iterations": _WHOLE, "period_ns": _REAL, "confidence": _REAL},
    "phases": {"kind": _TEXT, **_SPAN, "region": _WHOLE},
    "clusters": {"id": _WHOLE, "bursts": _WHOLE, "time_ns": _WHOLE, "time_share": _REAL},
    "findings": {"kind": _TEXT, "severity": _TEXT, "title": _TEXT, "cost_ns": _WHOLE, "share": _REAL, "region": _WHOLE},
}


def listed(name: str, rows: Sequence[Mapping[str, object]]) -> Records:
    """Every field that holds a number, a text or a list of texts. Other nested fields stay in the summary."""
    columns = {}
    for key in dict.fromkeys([*_LEADING[name], *(key for row in rows for key in row)]):
        values = [row.get(key) for row in rows]
        if all(map(_is_flat, values)):
            columns[key] = _array(values, _LEADING[name].get(key))
    table = pa.table(columns)
    return Records(name, table.schema, [partial(pa.Table.select, table)])


def _is_flat(value: Any) -> bool:
    return all(isinstance(item, str) for item in value) if isinstance(value, list) else not isinstance(value, dict)


def _array(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    numbers = [value for value in values if type(value) in (int, float)]
    if kind == _REAL or any(isinstance(value, float) or abs(value) >= 2**63 for value in numbers):
        return pa.array([None if value is None else float(value) for value in values], _REAL)
    array = pa.array(values, kind)
    return array.cast(_REAL) if pa.types.is_null(array.type) else array


def filed(name: str, path: Path, conditions: Sequence[pc.Expression]) -> Records:
    """The rows of one Parquet file, or of a folder of a few, that meet all `conditions`."""
    files = sorted(path.glob("*.parquet")) or [path]
    try:
        schema = pq.read_schema(files[0])
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{path}: missing or damaged ({error})") from None
    wanted = pc.scalar(True)
    for condition in conditions:
        wanted &= condition
    return Records(name, schema, [partial(_read, file, wanted) for file in files])


def no_rows(layout: Layout) -> Records:
    return Records(layout.name, layout.schema(), [partial(pa.Table.select, layout.schema().empty_table())])


def _read(path: Path, wanted: pc.Expression, names: list[str]) -> pa.Table:
    return pq.read_table(path, columns=names, filters=wanted, partitioning=None)
