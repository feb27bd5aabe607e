"""An analysed run, as a study sees it: whole, or as the mean iteration of one loop."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.structure import Region, main_loop
from traceprism.model.results.studies import StudiedRun
from traceprism.model.results.summary import Summary
from traceprism.spans.activity import Activity

_FULLY_COUNTED = 0.98  # of the useful time: with readings for this much, the counters' totals stand for all of it


def ratio(a: float | None, b: float | None) -> float | None:
    """a / b, or None if either is unknown or b is zero."""
    return a / b if a is not None and b else None


@dataclass(frozen=True)
class SharedLoop:
    """One run's part in the main loop of a study."""

    region: Region
    iterations: float  # as `shared_loop.py` counts them, alike in all runs; the region's own count may be off
    loops_ns: float  # the time in this loop, and in any other that all runs have

    @property
    def iteration_ns(self) -> float:
        return self.region["efficiency"]["runtime_ns"] / self.iterations


@dataclass(frozen=True)
class Run:
    """Times and counts are per iteration if `per_iteration` is set, and otherwise of the whole run."""

    label: str
    source: str
    folder: str  # as the study's document names it
    summary: Summary
    activity: Activity | None = None  # these three are None where the folder holds only its summary
    clusters: Path | None = None
    iterations: Path | None = None
    call_tree: Path | None = None  # its stage's folder, if the run has a tree
    shared: SharedLoop | None = None  # its part in the main loop that all runs of the study have
    per_iteration: bool = False  # that loop's mean iteration stands for the run
    on_devices: bool = False  # its summary's efficiencies are those of its devices

    @property
    def loop(self) -> Region | None:
        """The region that stands for the run, if not all of it does."""
        return self.shared.region if self.shared and self.per_iteration else None

    @property
    def ranks(self) -> int:
        return self.summary["trace"]["ranks"]

    @cached_property
    def threads(self) -> int:
        """The threads that have a state: those that the efficiencies count. A summary does not list their number."""
        whole = self.summary["efficiency"]
        return round(whole["useful_total_ns"] / ((whole["parallel_efficiency"] or 1) * whole["runtime_ns"]))

    @property
    def salvaged(self) -> str | None:
        return self.summary["trace"]["salvaged"]

    @property
    def efficiency(self) -> Efficiency:
        whole = (self.loop or self.summary)["efficiency"]
        return cast(Efficiency, {name: value for name, value in whole.items() if name != "running_total_ns"})

    @property
    def repeats(self) -> float:
        return self.shared.iterations if self.shared and self.per_iteration else 1

    @property
    def whole_ns(self) -> int:
        return self.summary["efficiency"]["runtime_ns"]

    @property
    def counted_share(self) -> float:
        """The share of the whole run's useful time in bursts that have a reading of both instructions and cycles."""
        clustering = self.summary["clustering"]
        if (unread := clustering["unread_time_share"]) is None:  # an old summary says only what was not clustered
            return clustering["clustered_time_share"] or 0
        return 1 - max(unread.get("instructions", 0), unread.get("cycles", 0))

    def total(self, name: Literal["useful_instructions", "useful_cycles"]) -> float | None:
        """A counter's total over all of the useful time, per iteration if the run stands for a loop.

        Bursts without a reading count at the rate of the others. How many of them lie in a loop is not known, so a loop
        has a total only if they are few.
        """
        counted = 1 if self.counted_share >= _FULLY_COUNTED else 0 if self.loop else self.counted_share
        return ratio(self.efficiency[name] or None, self.repeats * counted)

    @property
    def time_ns(self) -> float:
        return self.efficiency["runtime_ns"] / self.repeats

    @property
    def useful_ns(self) -> float:
        return self.efficiency["useful_total_ns"] / self.repeats

    @property
    def frequency_ghz(self) -> float | None:
        return ratio(self.total("useful_cycles"), self.useful_ns)

    @property
    def main_loop(self) -> Region | None:
        return self.shared.region if self.shared else main_loop(self.summary["regions"])

    def describe(self) -> StudiedRun:
        loop = self.main_loop
        return {
            "label": self.label,
            "source": self.source,
            "folder": self.folder,
            "ranks": self.ranks,
            "threads": self.threads,
            "salvaged": self.salvaged,
            "region": loop["id"] if loop else None,
            "iterations": loop["iterations"] if loop else None,
            "time_ns": round(self.time_ns),
            "whole_ns": self.whole_ns,
            "iteration_ns": round(self.shared.iteration_ns) if self.shared else None,
            "frequency_ghz": self.frequency_ghz,
            **self.efficiency,
        }


def work_of(runs: list[Run]) -> tuple[list[float], str]:
    """Each run's work in a unit that all of them have, and that unit's name."""
    counted = [count for run in runs if (count := run.total("useful_instructions"))]
    if len(counted) == len(runs):
        return counted, "useful instructions"
    return [run.useful_ns for run in runs], "useful time"
