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


class Cluster(TypedDict):
    """One kind of computation."""

    id: Annotated[int, "From 1, by falling time"]
    bursts: Annotated[int, "Their number"]
    time_ns: Annotated[int, "Their time, over all threads"]
    time_share: Annotated[float, "Of the clustered time. With `noise_time_share` these add up to 1"]
    useful_time_share: Annotated[float, "Of all useful time"]
    mean_duration_ns: Annotated[float, "Of a burst"]
    ipc: Annotated[float | None, "Instructions per cycle"]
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
    readings: Annotated[dict[str, BadReadings], "By counter"]
    negative_readings: Annotated[int, "Readings set aside as negative"]
    clusters: Annotated[list[Cluster], "The first 256, falling to 64 from 65,536 threads"]


def counter_total(cluster: Cluster, name: str) -> float | None:
    """A counter's total in a cluster; None if the trace lacks the counter, or it was never read there."""
    return cluster["counters"][name]["total"] if name in cluster["counters"] else None
