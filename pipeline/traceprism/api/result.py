"""The result of an analysis. Opening one reads only the summary, and loads no numerical library."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import xarray
lazy from pyarrow.compute import field

from traceprism.api.result_display import headline, html_summary
from traceprism.api.result_folder import Snapshot
from traceprism.model.window import EVERYTHING, Window
from traceprism.runtime.workspace import SUMMARY
from traceprism.support.errors import InputError
from traceprism.support.layout import METRICS, REPLAY, SIGNALS, STORE
from traceprism.support.units import parse_duration
lazy from traceprism.api.result_records import Records, require
lazy from traceprism.api.result_scans import bursts, calls, events, messages, states
lazy from traceprism.api.result_tables import filed, listed
lazy from traceprism.metrics.energy import TABLE
lazy from traceprism.replay.matrix import FILE as MATRIX
lazy from traceprism.store.selection import parse_ranges
lazy from traceprism.structure.iterations import FILE

FORMAT_VERSION = 1

Time = int | str | None
Ranks = int | str | Iterable[int] | None


def open_result(folder: str | PathLike) -> Result:
    """The result that `analyze` left in `folder`. The trace itself is not needed, and nothing is written."""
    path = Path(folder)
    try:
        summary = json.loads((path / SUMMARY).read_text())
        found = summary["format_version"]
    except FileNotFoundError, NotADirectoryError:
        if (path / STORE).is_dir():
            raise InputError(f"{path}: holds no finished analysis; run `traceprism analyze` on this folder") from None
        raise InputError(f"{path}: not a folder written by `traceprism analyze`") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path / SUMMARY}: cannot be read: {error}") from None
    if found != FORMAT_VERSION:
        raise InputError(f"{path / SUMMARY}: format {found} needs a newer traceprism than this one")
    return Result(path, summary)


class Result(Mapping[str, Any]):
    """An analysed run: a mapping of `summary.json`, lazy tables, and the path of its folder wherever one is taken.

    `begin` and `end` keep what overlaps that window, unclipped; they are nanoseconds or text such as `1.5s`. `ranks`
    is a rank, an iterable of ranks or text such as `0-3,8`. Only the row groups that can hold such rows are read.
    """

    def __init__(self, folder: Path, summary: dict[str, Any]) -> None:
        self.path, self.summary = folder.absolute(), summary
        self._snapshot = Snapshot.of(self.path)

    def __getitem__(self, field: str) -> Any:
        return self.summary[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary)

    def __len__(self) -> int:
        return len(self.summary)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Result of {self['trace']['name']!r}: {headline(self)}>"

    def _repr_html_(self) -> str:
        return html_summary(self, str(self.path))

    def findings(self) -> Records:
        """What costs the run time, ranked."""
        return self._listed("findings", self["findings"])

    def phases(self) -> Records:
        """The run as consecutive stretches."""
        return self._listed("phases", self["phases"])

    def regions(self) -> Records:
        """One row per loop, with the fields of its efficiency."""
        return self._listed("regions", [region | region["efficiency"] for region in self["regions"]])

    def clusters(self) -> Records:
        """One row per kind of computation, by falling time."""
        return self._listed("clusters", self["clustering"]["clusters"])

    def iterations(self, region: int | None = None, *, begin: Time = None, end: Time = None) -> Records:
        """The iterations of every loop, or of the loop with the id `region`."""
        if region is not None and region not in (ids := [own["id"] for own in self["regions"]]):
            raise InputError(f"there is no loop {region!r}: the loops are {ids}")
        window = _window(begin, end)
        conditions = [field("end_ns") > window.begin, field("begin_ns") < window.end]
        conditions += [] if region is None else [field("region") == region]
        return self._marked(filed("iterations", self._snapshot.stage(REPLAY) / FILE, conditions))

    def energy(self) -> Records:
        """The energy of each sensor in each iteration."""
        return self._marked(filed("energy", self._metrics("energy", "power or energy sensor") / TABLE, []))

    def bursts(self, *, begin: Time = None, end: Time = None, ranks: Ranks = None) -> Records:
        """Stretches of computation, each with its cluster, the calls around it and its counters."""
        return self._marked(bursts(self._snapshot, _window(begin, end), self._ranks(ranks)))

    def calls(self, *, begin: Time = None, end: Time = None, ranks: Ranks = None) -> Records:
        """MPI calls, runtime calls and user functions."""
        return self._marked(calls(self._snapshot, _window(begin, end), self._ranks(ranks)))

    def messages(self, *, begin: Time = None, end: Time = None, ranks: Ranks = None) -> Records:
        """Point-to-point messages that are under way in the window, and that `ranks` send or receive."""
        return self._marked(messages(self._snapshot, _window(begin, end), self._ranks(ranks)))

    def communication(self) -> Records:
        """The messages and bytes between each pair of ranks, over the whole run."""
        return self._marked(filed("communication", self._snapshot.stage(REPLAY) / MATRIX, []))

    def states(self, *, begin: Time = None, end: Time = None, ranks: Ranks = None) -> Records:
        """The trace's own state records."""
        return self._marked(states(self._snapshot, _window(begin, end), self._ranks(ranks)))

    def events(
        self, types: int | Iterable[int] | None = None, *, begin: Time = None, end: Time = None, ranks: Ranks = None
    ) -> Records:
        """The trace's own events, a row per type and value."""
        chosen = None if types is None else _numbers(types, "types")
        return self._marked(events(self._snapshot, _window(begin, end), self._ranks(ranks), chosen))

    def signals(self, *, begin: Time = None, end: Time = None) -> xarray.Dataset:
        """The whole program's signals over `time_ns`, the begin of each bin. Needs xarray."""
        return self._signals(self._snapshot.stage(SIGNALS) / "global", _window(begin, end))

    def rank_signals(self, *, begin: Time = None, end: Time = None, ranks: Ranks = None) -> xarray.Dataset:
        """Each rank's signals over `rank` and `time_ns`, and its spectrum over the whole run. Needs xarray."""
        signals = self._signals(self._snapshot.stage(SIGNALS) / "ranks", _window(begin, end))
        return signals if ranks is None else signals.sel(rank=self._ranks(ranks))

    def metric_signals(self, *, begin: Time = None, end: Time = None) -> xarray.Dataset:
        """The signals of metrics and I/O, over the bins of `signals`. Needs xarray."""
        return self._signals(self._metrics("signals", "metrics and no I/O") / SIGNALS, _window(begin, end))

    def _metrics(self, field: str, needed: str) -> Path:
        if not (self["metrics"] and self["metrics"][field]):
            raise InputError(f"{self['trace']['name']} has no {needed}; the `metrics` settings can name event types")
        return self._snapshot.stage(METRICS)

    def _listed(self, name: str, rows: list[dict[str, Any]]) -> Records:
        return self._marked(listed(name, rows))

    def _marked(self, records: Records) -> Records:
        salvaged = self["trace"]["salvaged"]
        return replace(records, schema=records.schema.with_metadata({"salvaged": salvaged})) if salvaged else records

    def _signals(self, group: Path, window: Window) -> xarray.Dataset:
        require("xarray", "reading the signals")
        signals = xarray.open_zarr(group, consolidated=False)
        signals.attrs.update({"salvaged": self["trace"]["salvaged"]} if self["trace"]["salvaged"] else {})
        return signals.sel(time_ns=slice(window.begin - signals.attrs["bin_ns"] + 1, window.end - 1))

    def _ranks(self, ranks: Ranks) -> np.ndarray | None:
        if ranks is None:
            return None
        count = self["trace"]["ranks"]
        if isinstance(ranks, str):  # a range is cut at the first rank that does not exist
            ranks = [rank for low, high in parse_ranges(ranks) for rank in range(low, min(high, max(low, count)) + 1)]
        chosen = _numbers(ranks, "ranks")
        if len(absent := chosen[(chosen < 0) | (chosen >= count)]):
            raise InputError(f"there is no rank {absent[0]}: the ranks of {self['trace']['name']} are 0-{count - 1}")
        return chosen


def _numbers(given: int | Iterable[int], name: str) -> np.ndarray:
    try:
        return np.unique(np.fromiter(map(operator.index, given if isinstance(given, Iterable) else [given]), np.int64))
    except TypeError, OverflowError:
        raise InputError(f"{name}: {given!r} is not a whole number or a list of them") from None


def _window(begin: Time, end: Time) -> Window:
    try:
        first = EVERYTHING.begin if begin is None else parse_duration(begin)
        last = EVERYTHING.end if end is None else parse_duration(end)
    except ValueError as error:
        raise InputError(str(error)) from None
    if first >= last:
        raise InputError(f"the window from {first:,} to {last:,} ns holds nothing")
    return Window(first, last)
