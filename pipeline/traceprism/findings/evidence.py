"""What the findings about the focus are drawn from, and the words that they share."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.calltree.names import Names
from traceprism.focus.stage import FocusTotals
from traceprism.model.operations import CallKind
from traceprism.model.results.causes import RootCause
from traceprism.model.results.efficiency import Efficiency, rank_factors
from traceprism.model.results.focus import focus_name
from traceprism.model.results.summary import Measurements
from traceprism.spans.activity import Activity
from traceprism.store.selection import format_ranges
from traceprism.support.arrays import Columns
from traceprism.support.units import counted

MAX_RANKS = 1000
FEW_RANKS = 0.25  # of all: more than these are not singled out
_SHOWN_RANGES = 4
_MOST_OF_THE_WAITING = 0.4  # a function that causes less is one cause among several


@dataclass(frozen=True)
class Evidence:
    summary: Measurements
    activity: Activity
    totals: FocusTotals

    @cached_property
    def names(self) -> Names:
        return Names(self.activity)

    @property
    def name(self) -> str:
        return focus_name(self.summary["focus"])

    @property
    def efficiency(self) -> Efficiency:
        return self.summary["focus"]["efficiency"]

    @property
    def runtime_ns(self) -> int:
        return self.efficiency["runtime_ns"]

    @property
    def threads(self) -> Columns:
        return self.totals.threads

    @property
    def ranks(self) -> int:
        return len(self.activity.first_threads)

    def of_ranks(self, factor: str) -> float:
        """A factor of the ranks, without what their threads lose; 0 if it is unknown."""
        return rank_factors(self.efficiency)[factor] or 0.0

    def share(self, time_ns: float) -> str:
        return f"{time_ns / self.runtime_ns:.0%} of {self.name}"

    def calls_of(self, kinds: Collection[CallKind]) -> list[tuple[int, int, float]]:
        """The focus's calls of these kinds by place: a site, the number of calls and their time, the longest first."""
        places: dict[str, tuple[int, int, float]] = {}
        for site, (calls, time) in self.totals.sites.items():
            if self.activity.sites[site].kind in kinds:
                first, earlier_calls, earlier_time = places.get(place := self.names.describe(site), (site, 0, 0.0))
                places[place] = first, earlier_calls + calls, earlier_time + time
        return sorted(places.values(), key=lambda place: -place[2])

    def main_cause(self, ranks: Collection[int] | None = None) -> tuple[RootCause, float] | None:
        """The code that causes most of the focus's waiting, on these ranks or on any, and its share of the waiting."""
        causes = self.summary["root_causes"] or []
        costs = Counter[int]()
        for at, cause in enumerate(causes):
            listed = sum(rank["focus_ns"] for rank in cause["ranks"])
            chosen = sum(rank["focus_ns"] for rank in cause["ranks"] if ranks is None or rank["rank"] in ranks)
            costs[at] = cause["focus_cost_ns"] * chosen // max(listed, 1)
        for at, cost in costs.most_common(1):
            if cost and cost >= _MOST_OF_THE_WAITING * costs.total():
                return causes[at], cost / sum(cause["focus_cost_ns"] for cause in causes)
        return None


def rank_words(ranks: Collection[int], first: int, count: int) -> str:
    """`ranks 1-2, 5`, or where that would be long or incomplete, `rank 5 and 90 others`."""
    text = format_ranges(np.array(sorted(ranks)))
    if text.count(",") >= _SHOWN_RANGES or len(ranks) < count:
        return f"rank {first} and {counted(count - 1, 'other')}"
    return f"rank{'s' * (count > 1)} {text.replace(',', ', ')}"


def within(function: str | None) -> str:
    return f" in {function}" if function else ""
