"""Metrics, I/O and energy."""

from typing import Annotated, Literal, TypedDict

type SignalKind = Literal["level", "rate", "power"]


class MetricSignal(TypedDict):
    """A metric, or I/O, [as a signal](metrics.md#signals)."""

    name: Annotated[str, "The name of its array in `metrics/signals.zarr`"]
    label: Annotated[str, "What the trace calls it"]
    kind: Annotated[SignalKind, "How its samples become a signal"]
    unit: Annotated[str | None, "Null if the trace declares none"]
    mean: Annotated[float | None, "Over the time with readings"]


class InputOutput(TypedDict):
    """The I/O of a run, and [its period](metrics.md#the-period-of-io) if it has one."""

    calls: Annotated[int, "POSIX and MPI I/O calls"]
    total_ns: Annotated[int, "Their time, over all threads"]
    bytes: Annotated[int | None, "Read and written"]
    period_ns: Annotated[int | None, "Null unless the I/O is periodic, as are the next three"]
    confidence: Annotated[float | None, "The share of regular gaps, times the odds that they are no accident"]
    bursts: Annotated[int | None, "The bursts of I/O"]
    signal: Annotated[str | None, "The signal that showed the period"]


class LoopEnergy(TypedDict):
    """The energy of one loop."""

    region: Annotated[int, "Its id"]
    energy: Annotated[float | None, "Over the iterations with readings"]
    per_iteration: Annotated[float | None, "The mean of those"]


class PowerTrend(TypedDict):
    """[What is left of the power](metrics.md#trend-and-hilbert-spectrum) without its empirical modes."""

    modes: Annotated[int, "The number of modes"]
    dominant_hz: Annotated[float | None, "The frequency at which they hold most variance"]
    quadratic: Annotated[list[float], "c0, c1 and c2 of a fit to the trend, over seconds from the run's begin"]
    energy: Annotated[float, "The integral of the trend"]


class Energy(TypedDict):
    """[The energy](metrics.md#energy) that one sensor measured."""

    name: Annotated[str, "The name of its signal"]
    label: Annotated[str, "What the trace calls it"]
    unit: Annotated[Literal["J"] | None, "Null if the figures are in the sensor's own unit"]
    energy: Annotated[float | None, "Of the whole run"]
    mean_power: Annotated[float | None, "While there were readings"]
    coverage: Annotated[float, "The share of the run with readings"]
    phases: Annotated[list[float | None], "The energy of each of the summary's `phases`"]
    regions: list[LoopEnergy]
    trend: Annotated[PowerTrend | None, "Null without the `energy` extra, or with too few samples"]


class Metrics(TypedDict):
    """[Metrics, I/O and energy](metrics.md)."""

    bin_ns: Annotated[int, "The width of a bin"]
    not_found: Annotated[list[str], "The names in the `metrics` settings that match nothing"]
    signals: list[MetricSignal]
    io: Annotated[InputOutput | None, "Null without I/O"]
    energy: Annotated[list[Energy], "One per sensor"]
