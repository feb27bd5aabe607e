"""Cutting an analysed run: by time, by iterations or to a size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from traceprism.clustering.labels import label_names, label_table
from traceprism.cuts import kinds
from traceprism.cuts.annotations import Annotations
from traceprism.cuts.cut import Cut
from traceprism.cuts.ranks import MAX_RANKS, MIN_RANKS, sample_ranks
from traceprism.cuts.representative import COLUMNS, Excerpt, errors_of, representative
from traceprism.efficiency.factors import Usage
from traceprism.efficiency.measure import measure
from traceprism.model.results.cuts import CutError, KeptRanks, KindCut, LoopCut, is_within, worst_error
from traceprism.model.results.structure import MeasuredRegion, main_loop, sure_loops
from traceprism.model.window import Window
from traceprism.settings.model import TrimSettings
from traceprism.spans.activity import Activity
from traceprism.store.selection import Selection, parse_ranges
from traceprism.store.store import Store
from traceprism.store.stream import Stream
from traceprism.structure.groups import ranks_alone
from traceprism.structure.iterations import read_iterations
from traceprism.support.arrays import Columns, take
from traceprism.support.errors import InputError
from traceprism.support.layout import TRIMMED
from traceprism.support.units import format_size

MINOR_SHARE = 0.05  # of all loops' time: a smaller loop gets a cut only if one matches it
_UNEVEN = 8  # times the average: the bytes that a stretch of a loop may hold, with our marks
_FILL = 0.8  # of the size limit, that the ranks kept are meant to take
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
        """Cut each outermost loop that is not doubtful into `folder`, and each of its kinds of iteration."""
        tops, cuts = sure_loops(self.regions), []
        for region in tops:
            excerpt = self.excerpt(region, settings.iterations, settings.tolerance)
            minor = _time(region) < MINOR_SHARE * sum(map(_time, tops))
            if not minor or abs(excerpt.error["parallel_efficiency"] or 0) <= 2 * settings.tolerance:
                name = f"region-{region['id']}"
                selection, excerpt = self.bounded(region, excerpt, settings.max_size)
                size = self.write(selection, folder / f"{name}{suffix}", region)
                cut = self.describe(region, excerpt, f"{TRIMMED}/{name}{suffix}", size, settings.tolerance)
                cut["kinds"] = [] if minor else self._write_kinds(region, folder / f"{name}{suffix}", settings.max_size)
                cuts.append(cut)
        return cuts

    def _write_kinds(self, region: MeasuredRegion, beside: Path, max_size: int) -> list[KindCut]:
        rows, cuts = self._rows(region, [*COLUMNS, *kinds.COLUMNS, "parallel_efficiency"]), list[KindCut]()
        for number, kind in enumerate(kinds.kinds_of(rows), 1):
            row = {name: column[kind.row] for name, column in rows.items()}
            excerpt = Excerpt(int(row["iteration"]) - 1, 1, int(row["begin_ns"]), int(row["end_ns"]), 0, {})
            selection, excerpt = self.bounded(region, excerpt, max_size)
            path = beside.with_stem(f"{beside.stem}-kind-{number}")
            cuts.append(
                KindCut(
                    path=f"{TRIMMED}/{path.name}",
                    begin_ns=selection.begin,
                    end_ns=selection.end,
                    bytes=self.write(selection, path, region),
                    iteration=excerpt.first + 1,
                    calls=int(row["calls"]),
                    iterations_like_it=round(kind.count_share * region["iterations"]),
                    weight=float(kind.share),
                    parallel_efficiency=None
                    if np.isnan(row["parallel_efficiency"])
                    else float(row["parallel_efficiency"]),
                    kept_ranks=excerpt.kept_ranks,
                )
            )
        return cuts

    def bounded(self, region: MeasuredRegion, excerpt: Excerpt, max_size: int) -> tuple[Selection, Excerpt]:
        """What to keep of an excerpt within `max_size` bytes: all, or else fewer ranks, or else also less time."""
        selection, span = Selection(excerpt.begin_ns, excerpt.end_ns), self.store.span
        # Even if all of the trace's records are in this loop, most cuts are far below the limit.
        most = (
            self.store.manifest.text_bytes
            * (selection.end - selection.begin)
            / min(_time(region), span.end - span.begin)
        )
        if most * _UNEVEN < max_size or (size := self._size(selection, max_size)) <= max_size:
            return selection, excerpt
        activity, sample = self._activity(region), None
        rank, window = activity.thread_totals["rank"][activity.active_threads], Window(selection.begin, selection.end)
        count, usage, groups = self.store.manifest.ranks, self._usage(region, selection), region["groups"]
        while size > max_size and count > MIN_RANKS:
            count = int(np.clip(_FILL * count * max_size / size, MIN_RANKS, MAX_RANKS))
            sample = sample_ranks(
                self.store, window, rank, usage.useful_ns, [group["ranks"] for group in groups], count
            )
            size = self._size(selection := replace(selection, ranks=sample.ranges), max_size)
        if size > max_size:
            selection = self._shortened(selection, max_size)
            usage = self._usage(region, selection)
        found, kept = usage.efficiency(), None
        if sample:
            mean = sample.mean(rank, usage.useful_ns)
            found |= {
                "parallel_efficiency": mean / usage.runtime_ns,
                "load_balance": mean / max(found["useful_max_ns"], 1),
            }
            kept = KeptRanks(
                ranks=sample.ranks.tolist(), weights=sample.weights.tolist(), culprits=sample.culprits.tolist()
            )
        error = errors_of(found, region, excerpt.iterations)
        return selection, replace(excerpt, end_ns=selection.end, error=error, kept_ranks=kept)

    def _activity(self, region: MeasuredRegion) -> Activity:
        """The run as the loop's efficiency sees it."""
        if region["ranks"] is None:
            return self.activity
        everyone = np.arange(self.store.manifest.ranks)
        return ranks_alone(
            self.activity, everyone[Selection(0, 0, parse_ranges(region["ranks"])).keeps_ranks(everyone)]
        )

    def _usage(self, region: MeasuredRegion, selection: Selection) -> Usage:
        edges = np.array([[selection.begin, selection.end]])
        return measure(self._activity(region), [edges], "representative ranks", calls=False)[0].usage

    def describe(self, region: MeasuredRegion, excerpt: Excerpt, path: str, size: int, tolerance: float) -> LoopCut:
        span, error = self.store.span, cast(CutError, excerpt.error)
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
            "error": error,
            "worst_error": worst_error(error),
            "matches": is_within(error, tolerance),
            "kept_ranks": excerpt.kept_ranks,
            "kinds": [],
        }

    def region(self, number: int | None) -> MeasuredRegion:
        """The region with this id, or else the main loop."""
        named = next((region for region in self.regions if region["id"] == number), None)
        if not (region := main_loop(self.regions) if number is None else named):
            without_regions = "has no loop" if self.iterations_file else "is not analysed"
            lacking = "has only doubtful loops" if number is None else f"has no region {number}"
            problem = lacking if self.regions else without_regions
            raise InputError(f"{self.store.path.parent}: the run {problem}; cut it by time with --from and --to")
        return region

    def excerpt(self, region: MeasuredRegion, count: int | None, tolerance: float) -> Excerpt:
        nested = any(
            other["parent"] == region["id"] and other["iterations"] >= 4 * region["iterations"]
            for other in self.regions
        )
        rows = self._rows(region, COLUMNS, count)
        return representative(self._activity(region), region, rows, count=count, tolerance=tolerance, nested=nested)

    def _rows(self, region: MeasuredRegion, names: list[str], count: int | None = None) -> Columns:
        assert self.iterations_file
        searched = max(_SEARCHED, 2 * (count or 0))
        first = max(region["iterations"] - searched, 0) // 2
        return read_iterations(self.iterations_file, names, region=region["id"], rows=slice(first, first + searched))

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
        return self._shortened(selection, size), None

    def _shortened(self, selection: Selection, size: int) -> Selection:
        while (found := self._size(selection, size)) > size:
            length = int((selection.end - selection.begin) * max(0.05, 0.95 * size / found))
            if length < 1:
                raise InputError(f"no cut fits in {format_size(size)}: the header and one state per thread take more")
            selection = replace(selection, end=selection.begin + length)
        return selection

    def write(self, selection: Selection, path: Path, region: MeasuredRegion | None = None) -> int:
        """Returns the size. Of loops that groups of ranks run at once, those beside `region` are marked."""
        return self.write_stream(self._cut(selection, region).stream(), path)

    def _size(self, selection: Selection, limit: int) -> int:
        """What `write` would return, or an estimate once a first part of the cut passes `limit`."""
        windows, count = self._cut(selection).windows, 1
        while True:
            end = selection.end if count >= len(windows) else min(windows[count].begin, selection.end)
            size = self.write_stream(self._cut(replace(selection, end=end)).stream(), None)
            if size > limit or end == selection.end:
                return size * (selection.end - selection.begin) // (end - selection.begin)
            count *= 4

    def _cut(self, selection: Selection, region: MeasuredRegion | None = None) -> Cut:
        marks = self._marks(selection, region or next(iter(self.regions), None))
        return Cut(self.store, self.activity, selection, replace(self.cluster_labels, iterations=marks))

    @cached_property
    def cluster_labels(self) -> Annotations:
        return cluster_annotations(self.clusters)

    def _marks(self, selection: Selection, like: MeasuredRegion | None) -> list[Columns]:
        """The iterations in the cut, by depth of nesting, of the loops that the same ranks run as `like`."""
        if not like or not self.iterations_file:
            return []
        depth = np.zeros(len(self.regions) + 1, int)
        for region in self.regions:  # parents come first
            depth[region["id"]] = 0 if region["parent"] is None else depth[region["parent"]] + 1
        window = Window(selection.begin, selection.end)
        rows = read_iterations(self.iterations_file, ["region", "iteration", "begin_ns", "end_ns"], window=window)
        rows = take(
            rows, np.isin(rows["region"], [other["id"] for other in self.regions if other["ranks"] == like["ranks"]])
        )
        return [
            take(rows, depth[rows["region"]] == level) for level in range(depth[rows["region"]].max(initial=-1) + 1)
        ]


def cluster_annotations(clusters: Path | None) -> Annotations:
    return Annotations(label_table(clusters), label_names(clusters)) if clusters else Annotations()


def _time(region: MeasuredRegion) -> int:
    return region["efficiency"]["runtime_ns"]
