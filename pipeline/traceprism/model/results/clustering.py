"""The kinds of computation in a run."""

from typing import Annotated, Literal, NotRequired, TypedDict

from traceprism.model.results.sites import CallSite

type FeatureOrigin = Literal["default", "given", "selected", "xml"]


class Spread(TypedDict):
    """The values of one feature in a cluster's example bursts."""

    p05: Annotated[float, "The 5th percentile"]
    median: Annotated[float, "The 50th"]
    p95: Annotated[float, "The 95th"]


class CounterTotal(TypedDict):
    """One counter in a cluster. Unread bursts are filled in at the measured rate per instruction, or per nanosecond."""

    total: Annotated[float | None, "Null if it was never read"]
    mean: Annotated[float | None, "Per burst"]
    coverage: Annotated[float, "The share of the bursts with a reading"]
    relative_error: Annotated[float | None, "The standard error of `total`, from the example bursts"]


class ClusterImbalance(TypedDict):
    """How evenly the ranks share a cluster."""

    ranks: Annotated[int, "The number of ranks that run it"]
    load_balance: Annotated[float, "The mean rank's time in it over the maximum, across all ranks"]
    slowest_rank: Annotated[int, "The rank with most time in it, from 0"]
    lost_ns: Annotated[int, "That rank's time beyond the mean"]


class ClusterTrend(TypedDict):
    """How a cluster's time changes over the main loop."""

    direction: Annotated[Literal["steady", "rising", "falling"], "`steady` unless the change is beyond chance"]
    change: Annotated[float, "The fitted change from the loop's start to its end, as a share of the mean"]
    growth: Annotated[float | None, "The last third of the loop over the first, minus 1; null if the first has none"]
    change_error: Annotated[float, "Its standard error"]
    share_in_loop: Annotated[float, "The share of the cluster's time that lies in the loop"]
    time_per_iteration_ns: Annotated[list[int], "In each of up to 32 groups of iterations"]


ClusterLocation = TypedDict(  # `from` is a keyword, so it cannot be declared in a class
    "ClusterLocation",
    {
        "from": Annotated[CallSite | None, "The call before the bursts"],
        "to": Annotated[CallSite | None, "The call after them"],
        "share": Annotated[float, "Of the cluster's time, in the example bursts"],
    },
)
ClusterLocation.__doc__ = "A pair of calls that a cluster runs between."


class Driver(TypedDict):
    """A counter that changes along an axis of a cluster. It is taken per instruction, if instructions are known."""

    counter: Annotated[str, "Its name"]
    direction: Annotated[Literal["rises", "falls"], "Along the axis"]
    correlation: Annotated[float | None, "With the position along the axis"]
    change: Annotated[float | None, "From one end of the axis to the other, as a share of its range"]
    influence: Annotated[float | None, "How closely its path follows that of the features, by OCA's measure"]


class ShapeAxis(TypedDict):
    """A direction in which a cluster is stretched, from an organization component analysis (OCA)."""

    rising: Annotated[str, "The feature that rises most along it"]
    extent: Annotated[dict[str, float], "Its length in each feature"]
    drivers: Annotated[list[Driver], "Up to three, the strongest first"]


class TimeShares(TypedDict):
    """What some bursts take of the useful time."""

    useful_time_share: Annotated[float, "Of the whole run's"]
    focus_share: Annotated[float | None, "Of that within the focus; null in a summary of release 0.1.0"]


class Cluster(TimeShares):
    """One kind of computation."""

    id: Annotated[int, "From 1, by falling time within the focus; with plain DBSCAN, within the whole run"]
    function: Annotated[str | None, "[The user's function](call-tree.md#names) that most of its time is in"]
    description: Annotated[str | None, "Words that no other cluster has; null in a result of release 0.1.0"]
    bursts: Annotated[int, "Their number"]
    time_ns: Annotated[int, "Their time, over all threads"]
    time_share: Annotated[float, "Of the clustered time. With `noise_time_share` these add up to 1"]
    focus_time_ns: Annotated[int | None, "The part of `time_ns` within the focus"]
    mean_duration_ns: Annotated[float, "Of a burst"]
    ipc: Annotated[float | None, "Instructions per cycle, over the bursts that have a reading of both"]
    features: Annotated[dict[str, Spread], "By feature"]
    counters: Annotated[dict[str, CounterTotal], "By counter"]
    imbalance: ClusterImbalance
    trend: Annotated[ClusterTrend | None, "Null outside the main loop"]
    locations: Annotated[list[ClusterLocation], "The three with most time"]
    shape: Annotated[list[ShapeAxis] | None, "Only for the first 16 clusters, and only with further counters"]
    spmd_score: Annotated[float | None, "How nearly all ranks run it at the same step, from 0 to 1"]


class FeatureSelection(TypedDict):
    """What RIFS makes of the counters that nearly all bursts have."""

    selected: Annotated[list[str], "The features that it would cluster on"]
    redundant: Annotated[dict[str, str], "The features that another stands for, each with that other"]
    noise: Annotated[list[str], "The features that carry no signal"]


