"""`scaling.json` and `compare.json`: what several runs show together."""

from typing import Annotated, Literal, TypedDict

from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.summary import Document

type Scope = Literal["run", "loop"]
type ScalingKind = Literal["strong", "weak"]
type Axis = Literal["ranks", "threads"]
type PartKind = Literal["cluster", "call", "other"]
type Reliability = Literal["high", "medium", "low"]

_NAMES_SHOWN = 3


class Overview(TypedDict):
    """What both kinds of study say of themselves."""

    scope: Annotated[Scope, "[What is compared](scaling.md#what-is-compared): whole runs, or the mean iteration"]
    partial: Annotated[bool, "True if any run was salvaged"]
    notes: Annotated[list[str], "What was chosen for you, and what is in doubt"]


class StudiedRun(Efficiency):
    """A run in a study. The efficiency is that of the whole run or of its main loop, as `scope` says."""

    label: Annotated[str, "Its name, or its path where names repeat"]
    source: Annotated[str, "The trace or folder that was given"]
    folder: Annotated[str, "Its results; relative to `DIR` if inside it"]
    ranks: Annotated[int, "The number of ranks"]
    threads: Annotated[int, "The number of threads that have a state"]
    salvaged: Annotated[str | None, "Where its trace is damaged, if it is"]
    region: Annotated[int | None, "The id of its main loop; null if that is doubtful"]
    iterations: Annotated[int | None, "Of that loop"]
    time_ns: Annotated[int, "The time compared: the run time, or the mean iteration"]
    whole_ns: Annotated[int, "The run time, whatever the scope"]
    iteration_ns: Annotated[
        int | None, "The mean iteration, whatever the scope; null unless all runs share a main loop"
    ]
    frequency_ghz: Annotated[float | None, "Cycles per nanosecond, in the bursts that have a reading"]


class Scalability(TypedDict):
    """[The speedup model](scaling.md#the-speedup-model): the fields that a run has only beside a reference."""

    speedup: Annotated[float | None, "Over the reference; null for a partial run, as are the factors below"]
    ideal_speedup: Annotated[float, "Its threads over the reference's"]
    global_efficiency: Annotated[float | None, "Parallel efficiency times computation scalability"]
    computation_scalability: Annotated[float | None, "The reference's useful time over this run's"]
    instruction_scalability: Annotated[float | None, "The reference's useful instructions over this run's"]
    ipc_scalability: Annotated[float | None, "Its IPC over the reference's"]
    frequency_scalability: Annotated[float | None, "Its frequency over the reference's"]


class ScaledRun(StudiedRun, Scalability):
    """A run in a scaling study."""

    size: Annotated[int, "Its ranks or threads, as `axis` says"]
    whole_speedup: Annotated[float | None, "Of the whole run, whatever the scope; null for a partial run"]
    loop_speedup: Annotated[float | None, "Of the main loop's mean iteration, whatever the scope"]
    anomaly: Annotated[str | None, "How it [disagrees with the rest](scaling.md#anomalous-runs), if it does"]
    fitted: Annotated[bool, "False if it is anomalous or partial"]


class Limit(TypedDict):
    """What keeps the largest run from its ideal speedup."""

    run: Annotated[int, "That run's position in `runs`"]
    factor: Annotated[str, "The field of the factor that has fallen most, or [`outside_loops`](scaling.md#the-limit)"]
    ratio: Annotated[float, "Its value over the reference's; for `outside_loops`, how that time scales"]
    share: Annotated[float, "Its share of the loss"]
    text: Annotated[str, "The same in words"]


class Part(TypedDict):
    """A part of a thread's time, matched between the runs. Each list has a value for each run."""

    kind: Annotated[PartKind, "`other` is a remainder"]
    name: Annotated[str, "`title` and `place` together"]
    title: Annotated[str, "The cluster, the call or the remainder"]
    place: Annotated[str | None, "A cluster's description if it has a function, or else the calls that it runs between"]
    clusters: Annotated[list[list[int]] | None, "The ids that a cluster has in each run"]
    time_ns: Annotated[list[int], "The mean thread's time in it"]


class Loss(Part):
    """What a part adds to the loss of speedup."""

    loss: Annotated[list[float | None], "Its time beyond perfect scaling, as a share of the run's time"]


