"""The clusters as short text for a terminal or a job's log."""

from traceprism.cli.layout import percent, table
from traceprism.model.results.clustering import Clustering

_ROWS = 8


def cluster_lines(clustering: Clustering) -> list[str]:
    if not (clusters := clustering["clusters"]):
        return ["No clusters found"]
    score = "" if clustering["spmd_score"] is None else f", SPMD score {clustering['spmd_score']:.2f}"
    rows = [
        (cluster["id"], f"{cluster['bursts']:,}", percent(cluster["time_share"]), "") for cluster in clusters[:_ROWS]
    ]
    head = f"Clusters: {len(clusters)}, noise {percent(clustering['noise_time_share'])} of the time{score}"
    return [head, *table(("id", "bursts", "time", ""), rows)]