class ClusteringParameters(TypedDict):
    """How the clusters were fitted. Only `method` is always there."""

    method: Annotated[Literal["automatic", "plain"] | None, "Null if no burst passed the filters"]
    chosen: NotRequired[Annotated[Literal["tuned", "partly tuned", "given"], "Who chose `eps` and `min_points`"]]
    eps: NotRequired[Annotated[float, "DBSCAN's radius"]]
    min_points: NotRequired[Annotated[int, "The bursts within that radius of a core point"]]
    fscm: NotRequired[Annotated[bool, "Whether the space was curved to even out its density"]]
    agreement: NotRequired[Annotated[float, "Of DBSCAN with the modes of the density, on the sample"]]
    sample_bursts: NotRequired[Annotated[int, "The size of the sample that was tuned or fitted on"]]
    fitted_on: NotRequired[Annotated[Literal["all bursts", "sample"], "What DBSCAN ran on"]]
    sampled_because: NotRequired[Annotated[str, "Why it ran on a sample"]]
    rounding: NotRequired[Annotated[float, "The step to which the logarithms of the features were rounded"]]
    dbscan_clusters: NotRequired[Annotated[int, "The clusters that DBSCAN found, before refinement"]]
    merged_by_alignment: NotRequired[Annotated[int, "How many were merged into another, as one phase"]]


class Aligned(TypedDict):
    """What the SPMD score is taken from."""

    threads: Annotated[int, "The threads aligned"]
    bursts: Annotated[int, "Their bursts"]


class BurstCounts(TypedDict):
    """The bursts, by [label](clustering.md#output)."""

    total: Annotated[int, "All"]
    clustered: Annotated[int, "In a cluster"]
    noise: Annotated[int, "Passed the filters, but in no cluster"]
    missing_data: Annotated[int, "Lacking a counter that a feature needs"]
    duration_filtered: Annotated[int, "Shorter than `min_duration_ns`"]
    range_filtered: Annotated[int, "Outside a range of the XML, or absurd"]


class BadReadings(TypedDict):
    """The bursts without a usable reading of one counter."""

    missing: Annotated[int, "With no reading"]
    absurd: Annotated[int, "With one that no processor could give"]


class Unclustered(TypedDict):
    """The useful time that is in no cluster, by [label](clustering.md#output)."""

    noise: TimeShares
    missing_data: TimeShares
    duration_filtered: TimeShares
    range_filtered: TimeShares


class SpaceChoices(TypedDict):
    """How the features and the duration filter were chosen."""

    features_chosen: Annotated[FeatureOrigin, "Who chose the features"]
    feature_selection: Annotated[FeatureSelection | None, "Null with too few counters to compare"]
    min_duration_ns: Annotated[int, "The duration filter"]
    min_duration_chosen: Annotated[Literal["tuned", "given"], "Who chose it"]


class Clustering(SpaceChoices):
    """[The clusters](clustering.md) of the bursts."""

    spmd_score: Annotated[float | None, "How nearly all ranks run the same clusters in the same order, from 0 to 1"]
    noise_time_share: Annotated[float | None, "Noise's share of the clustered time"]
    clustered_time_share: Annotated[float | None, "Of all useful time, the share in bursts that pass the filters"]
    cluster_count: Annotated[int, "All clusters; each is labelled"]
    features: Annotated[list[str], "What was clustered on"]
    parameters: ClusteringParameters
    aligned: Aligned
    bursts: BurstCounts
    unclustered: Annotated[Unclustered | None, "Null in a summary of release 0.1.0"]
    readings: Annotated[dict[str, BadReadings], "By counter"]
    unread_time_share: Annotated[dict[str, float] | None, "The useful time in those bursts; null if `unclustered` is"]
    negative_readings: Annotated[int, "Readings set aside as negative, or for an IPC that no processor has"]
    clusters: Annotated[list[Cluster], "The first 256, falling to 64 from 65,536 threads"]


def counter_total(cluster: Cluster, name: str) -> float | None:
    """A counter's total in a cluster; None if the trace lacks the counter, or it was never read there."""
    return cluster["counters"][name]["total"] if name in cluster["counters"] else None


def growth(times: list[int]) -> float | None:
    """The last third of a series over its first third, minus 1, so never below -1. None if the first third is zero."""
    third = max(len(times) // 3, 1)
    return sum(times[-third:]) / sum(times[:third]) - 1 if any(times[:third]) else None


def share_in_clusters(clustering: Clustering) -> float:
    """The share of all useful time that is in some cluster."""
    return (clustering["clustered_time_share"] or 0) * (1 - (clustering["noise_time_share"] or 0))


def unclustered_time(clustering: Clustering) -> list[tuple[str, int, TimeShares]]:
    """Each reason for being in no cluster in words, with its bursts and their shares, by falling time."""
    if not (shares := clustering["unclustered"]):
        return []
    bursts = clustering["bursts"]
    reasons = [
        ("noise", bursts["noise"], shares["noise"]),
        ("no counter reading", bursts["missing_data"], shares["missing_data"]),
        ("too short", bursts["duration_filtered"], shares["duration_filtered"]),
        ("readings out of range", bursts["range_filtered"], shares["range_filtered"]),
    ]
    return sorted(reasons, key=lambda reason: -reason[2]["useful_time_share"])


def has_narrower_focus(clusters: list[Cluster]) -> bool:
    """True if the focus leaves out some of the clusters' time, so that their shares of it and of the run differ."""
    return any(cluster["focus_time_ns"] not in (None, cluster["time_ns"]) for cluster in clusters)