class ContextTimes(TypedDict):
    """A [calling context](call-tree.md#between-runs), matched between the runs. Each list has a value for each run."""

    path: Annotated[list[str], "The names from the outermost function down to it"]
    function: Annotated[str | None, "The user's function that it is or lies in"]
    time_ns: Annotated[list[int], "The mean thread's exclusive time in it"]
    inclusive_ns: Annotated[list[int], "The same, with the time of what it calls"]


class ContextLoss(ContextTimes):
    """What a calling context adds to the loss of speedup."""

    loss: Annotated[list[float | None], "Its exclusive time beyond perfect scaling, as a share of the run's time"]
    inclusive_loss: Annotated[list[float | None], "The same of its inclusive time"]


class ContextChange(ContextTimes):
    """How a calling context has changed."""

    change_ns: Annotated[int, "Of the mean thread's exclusive time in it"]


def path_words(context: ContextTimes) -> str:
    """`MPI_Allreduce in dot in solve`: a context and its nearest callers."""
    return " in ".join(context["path"][: -_NAMES_SHOWN - 1 : -1])


class PredictedSpeedup(TypedDict):
    """What the fit gives for a size."""

    size: Annotated[int, "The ranks or threads asked for"]
    speedup: Annotated[float, "The product of the factors' medians"]
    speedup_low: Annotated[float, "The interval that is meant to hold 80% of future runs"]
    speedup_high: Annotated[float, "Its other end"]
    amdahl_speedup: Annotated[float, "What a plain Amdahl fit predicts"]
    reliability: Annotated[Reliability, "The worst of [four tests](scaling.md#prediction)"]
    reasons: Annotated[list[str], "The tests that failed"]
    limit: Annotated[str | None, "The field of the factor that falls most, or `outside_loops`"]
    factors: Annotated[dict[str, float], "Each factor's median"]


class Prediction(PredictedSpeedup):
    """A run that has not been made."""

    ranks: Annotated[int, "Its ranks"]
    threads: Annotated[int, "Its threads"]
    time_ns: Annotated[int, "Its time"]


class Curve(TypedDict):
    """A fitted quantity at each of `sizes`."""

    value: Annotated[list[float], "The median"]
    low: Annotated[list[float], "The interval"]
    high: Annotated[list[float], "Its other end"]


class FactorCurve(Curve):
    """A fitted factor."""

    model: Annotated[str, "The likeliest family of shapes"]


class Backtest(TypedDict):
    """The largest size, predicted from the others."""

    size: Annotated[int, "That size"]
    measured: Annotated[float, "Its speedup"]
    predicted: Annotated[float, "The speedup predicted"]
    error: Annotated[float, "Predicted over measured, minus 1"]


class Fit(TypedDict):
    """Curves for a plot, from the least to the greatest size measured or predicted."""

    level: Annotated[float, "The share of future runs that an interval is meant to hold"]
    sizes: Annotated[list[float], "Where the curves are given"]
    ideal_speedup: Annotated[list[float], "At each size"]
    amdahl_speedup: Annotated[list[float], "At each size"]
    speedup: Curve
    factors: Annotated[dict[str, FactorCurve], "By field"]
    backtest: Annotated[Backtest | None, "Null with fewer than three sizes"]


class Scaling(Overview):
    """The findings of a scaling study."""

    kind: Annotated[ScalingKind, "A fixed problem, or one that grows with the threads"]
    kind_evidence: Annotated[str, "How the work grows"]
    axis: Annotated[Axis, "What a size counts"]
    reference: Annotated[int, "The position in `runs` of the median run of the smallest size"]
    runs: Annotated[list[ScaledRun], "By size"]
    limit: Annotated[Limit | None, "Null if no factor has fallen by 2%"]
    loop_limit: Annotated[Limit | None, "The same for the main loop alone, whatever the scope"]
    losses: Annotated[list[Loss], "The 40 largest, and the remainders"]
    contexts: Annotated[list[ContextLoss] | None, "The loss by calling context; null if a run names no function"]
    predictions: Annotated[list[Prediction], "One for each size asked for"]
    fit: Fit


