"""The clustering stage. So far it labels every burst as noise."""

from pathlib import Path
from typing import Any

import numpy as np

from traceprism.bursts.activity import Activity
from traceprism.clustering.labels import LABELS, NOISE, write_index
from traceprism.settings.clustering import ClusteringSettings
from traceprism.store.store import Store
from traceprism.store.tables import TableWriter


def stage_inputs(settings: ClusteringSettings) -> Any:
    return settings.model_dump(mode="json")


def cluster_bursts(
    store: Store, activity: Activity, folder: Path, settings: ClusteringSettings, iteration_edges: np.ndarray | None
) -> dict[str, Any]:
    writer = TableWriter(folder, LABELS, "000000")
    for bursts in activity.bursts.scan(["thread", "begin_ns", "end_ns"]):
        writer.write(bursts | {"label": np.full_like(bursts["thread"], NOISE)})
    write_index(folder, writer.close(), 0)
    return {"spmd_score": None, "noise_time_share": 1.0 if activity.bursts.rows else None, "clusters": []}
