"""An analysed run, as the sections of its report see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import zarr

from traceprism.model.results.cuts import LoopCut
from traceprism.model.results.structure import Region, main_loop, sure_loops
from traceprism.model.results.summary import Summary
from traceprism.model.window import Window
from traceprism.report.plots import TimeUnit
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.structure.iterations import FILE, read_iterations
from traceprism.support.arrays import Columns
from traceprism.support.layout import BURSTS, SIGNALS, STORE

_BATCH_ITERATIONS = 1 << 17


@dataclass(frozen=True)
class Analysed:
    """A result folder and its summary, with what several sections derive from them."""

    folder: Path
    summary: Summary

    @cached_property
    def store(self) -> Store:
        return Store(self.folder / STORE)

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.folder / BURSTS)

    @property
    def span(self) -> tuple[int, int]:
        return self.summary["trace"]["begin_ns"], self.summary["trace"]["end_ns"]

    @property
    def runtime_ns(self) -> int:
        return self.span[1] - self.span[0]

    @property
    def thread_time_ns(self) -> int:
        """The run time summed over the threads that have a state."""
        return self.runtime_ns * len(self.activity.active_threads)

    @property
    def unit(self) -> TimeUnit:
        return TimeUnit.fitting(self.span[1])

    @property
    def rank(self) -> np.ndarray:
        """The rank of each thread."""
        return self.activity.thread_totals["rank"]

    @cached_property
    def threads_per_rank(self) -> np.ndarray:
        """For each rank, the number of its threads that have a state."""
        return np.bincount(self.rank[self.activity.active_threads], minlength=self.summary["trace"]["ranks"])

    @cached_property
    def is_threaded(self) -> bool:
        return bool(self.threads_per_rank.max() > 1)

    @property
    def thread_title(self) -> str:
        return "Rank.thread" if self.is_threaded else "Rank"

    def thread_names(self, threads: np.ndarray) -> list[str]:
        """`3` for the only thread of rank 3, and `3.1` for its second of several."""
        ranks = self.rank[threads]
        places = zip(ranks.tolist(), (threads - np.searchsorted(self.rank, ranks)).tolist(), strict=True)
        return [f"{rank}.{thread}" if self.is_threaded else str(rank) for rank, thread in places]

    @cached_property
    def loops(self) -> list[Region]:
        """The main loop, the other outermost sure ones, and then the rest by falling time."""
        regions = self.summary["regions"]
        main, sure = main_loop(regions), [loop["id"] for loop in sure_loops(regions)]
        return sorted(regions, key=lambda loop: (loop is not main, loop["id"] not in sure, -self.share(loop)))

    def depth(self, loop: Region) -> int:
        """The number of loops that hold `loop`."""
        parent = next((other for other in self.summary["regions"] if other["id"] == loop["parent"]), None)
        return 1 + self.depth(parent) if parent else 0

    def share(self, loop: Region) -> float:
        """The share of the run time that `loop` takes."""
        return loop["efficiency"]["runtime_ns"] / self.runtime_ns

    @property
    def main_cut(self) -> LoopCut | None:
        """The trimmed trace of the main loop."""
        return next((cut for cut in self.summary["trimmed"] if cut["region"] == self.loops[0]["id"]), None)

    def time_holding(self, bursts: int) -> int:
        """How long a stretch with this many bursts lasts, on average."""
        return max(1, self.runtime_ns * bursts // max(self.activity.bursts.rows, 1))

    def signal(self, name: str) -> zarr.Array:
        return zarr.open_array(self.folder / SIGNALS / name, mode="r", zarr_format=3)

    def iterations(self, loop: Region, names: list[str]) -> Iterator[Columns]:
        """These columns of a loop's iterations, a batch at a time, so that a long loop needs little memory."""
        for first in range(0, loop["iterations"], _BATCH_ITERATIONS):
            rows = slice(first, first + _BATCH_ITERATIONS)
            yield read_iterations(self.folder / FILE, names, region=loop["id"], rows=rows)

    def boundaries(self, begin: int, end: int) -> np.ndarray:
        """Where the main loop's iterations begin and end within a short stretch."""
        main, window = self.loops[0]["id"], Window(begin, end)
        edges = np.union1d(
            *read_iterations(self.folder / FILE, ["begin_ns", "end_ns"], region=main, window=window).values()
        )
        return edges[(edges >= begin) & (edges <= end)]