class ScalingStudy(Document, Scaling):
    """[How a program scales](scaling.md)."""


class ComparedRun(StudiedRun):
    """A run in a comparison."""

    group: Annotated[int | None, "The id of its group; null for two runs"]


class FactorChange(TypedDict):
    """The change in time that is due to one factor."""

    factor: Annotated[str, "Its field, or `threads`"]
    values: Annotated[list[float], "In each run"]
    change_ns: Annotated[int, "Its share of the change"]


class LoopChange(TypedDict):
    """A loop beside its match. Each list has a value for each run, null if it was not found there."""

    regions: Annotated[list[int | None], "Its id"]
    iterations: Annotated[list[int | None], "Their number"]
    period_ns: Annotated[list[int | None], "The mean iteration"]
    time_ns: Annotated[list[int | None], "Its total time"]
    parallel_efficiency: Annotated[list[float | None], "Over its iterations"]
    change_ns: Annotated[int, "Of its total time"]


class PartChange(Part):
    """How a part has changed."""

    change_ns: Annotated[int, "Of the mean thread's time in it"]
    calls: Annotated[list[float | None], "How often the mean thread makes a call"]
    instructions: Annotated[list[float | None], "Those of a cluster, per thread"]
    ipc: Annotated[list[float | None], "Of a cluster"]
    load_balance: Annotated[list[float | None], "Of a cluster"]
    cause: Annotated[str | None, "What changed most: instructions, IPC, frequency, or the number or length of calls"]


class Difference(TypedDict):
    """[What changed](scaling.md#comparing-two-runs) from the first run to the second. Lists are by size of change."""

    ratio: Annotated[float, "The second run's time over the first's"]
    whole_ratio: Annotated[float | None, "The same for whole runs, whatever the scope; null if one is partial"]
    loop_ratio: Annotated[float | None, "The same for the main loop's mean iteration, whatever the scope"]
    change_ns: Annotated[int, "The second run's time minus the first's"]
    text: Annotated[str, "The same in words, with the largest change"]
    factors: Annotated[list[FactorChange], "The change, split among the finest factors and the number of threads"]
    loops: Annotated[list[LoopChange], "Without those that are doubtful in either run"]
    changes: Annotated[list[PartChange], "The change, split among clusters and calls"]
    contexts: Annotated[list[ContextChange] | None, "The change by calling context; null if a run names no function"]


class Silhouette(TypedDict):
    """How well the runs fall into a number of groups."""

    groups: Annotated[int, "That number"]
    silhouette: Annotated[float, "The mean silhouette; 1 is perfectly apart"]


class Trait(TypedDict):
    """A feature that sets a group apart."""

    feature: Annotated[str, "Its name"]
    mean: Annotated[float, "In the group"]
    others: Annotated[float, "The median of the other runs"]


class Group(TypedDict):
    """Runs that behave alike."""

    id: Annotated[int, "From 1, the largest first"]
    runs: Annotated[list[int], "Their positions in the study's `runs`"]
    typical: Annotated[int, "The one nearest to the rest of them"]
    traits: Annotated[list[Trait], "Up to three"]


class Grouping(TypedDict):
    """[Runs grouped by behaviour](scaling.md#grouping-three-or-more-runs)."""

    features: Annotated[list[str], "Those that at least two runs have"]
    selected: Annotated[list[str], "Those that carry the main principal components"]
    silhouette: Annotated[float | None, "Of the groups; null if all runs are in one, or each in its own"]
    silhouettes: Annotated[list[Silhouette], "Of each number of groups up to 12"]
    explained_variance: Annotated[list[float], "The shares of the first two principal components"]
    points: Annotated[list[list[float]], "Each run on those two components"]
    values: Annotated[dict[str, list[float | None]], "Each feature in each run; null where the run lacks it"]
    groups: list[Group]


class Comparison(Overview):
    """The findings of a comparison."""

    runs: Annotated[list[ComparedRun], "In the order given"]
    difference: Annotated[Difference | None, "For two runs"]
    grouping: Annotated[Grouping | None, "For more"]


class CompareStudy(Document, Comparison):
    """[How runs differ](scaling.md#comparing-two-runs)."""


type Study = ScalingStudy | CompareStudy
