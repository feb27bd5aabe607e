"""An analysed run, as a study sees it: whole, or as the mean iteration of one loop."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from traceprism.model.results.structure import main_loop
from traceprism.spans.activity import Activity
from traceprism.summary import Json


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a is not None and b else None


@dataclass(frozen=True)
class Run:
    label: str
    source: str
    folder: str  # as the study's document names it
    summary: Json
    activity: Activity | None = None  # these three are None where the folder holds only its summary
    clusters: Path | None = None
    iterations: Path | None = None
    loop: Json | None = None  # the region that stands for the run, if not all of it does

    @property
    def ranks(self) -> int:
        return self.summary["trace"]["ranks"]

    @cached_property
    def threads(self) -> int:
        """Those that the efficiencies count."""
        whole = self.summary["efficiency"]
        return round(whole["useful_total_ns"] / (whole["parallel_efficiency"] * whole["runtime_ns"]))

    @property
    def salvaged(self) -> str | None:
        return self.summary["trace"].get("salvaged")

    @property
    def efficiency(self) -> Json:
        return (self.loop or self.summary)["efficiency"]

    @property
    def repeats(self) -> int:
        return self.loop["iterations"] if self.loop else 1

    def total(self, name: str) -> float | None:
        """A time or a count of `efficiency`, per iteration if the run stands for a loop."""
        return ratio(self.efficiency.get(name) or None, self.repeats)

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
    def main_loop(self) -> Json | None:
        return self.loop or main_loop(self.summary["regions"])

    def describe(self) -> Json:
        loop = self.main_loop or {}
        return (
            {name: getattr(self, name) for name in ("label", "source", "folder", "ranks", "threads", "salvaged")}
            | {"region": loop.get("id"), "iterations": loop.get("iterations")}
            | {"time_ns": round(self.time_ns), "frequency_ghz": self.frequency_ghz}
            | self.efficiency
        )


def work_of(runs: list[Run]) -> tuple[list[float], str]:
    """Each run's work in a unit that all of them have, and that unit's name."""
    counted = [count for run in runs if (count := run.total("useful_instructions"))]
    if len(counted) == len(runs):
        return counted, "useful instructions"
    return [run.useful_ns for run in runs], "useful time"
