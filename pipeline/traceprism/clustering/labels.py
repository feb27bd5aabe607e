"""The label of every burst, as stored. Values are those of ClusteringSuite's event 90000001."""

import json
from collections.abc import Sequence
from pathlib import Path

from traceprism.store.tables import Layout, Part, Table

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


def write_index(folder: Path, parts: Sequence[Part], clusters: int) -> None:
    (folder / _INDEX).write_text(json.dumps({"clusters": clusters, "parts": parts}))


def label_table(folder: Path) -> Table:
    """`thread`, `begin_ns`, `end_ns` and `label` of every burst."""
    return Table(folder, LABELS, tuple(Part(*part) for part in json.loads((folder / _INDEX).read_text())["parts"]))


def label_names(folder: Path) -> dict[int, str]:
    clusters = json.loads((folder / _INDEX).read_text())["clusters"]
    return _NAMES | {NOISE + cluster: f"Cluster {cluster}" for cluster in range(1, clusters + 1)}
