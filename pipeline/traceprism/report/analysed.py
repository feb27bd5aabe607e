"""An analysed run, as the sections of its report see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from traceprism.model.window import Window
from traceprism.report.plots import TimeUnit
from traceprism.spans.activity import Activity
from traceprism.store.store import Store
from traceprism.structure import iterations
from traceprism.summary import Json
from traceprism.support.layout import BURSTS, SIGNALS, STORE


@dataclass(frozen=True)
class Analysed:
    folder: Path
    summary: Json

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
        return self.runtime_ns * len(self.activity.active_threads)

    @property
    def unit(self) -> TimeUnit:
        return TimeUnit.fitting(self.span[1])

    @property
    def rank(self) -> np.ndarray:
        """Of each thread."""
        return self.activity.thread_totals["rank"]

    @cached_property
    def threads_per_rank(self) -> np.ndarray:
        """Those that have a state."""
        return np.bincount(self.rank[self.activity.active_threads], minlength=self.summary["trace"]["ranks"])

    @cached_property
    def is_threaded(self) -> bool:
        return bool(self.threads_per_rank.max() > 1)

    @property
    def thread_title(self) -> str:
        return "Rank.thread" if self.is_threaded else "Rank"

    def thread_names(self, threads: np.ndarray) -> list[str]:
        ranks = self.rank[threads]
        places = zip(ranks.tolist(), (threads - np.searchsorted(self.rank, ranks)).tolist(), strict=True)
        return [f"{rank}.{thread}" if self.is_threaded else str(rank) for rank, thread in places]

    @cached_property
    def loops(self) -> list[Json]:
        """By falling time, those at the top first: the first is the main loop."""
        return sorted(self.summary["regions"], key=lambda own: (self.depth(own) > 0, -own["efficiency"]["runtime_ns"]))

    def depth(self, loop: Json) -> int:
        parent = next((own for own in self.summary["regions"] if own["id"] == loop["parent"]), None)
        return 1 + self.depth(parent) if parent else 0

    def share(self, loop: Json) -> float:
        return loop["efficiency"]["runtime_ns"] / self.runtime_ns

    @property
    def main_cut(self) -> Json | None:
        return next((cut for cut in self.summary["trimmed"] if cut["region"] == self.loops[0]["id"]), None)

    def time_holding(self, bursts: int) -> int:
        """How long a stretch with this many bursts lasts, on average."""
        return max(1, self.runtime_ns * bursts // max(self.activity.bursts.rows, 1))

    def signal(self, name: str) -> zarr.Array:
        return zarr.open_array(self.folder / SIGNALS / name, mode="r", zarr_format=3)

    def iterations(self, loop: Json, names: list[str]) -> Iterator[pa.Table]:
        """A row group at a time, and in Arrow, where the causes of perturbation stay codes."""
        file = pq.ParquetFile(pa.OSFile(str(self.folder / iterations.FILE)), read_dictionary=["perturbation"])
        column = file.schema_arrow.get_field_index("region")
        for group in range(file.num_row_groups):
            if file.metadata.row_group(group).column(column).statistics.min == loop["id"]:
                yield file.read_row_group(group, names, use_threads=False)

    def boundaries(self, begin: int, end: int) -> np.ndarray:
        """Where the main loop's iterations begin and end within a short stretch."""
        within = {"region": self.loops[0]["id"], "window": Window(begin, end)}
        edges = np.union1d(
            *iterations.read_iterations(self.folder / iterations.FILE, ["begin_ns", "end_ns"], **within).values()
        )
        return edges[(edges >= begin) & (edges <= end)]
