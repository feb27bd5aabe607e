"""The label of every burst, as stored. Values are those of ClusteringSuite's event 90000001."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from traceprism.store.tables import Layout, Part, Table, TableWriter
from traceprism.support.arrays import Columns

MISSING_DATA, DURATION_FILTERED, RANGE_FILTERED, THRESHOLD_FILTERED, NOISE = 1, 2, 3, 4, 5  # cluster k is NOISE + k

LABELS = Layout("labels", {"thread": "i4", "begin_ns": "i8", "end_ns": "i8", "label": "i4"}, ("begin_ns", "end_ns"))
_INDEX = "index.json"
_NAMES = {
    MISSING_DATA: "Missing Data",
    DURATION_FILTERED: "Duration Filtered",
    RANGE_FILTERED: "Range Filtered",
    THRESHOLD_FILTERED: "Threshold Filtered",
    NOISE: "Noise",
}


def write_index(folder: Path, parts: Sequence[Part], clusters: int, examples: Columns) -> None:
    """Finish the folder, given the label files and the example bursts."""
    columns = {name: column.dtype.str for name, column in examples.items()}
    writer = TableWriter(folder, Layout("examples", columns), "000000")
    writer.write(examples)
    index = {"clusters": clusters, "parts": parts, "example_columns": columns, "examples": writer.close()}
    (folder / _INDEX).write_text(json.dumps(index))


class _Index(TypedDict):
    """`index.json`. A part is stored as the list of its fields."""

    clusters: int
    parts: list[list[Any]]
    example_columns: dict[str, str]
    examples: list[list[Any]]


def _read_index(folder: Path) -> _Index:
    return json.loads((folder / _INDEX).read_text())


def label_table(folder: Path) -> Table:
    """`thread`, `begin_ns`, `end_ns` and `label` of every burst."""
    return Table(folder, LABELS, tuple(Part(*part) for part in _read_index(folder)["parts"]))


def label_names(folder: Path) -> dict[int, str]:
    clusters = _read_index(folder)["clusters"]
    return _NAMES | {NOISE + cluster: f"Cluster {cluster}" for cluster in range(1, clusters + 1)}


def read_examples(folder: Path) -> Columns:
    """A few hundred bursts of the noise and of each described cluster, for plots: the columns of the label table,
    `duration`, and each feature before its logarithm."""
    index = _read_index(folder)
    parts = tuple(Part(*part) for part in index["examples"])
    return Table(folder, Layout("examples", index["example_columns"]), parts).read()


def example_bursts(folder: Path) -> tuple[np.ndarray, ...]:
    """The thread, begin, end and cluster of each of those bursts. Cluster 0 is the noise."""
    rows = read_examples(folder)
    times = (rows[name].astype(np.int64) for name in ("begin_ns", "end_ns"))
    return rows["thread"].astype(np.int32), *times, rows["label"].astype(np.int64) - NOISE
