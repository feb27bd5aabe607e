"""The clusters as short text for a terminal or a job's log."""

from traceprism.cli.layout import percent, table
from traceprism.model.results.clustering import (
    Clustering,
    TimeShares,
    has_narrower_focus,
    share_in_clusters,
    unclustered_time,
)

_ROWS = 8
_NOTABLE = 0.01  # of the useful time: less that is in no cluster gets no row


def cluster_lines(clustering: Clustering) -> list[str]:
    """The first clusters, and any notable time that is in none, as shares of the useful time."""
    if not (clusters := clustering["clusters"]):
        return ["No clusters found"]
    has_focus = has_narrower_focus(clusters)

    def row(name: object, bursts: int, shares: TimeShares, remark: str = "") -> list[object]:
        in_focus = [percent(shares["focus_share"])] * has_focus
        return [name, f"{bursts:,}", *in_focus, percent(shares["useful_time_share"]), remark]

    rows = [
        row(cluster["id"], cluster["bursts"], cluster, cluster["description"] or "") for cluster in clusters[:_ROWS]
    ]
    rows += [
        row("none", bursts, shares, reason)
        for reason, bursts, shares in unclustered_time(clustering)
        if max(shares["useful_time_share"], shares["focus_share"] or 0) >= _NOTABLE
    ]
    score = "" if clustering["spmd_score"] is None else f", SPMD score {clustering['spmd_score']:.2f}"
    held = percent(share_in_clusters(clustering))
    head = f"Clusters: {clustering['cluster_count']:,}, holding {held} of the useful time{score}"
    return [head, *table(("id", "bursts", *["of the focus"] * has_focus, "of the run", ""), rows)]
