"""An analysed run, as a study sees it: whole, or as the mean iteration of one loop."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from traceprism.model.results.efficiency import Efficiency
from traceprism.model.results.structure import Region, main_loop
from traceprism.model.results.studies import StudiedRun
from traceprism.model.results.summary import Summary
from traceprism.spans.activity import Activity


def ratio(a: float | None, b: float | None) -> float | None:
    """a / b, or None if either is unknown or b is zero."""
    return a / b if a is not None and b else None


@dataclass(frozen=True)
class Run:
    """Times and counts are per iteration if `loop` is set, and otherwise of the whole run."""

    label: str
    source: str
    folder: str  # as the study's document names it
    summary: Summary
    activity: Activity | None = None  # these three are None where the folder holds only its summary
    clusters: Path | None = None
    iterations: Path | None = None
    loop: Region | None = None  # the region that stands for the run, if not all of it does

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
        return (self.loop or self.summary)["efficiency"]

    @property
    def repeats(self) -> int:
        return self.loop["iterations"] if self.loop else 1

    def total(self, name: Literal["useful_instructions", "useful_cycles"]) -> float | None:
        """A counter's total, per iteration if the run stands for a loop."""
        return ratio(self.efficiency[name] or None, self.repeats)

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
        return self.loop or main_loop(self.summary["regions"])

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
            "frequency_ghz": self.frequency_ghz,
            **self.efficiency,
        }


def work_of(runs: list[Run]) -> tuple[list[float], str]:
    """Each run's work in a unit that all of them have, and that unit's name."""
    counted = [count for run in runs if (count := run.total("useful_instructions"))]
    if len(counted) == len(runs):
        return counted, "useful instructions"
    return [run.useful_ns for run in runs], "useful time"
