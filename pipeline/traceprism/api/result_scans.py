"""The large tables of a result: the stored rows of some threads in a window of time, with ranks and names added."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from traceprism.api.result_folder import Snapshot
from traceprism.api.result_records import Records
from traceprism.clustering.labels import NOISE, label_names, label_table
from traceprism.model.operations import CallKind
from traceprism.model.window import Window
from traceprism.spans.activity import Activity
from traceprism.store.store import EVENTS, MESSAGES, PAIRS, STATES, Store, scan_events
from traceprism.store.tables import Layout, Part, Table, TableFile
from traceprism.support.arrays import Columns, take
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, CLUSTERS, STORE

_NAME = pa.dictionary(pa.int32(), pa.string())
_INTERVAL = ("begin_ns", "end_ns")
_BY_BEGIN = ("thread", "begin_ns")


class _Column(NamedTuple):
    field: pa.Field
    sources: tuple[str, ...]  # the stored columns that it is made from
    make: Callable[..., np.ndarray | pa.Array] = np.asarray

    def array(self, rows: Columns) -> pa.Array:
        values = self.make(*(rows[name] for name in self.sources))
        if isinstance(values, pa.Array):
            return values
        return pa.array(values, self.field.type, values < 0 if self.field.nullable else None)


def _stored(layout: Layout, names: Iterable[str]) -> list[_Column]:
    return [_Column(layout.schema().field(name), (name,)) for name in names]


def _rank(name: str, source: str, store: Store) -> _Column:
    return _Column(pa.field(name, pa.int32(), False), (source,), partial(np.take, store.threads["rank"]))


def _named(name: str, source: str, texts: dict[int, str | None]) -> _Column:
    """Every partition has the same dictionary. A number without a text is null."""
    known = {key: text for key, text in sorted(texts.items()) if text is not None}
    code_of = {text: code for code, text in enumerate(dict.fromkeys(known.values()))}
    keys, codes = np.array([*known, 0], np.int64), np.array([*map(code_of.get, known.values()), -1], np.int32)
    return _Column(pa.field(name, _NAME), (source,), partial(_look_up, keys, codes, pa.array(code_of, pa.string())))


def _look_up(keys: np.ndarray, codes: np.ndarray, texts: pa.Array, values: np.ndarray) -> pa.Array:
    at = np.searchsorted(keys[:-1], values)
    found = np.where(keys[at] == values, codes[at], -1)
    return pa.DictionaryArray.from_arrays(found, texts, mask=found < 0, safe=False)


def _interval(layout: Layout, store: Store) -> list[_Column]:
    duration = _Column(pa.field("duration_ns", pa.int64(), False), ("end_ns", "begin_ns"), np.subtract)
    return [_rank("rank", "thread", store), *_stored(layout, ("thread", *_INTERVAL)), duration]


def _site(source: str, activity: Activity) -> list[_Column]:
    side, sites = source.removeprefix("site"), activity.index.sites
    return [
        _named(f"call{side}", source, {site.site: site.name for site in sites}),
        _named(f"location{side}", source, {site.site: site.location for site in sites}),
    ]


@dataclass(frozen=True)
class _Filter:
    window: Window
    kept: np.ndarray | None = None  # per thread; None keeps all
    ends: tuple[str, ...] = ("thread",)  # a row stays if the thread in any of these columns does
    types: np.ndarray | None = None  # of events

    @classmethod
    def of(cls, store: Store, window: Window, ranks: np.ndarray | None) -> _Filter:
        return cls(window, None if ranks is None else np.isin(store.threads["rank"], ranks))

    def reaches(self, part: Part) -> bool:
        indexed = self.kept is None or len(self.ends) > 1 or self.kept[part.first_thread : part.last_thread + 1].any()
        return bool(indexed and part.touches(self.window))

    def files(self, table: Table) -> Table:
        return replace(table, parts=tuple(filter(self.reaches, table.parts)))

    def groups(self, table: Table) -> Iterator[tuple[TableFile, int]]:
        return (group for group in self.files(table).row_groups(self.window) if self.reaches(group[0].groups[group[1]]))

    def read(self, file: TableFile, index: int, names: Sequence[str]) -> tuple[Columns, np.ndarray | slice]:
        """The named columns of a row group, and which of its rows stay."""
        begin, times = self.window.begin, file.layout.times
        touching = times == _INTERVAL and file.groups[index].begin < begin
        tested = [*(self.ends if self.kept is not None else ()), *(times if touching else ())]
        rows, inside = file.read_within(index, list(dict.fromkeys([*names, *tested])) or times[:1], self.window)
        tests = [] if inside is None else [inside]
        if touching:  # what ends as the window begins is not in it
            tests.append((rows["end_ns"] > begin) | (rows["begin_ns"] >= begin))
        if self.kept is not None:
            tests.append(np.logical_or.reduce([self.kept[rows[name]] for name in self.ends]))
        return {name: rows[name] for name in names}, np.logical_and.reduce(tests) if tests else slice(None)


@dataclass(frozen=True)
class _Scan:
    snapshot: Snapshot
    stage: str
    wanted: _Filter
    columns: Sequence[_Column]
    rows: Callable[..., Iterator[Columns]]  # (filter, stored columns, *tables)

    def records(self, name: str, partitions: Iterable[tuple[Table, ...]], order: tuple[str, str]) -> Records:
        pieces = [partial(self.read, tables) for tables in partitions if self.wanted.files(tables[0]).parts]
        return Records(name, pa.schema(column.field for column in self.columns), pieces, order)

    def read(self, tables: tuple[Table, ...], names: list[str]) -> pa.Table:
        self.snapshot.stage(self.stage)
        columns = [next(column for column in self.columns if column.field.name == name) for name in names]
        sources = list(dict.fromkeys(source for column in columns for source in column.sources))
        schema = pa.schema(column.field for column in columns)
        groups = list(self.rows(self.wanted, sources, *tables)) or [dict.fromkeys(sources, np.empty(0, np.int64))]
        batches = [pa.record_batch([column.array(rows) for column in columns], schema=schema) for rows in groups]
        return pa.Table.from_batches(batches)

    def over(self, table: Table, order: tuple[str, str]) -> Records:
        return self.records(table.layout.name, zip(self.wanted.files(table).split()), order)


def _plain_rows(wanted: _Filter, names: list[str], table: Table) -> Iterator[Columns]:
    return (take(*wanted.read(file, index, names)) for file, index in wanted.groups(table))


def _labelled_rows(wanted: _Filter, names: list[str], bursts: Table, labels: Table) -> Iterator[Columns]:
    """The labels were written a row group of bursts at a time, so the two tables match without a join."""
    if "label" not in names:
        yield from _plain_rows(wanted, names, bursts)
        return
    label_groups = wanted.groups(labels)
    for file, index in wanted.groups(bursts):
        label_file, label_index = next(label_groups, (None, 0))
        if not label_file or label_file.groups[label_index][1:] != file.groups[index][1:]:
            raise InputError(f"{labels.root}: does not match {file.path}; analyse the trace again into a new folder")
        rows, kept = wanted.read(file, index, [name for name in names if name != "label"])
        yield take(rows | label_file.read(label_index, ["label"]), kept)


def _paired(bursts: Table, labels: Table) -> Iterator[tuple[Table, Table]]:
    """Each file of labels, with the run of burst files that it covers."""
    burst_rows, label_rows = (np.cumsum([part.rows for part in table.parts]) for table in (bursts, labels))
    ends = np.searchsorted(burst_rows, label_rows) + 1
    for first, end, part in zip([0, *ends], ends, labels.parts, strict=False):
        yield replace(bursts, parts=bursts.parts[first:end]), replace(labels, parts=(part,))


def _cluster_ids(labels: np.ndarray) -> np.ndarray:
    return labels - NOISE  # those that the filters left out are negative, and so null


def bursts(snapshot: Snapshot, window: Window, ranks: np.ndarray | None) -> Records:
    store, activity, clusters = Store(snapshot.stage(STORE)), Activity(snapshot.stage(BURSTS)), snapshot.stage(CLUSTERS)
    table = activity.bursts
    columns = [
        *_interval(table.layout, store),
        _Column(pa.field("cluster", pa.int32()), ("label",), _cluster_ids),
        _named("label", "label", dict(label_names(clusters))),
        *_site("site_before", activity),
        *_site("site_after", activity),
        *_stored(table.layout, activity.counters),
    ]
    scan = _Scan(snapshot, CLUSTERS, _Filter.of(store, window, ranks), columns, _labelled_rows)
    return scan.records("bursts", _paired(table, label_table(clusters)), _BY_BEGIN)


def calls(snapshot: Snapshot, window: Window, ranks: np.ndarray | None) -> Records:
    store, activity = Store(snapshot.stage(STORE)), Activity(snapshot.stage(BURSTS))
    kind = _named("kind", "kind", {int(kind): kind.name.lower() for kind in CallKind})
    columns = [*_interval(activity.calls.layout, store), *_site("site", activity), kind]
    scan = _Scan(snapshot, BURSTS, _Filter.of(store, window, ranks), columns, _plain_rows)
    return scan.over(activity.calls, _BY_BEGIN)


def states(snapshot: Snapshot, window: Window, ranks: np.ndarray | None) -> Records:
    store = Store(snapshot.stage(STORE))
    label = _named("label", "state", {state.state: state.label for state in store.manifest.state_types})
    columns = [*_interval(STATES, store), *_stored(STATES, ["state"]), label]
    scan = _Scan(snapshot, STORE, _Filter.of(store, window, ranks), columns, _plain_rows)
    return scan.over(store.table(STATES), _BY_BEGIN)


def messages(snapshot: Snapshot, window: Window, ranks: np.ndarray | None) -> Records:
    store, ends = Store(snapshot.stage(STORE)), ("sender", "receiver")
    columns = [
        *(_rank(end, end, store) for end in ends),
        *(_Column(pa.field(f"{end}_thread", pa.int32(), False), (end,)) for end in ends),
        *_stored(MESSAGES, (name for name in MESSAGES.columns if not name.startswith(ends))),
    ]
    scan = _Scan(snapshot, STORE, replace(_Filter.of(store, window, ranks), ends=ends), columns, _plain_rows)
    return scan.over(store.table(MESSAGES), ("sender_thread", "logical_send_ns"))


def _event_rows(wanted: _Filter, names: list[str], table: Table) -> Iterator[Columns]:
    window = wanted.window
    if wanted.kept is not None and len(threads := np.flatnonzero(wanted.kept)):
        window = replace(window, first_thread=int(threads[0]), end_thread=int(threads[-1]) + 1)
    for lines, pairs in scan_events(table, ["thread", "time_ns", "pairs"], window):
        rows = pairs | {name: np.repeat(lines[name], lines["pairs"]) for name in ("thread", "time_ns")}
        tests = [] if wanted.kept is None else [wanted.kept[rows["thread"]]]
        tests += [] if wanted.types is None else [np.isin(rows["type"], wanted.types)]
        yield take({name: rows[name] for name in names}, np.logical_and.reduce(tests) if tests else slice(None))


def events(snapshot: Snapshot, window: Window, ranks: np.ndarray | None, types: np.ndarray | None) -> Records:
    store = Store(snapshot.stage(STORE))
    columns = [
        _rank("rank", "thread", store),
        *_stored(EVENTS, ["thread", "time_ns"]),
        *_stored(PAIRS, PAIRS.columns),
        _named("label", "type", {event.type: event.label for event in store.manifest.event_types}),
    ]
    scan = _Scan(snapshot, STORE, replace(_Filter.of(store, window, ranks), types=types), columns, _event_rows)
    return scan.over(store.table(EVENTS), ("thread", "time_ns"))
