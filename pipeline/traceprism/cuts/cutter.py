"""Cutting an analysed run: by time, by iterations or to a size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from traceprism.clustering.labels import label_names, label_table
from traceprism.cuts.annotations import Annotations
from traceprism.cuts.cut import Cut
from traceprism.cuts.representative import COLUMNS, Excerpt, representative
from traceprism.model.results.cuts import CutError, LoopCut
from traceprism.model.results.structure import MeasuredRegion, main_loop
from traceprism.model.window import Window
from traceprism.settings.model import TrimSettings
from traceprism.spans.activity import Activity
from traceprism.store.selection import Selection
from traceprism.store.store import Store
from traceprism.store.stream import Stream
from traceprism.structure.iterations import read_iterations
from traceprism.support.arrays import Columns, take
from traceprism.support.errors import InputError
from traceprism.support.units import format_size

MINOR_SHARE = 0.05  # of all loops' time: a smaller loop gets a cut only if one matches it
_SEARCHED = 1 << 16  # iterations in the middle of a loop, among which its representatives are sought


@dataclass(frozen=True)
class Cutter:
    store: Store
    activity: Activity
    regions: list[MeasuredRegion]  # none if the run has not been analysed
    iterations_file: Path | None
    clusters: Path | None
    write_stream: Callable[[Stream, Path | None], int]  # returns the size; with no path it only counts

    def write_representatives(self, folder: Path, settings: TrimSettings, suffix: str) -> list[LoopCut]:
        """One cut per top-level loop. Paths are relative to `folder`."""
        tops, cuts = [region for region in self.regions if region["parent"] is None], []
        for region in tops:
            excerpt = self.excerpt(region, settings.iterations, settings.tolerance)
            minor = _time(region) < MINOR_SHARE * sum(map(_time, tops))
            if not minor or abs(excerpt.error["parallel_efficiency"] or 0) <= 2 * settings.tolerance:
                name = f"region-{region['id']}{suffix}"
                size = self.write(Selection(excerpt.begin_ns, excerpt.end_ns), folder / name)
                cuts.append(self.describe(region, excerpt, name, size))
        return cuts

    def describe(self, region: MeasuredRegion, excerpt: Excerpt, path: str, size: int) -> LoopCut:
        span = self.store.span
        return {
            "region": region["id"],
            "path": path,
            "begin_ns": excerpt.begin_ns,
            "end_ns": excerpt.end_ns,
            "first_iteration": excerpt.first + 1,
            "iterations": excerpt.iterations,
            "perturbed_iterations": excerpt.perturbed,
            "bytes": size,
            "reduction": self.store.manifest.text_bytes / size,
            "time_reduction": _time(region) / (excerpt.end_ns - excerpt.begin_ns),
            "weight": _time(region) / (span.end - span.begin),
            "error": cast(CutError, excerpt.error),
        }

    def region(self, number: int | None) -> MeasuredRegion:
        """The region with this id, or the top-level one that takes most time."""
        chosen = [r for r in self.regions if (r["parent"] is None if number is None else r["id"] == number)]
        if not (region := main_loop(chosen)):
            without_regions = "has no loop" if self.iterations_file else "is not analysed"
            problem = f"has no region {number}" if self.regions else without_regions
            raise InputError(f"{self.store.path.parent}: the run {problem}; cut it by time with --from and --to")
        return region

    def excerpt(self, region: MeasuredRegion, count: int | None, tolerance: float) -> Excerpt:
        nested = any(
            other["parent"] == region["id"] and other["iterations"] >= 4 * region["iterations"]
            for other in self.regions
        )
        assert self.iterations_file
        searched = max(_SEARCHED, 2 * (count or 0))
        first = max(region["iterations"] - searched, 0) // 2
        rows = read_iterations(self.iterations_file, COLUMNS, region=region["id"], rows=slice(first, first + searched))
        return representative(self.activity, region, rows, count=count, tolerance=tolerance, nested=nested)

    def fit(
        self, filters: Selection, region: MeasuredRegion | None, size: int, tolerance: float
    ) -> tuple[Selection, Excerpt | None]:
        """As many of a loop's iterations as fit in `size` bytes; failing one, as much time as fits."""
        selection = filters
        if region:
            count = region["iterations"]
            while count:
                excerpt = self.excerpt(region, count, tolerance)
                selection = replace(filters, begin=excerpt.begin_ns, end=excerpt.end_ns)
                if (found := self._size(selection, size)) <= size:
                    return selection, excerpt
                count = min(count - 1, count * size // found + 1)
        while (found := self._size(selection, size)) > size:
            length = int((selection.end - selection.begin) * max(0.05, 0.95 * size / found))
            if length < 1:
                raise InputError(f"no cut fits in {format_size(size)}: the header and one state per thread take more")
            selection = replace(selection, end=selection.begin + length)
        return selection, None

    def write(self, selection: Selection, path: Path) -> int:
        return self.write_stream(self._cut(selection).stream(), path)

    def _size(self, selection: Selection, limit: int) -> int:
        """What `write` would return, or an estimate once a first part of the cut passes `limit`."""
        windows, count = self._cut(selection).windows, 1
        while True:
            end = selection.end if count >= len(windows) else min(windows[count].begin, selection.end)
            size = self.write_stream(self._cut(replace(selection, end=end)).stream(), None)
            if size > limit or end == selection.end:
                return size * (selection.end - selection.begin) // (end - selection.begin)
            count *= 4

    def _cut(self, selection: Selection) -> Cut:
        return Cut(
            self.store, self.activity, selection, replace(self.cluster_labels, iterations=self._marks(selection))
        )

    @cached_property
    def cluster_labels(self) -> Annotations:
        return cluster_annotations(self.clusters)

    def _marks(self, selection: Selection) -> list[Columns]:
        """The iterations in the cut, by depth of nesting."""
        if not self.regions or not self.iterations_file:
            return []
        depth = np.zeros(len(self.regions) + 1, int)
        for region in self.regions:  # parents come first
            depth[region["id"]] = 0 if region["parent"] is None else depth[region["parent"]] + 1
        window = Window(selection.begin, selection.end)
        rows = read_iterations(self.iterations_file, ["region", "iteration", "begin_ns", "end_ns"], window=window)
        return [
            take(rows, depth[rows["region"]] == level) for level in range(depth[rows["region"]].max(initial=-1) + 1)
        ]


def cluster_annotations(clusters: Path | None) -> Annotations:
    return Annotations(label_table(clusters), label_names(clusters)) if clusters else Annotations()


def _time(region: MeasuredRegion) -> int:
    return region["efficiency"]["runtime_ns"]
