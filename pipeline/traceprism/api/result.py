"""The result of an analysis. Opening one reads only the summary, and loads no numerical library."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast, overload

lazy import numpy as np
lazy import xarray
lazy from pyarrow.compute import field

from traceprism.api.result_display import headline, html_summary
from traceprism.api.result_folder import Snapshot
from traceprism.model.results.call_tree import CallTree, Traffic
from traceprism.model.results.causes import CriticalPath, IdleCause, RootCause
from traceprism.model.results.clustering import Clustering
from traceprism.model.results.cuts import LoopCut
from traceprism.model.results.devices import Collectives, Devices
from traceprism.model.results.efficiency import RunEfficiency
from traceprism.model.results.findings import Finding
from traceprism.model.results.focus import Focus
from traceprism.model.results.metrics import Metrics
from traceprism.model.results.signals import Signals
from traceprism.model.results.structure import Phase, Region
from traceprism.model.results.summary import FORMAT_VERSION, SettingValues, Summary
from traceprism.model.results.trace import ProfileRow, Trace
from traceprism.model.results.upgrade import upgraded
from traceprism.model.results.waits import Communication, MpiTime, Waits
from traceprism.model.window import EVERYTHING, Window
from traceprism.runtime.workspace import SUMMARY
from traceprism.support.errors import InputError
from traceprism.support.layout import CALL_TREE, DEVICES, METRICS, REPLAY, SIGNALS, STORE
from traceprism.support.units import parse_duration
lazy from traceprism.api.result_records import Records, require
lazy from traceprism.api.result_scans import bursts, calls, events, messages, states
lazy from traceprism.api.result_tables import filed, listed, no_rows
lazy from traceprism.calltree.scopes import FOCUS, RUN, loop_scope
lazy from traceprism.calltree.table import TRAFFIC, TREE
lazy from traceprism.devices.tables import STEPS, TOTALS
lazy from traceprism.metrics.energy import TABLE
lazy from traceprism.replay.matrix import FILE as MATRIX
lazy from traceprism.store.selection import parse_ranges
lazy from traceprism.store.tables import Layout
lazy from traceprism.structure.iterations import FILE

Time = int | str | None
Ranks = int | str | Iterable[int] | None


def open_result(folder: str | PathLike) -> Result:
    """Open the result that `analyze` left in `folder`, with this or any earlier release.

    Only `summary.json` is read. The trace itself is not needed, and nothing is written.

    Raises:
        InputError: If the folder holds no finished analysis, or one of a newer format.
    """
    path = Path(folder)
    try:
        summary = json.loads((path / SUMMARY).read_text())
        if (found := summary["format_version"]) == FORMAT_VERSION:
            return Result(path, upgraded(summary))
    except FileNotFoundError, NotADirectoryError:
        if (path / STORE).is_dir():
            raise InputError(f"{path}: holds no finished analysis; run `traceprism analyze` on this folder") from None
        raise InputError(f"{path}: not a folder written by `traceprism analyze`") from None
    except KeyError as error:
        raise InputError(f"{path / SUMMARY}: not written by `traceprism analyze`: it lacks {error}") from None
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path / SUMMARY}: cannot be read: {error}") from None
    raise InputError(f"{path / SUMMARY}: format {found} needs a newer traceprism than this one")


class Result(Mapping[str, Any]):
    """An analysed run: a mapping of `summary.json`, lazy tables, and the path of its folder wherever one is taken.

    `result["efficiency"]` and the other keys are the fields of `traceprism.model.results.summary.Summary`, and
    `result.summary` is that whole dictionary. `result.path` is the folder. Each method that returns `Records` reads
    nothing until rows are asked for:

        result = traceprism.open_result("out")
        result["efficiency"]["load_balance"]
        result.bursts(begin="1s", end="2s", ranks="0-3").to_pandas()

    `begin` and `end` keep what overlaps that window, unclipped; they are nanoseconds or text such as `1.5s`. `ranks`
    is a rank, an iterable of ranks or text such as `0-3,8`. Only the row groups that can hold such rows are read.
    """

    def __init__(self, folder: Path, summary: Summary) -> None:
        self.path, self.summary = folder.absolute(), summary
        self._snapshot = Snapshot.of(self.path)

    # A type checker cannot take these from `Summary`, so a test keeps the two alike.
    @overload
    def __getitem__(self, field: Literal["format_version"]) -> int: ...
    @overload
    def __getitem__(self, field: Literal["version"]) -> str: ...
    @overload
    def __getitem__(self, field: Literal["trace"]) -> Trace: ...
    @overload
    def __getitem__(self, field: Literal["efficiency"]) -> RunEfficiency: ...
    @overload
    def __getitem__(self, field: Literal["focus"]) -> Focus: ...
    @overload
    def __getitem__(self, field: Literal["mpi_time"]) -> MpiTime | None: ...
    @overload
    def __getitem__(self, field: Literal["root_causes"]) -> list[RootCause] | None: ...
    @overload
    def __getitem__(self, field: Literal["critical_path"]) -> CriticalPath | None: ...
    @overload
    def __getitem__(self, field: Literal["idle_threads"]) -> list[IdleCause] | None: ...
    @overload
    def __getitem__(self, field: Literal["violations"]) -> list[str]: ...
    @overload
    def __getitem__(self, field: Literal["regions"]) -> list[Region]: ...
    @overload
    def __getitem__(self, field: Literal["phases"]) -> list[Phase]: ...
    @overload
    def __getitem__(self, field: Literal["findings"]) -> list[Finding]: ...
    @overload
    def __getitem__(self, field: Literal["waits"]) -> Waits | None: ...
    @overload
    def __getitem__(self, field: Literal["communication"]) -> Communication | None: ...
    @overload
    def __getitem__(self, field: Literal["call_tree"]) -> CallTree | None: ...
    @overload
    def __getitem__(self, field: Literal["traffic"]) -> Traffic | None: ...
    @overload
    def __getitem__(self, field: Literal["clustering"]) -> Clustering: ...
    @overload
    def __getitem__(self, field: Literal["trimmed"]) -> list[LoopCut]: ...
    @overload
    def __getitem__(self, field: Literal["signals"]) -> Signals: ...
    @overload
    def __getitem__(self, field: Literal["metrics"]) -> Metrics | None: ...
    @overload
    def __getitem__(self, field: Literal["devices"]) -> Devices | None: ...
    @overload
    def __getitem__(self, field: Literal["collectives"]) -> Collectives | None: ...
    @overload
    def __getitem__(self, field: Literal["profile"]) -> list[ProfileRow]: ...
    @overload
    def __getitem__(self, field: Literal["settings"]) -> SettingValues: ...
    @overload
    def __getitem__(self, field: str) -> Any: ...
    def __getitem__(self, field: str) -> Any:
        return cast(Mapping[str, Any], self.summary)[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary)

    def __len__(self) -> int:
        return len(self.summary)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Result of {self['trace']['name']!r}: {headline(self.summary)}>"

    def _repr_html_(self) -> str:
        return html_summary(self.summary, str(self.path))

    def findings(self) -> Records:
        """What costs the run time, ranked."""
        return self._listed("findings", self["findings"])

    def phases(self) -> Records:
        """The run as consecutive stretches."""
        return self._listed("phases", self["phases"])

    def regions(self) -> Records:
        """One row per loop, with the fields of its efficiency."""
        return self._listed("regions", [{**region, **region["efficiency"]} for region in self["regions"]])

    def clusters(self) -> Records:
        """One row per kind of computation, by falling time within the focus."""
        return self._listed("clusters", self["clustering"]["clusters"])

    def iterations(self, region: int | None = None, *, begin: Time = None, end: Time = None) -> Records:
        """The iterations of every loop, or of the loop with the id `region`."""
        self._require_loop(region)
        window = _window(begin, end)
        conditions = [field("end_ns") > window.begin, field("begin_ns") < window.end]
        conditions += [] if region is None else [field("region") == region]
        return self._marked(filed("iterations", self._snapshot.stage(REPLAY) / FILE, conditions))

    def devices(self) -> Records:
        """A row for each device, whose four times add up to the span from its first begin to its last end."""
        return self._device_table(TOTALS)

    def device_steps(self) -> Records:
        """The same four times for each device in each iteration of each top-level loop, in no particular order."""
        return self._device_table(STEPS)

    def _device_table(self, layout: Layout) -> Records:
        folder = self._snapshot.stage(DEVICES) / layout.name if self["devices"] else None
        return self._marked(filed(layout.name, folder, []) if folder and folder.is_dir() else no_rows(layout))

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

    def call_tree(self, *, focus: bool = False, region: int | None = None) -> Records:
        """A row for each function or call and each path to it, over the run, the focus, or the loop with that id."""
        self._require_loop(region)
        scope = loop_scope(region) if region is not None else FOCUS if focus else RUN
        return self._marked(filed("call tree", self._call_tree() / TREE, [field("scope") == scope]))

    def traffic(self) -> Records:
        """Messages, collectives and one-sided calls, by call site, communicator and size."""
        return self._marked(filed("traffic", self._call_tree() / TRAFFIC, []))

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

    def _require_loop(self, region: int | None) -> None:
        if region is not None and region not in (ids := [loop["id"] for loop in self["regions"]]):
            raise InputError(f"there is no loop {region!r}: the loops are {ids}")

    def _call_tree(self) -> Path:
        if not self["call_tree"]:
            raise InputError(f"{self.path}: holds no call tree; if an earlier release wrote it, analyse it again")
        return self._snapshot.stage(CALL_TREE)

    def _metrics(self, field: Literal["energy", "signals"], needed: str) -> Path:
        """The folder of the metrics stage, if it has found any `field`."""
        if not ((metrics := self["metrics"]) and metrics[field]):
            raise InputError(f"{self['trace']['name']} has no {needed}; the `metrics` settings can name event types")
        return self._snapshot.stage(METRICS)

    def _listed(self, name: str, rows: Sequence[Mapping[str, object]]) -> Records:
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
