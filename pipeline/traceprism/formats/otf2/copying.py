"""A run or a cut that came as OTF2, written as OTF2 from the archive's own records."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from traceprism.formats.otf2 import originals
from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.anchors import Anchor, parse_anchor
from traceprism.formats.otf2.archive import members_of
from traceprism.formats.otf2.edges import Cutting, LocationCut, retimed
from traceprism.formats.otf2.encoded import (
    ChunkedFile,
    Encoded,
    definitions_file,
    encode,
    join,
    parse,
    parse_definitions,
)
from traceprism.formats.otf2.locations import METRIC_MAPPING, METRICS
from traceprism.formats.otf2.marks import MarksByThread, with_marks
from traceprism.formats.otf2.naming import DefinitionRows, metric_rows
from traceprism.formats.otf2.pairing import pairing_rules
from traceprism.formats.otf2.segments import StoredLocation, stored_batches, stored_locations
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.formats.otf2.together import ends_across_edges, find_quotas
from traceprism.model.vocabulary import EventType, Role
from traceprism.model.window import Window
from traceprism.runtime.graph import stream_map
from traceprism.store.selection import Selection
from traceprism.store.store import Store
from traceprism.store.stream import Mark, Stream


def copy_archive(stream: Stream, store: Store, path: Path | None) -> int:
    """Write the anchor `path`, its definitions and its existing folder, or with no path nothing. Returns their size.

    Definitions and events keep their bytes. Only the times change, to the aligned clock, and marks are added.
    """
    stored_anchor, stored_definitions = originals.stored_files(store)
    anchor, source = parse_anchor(stored_anchor), _Source.of(store)
    definitions = parse_definitions(stored_definitions, anchor.definition_chunk, r.DEFINITION_LAYOUTS)
    first_metric = _next_id(definitions, r.CLASS, r.INSTANCE)
    cutting, folder = (
        _cutting(source, stream.selection) if stream.selection else None,
        members_of(path)[1] if path else None,
    )
    with closing(MarksByThread(stream, folder)) as marks:
        writer = _LocationWriter(source, cutting, marks, len(stream.marks), first_metric, anchor, folder)
        written = np.concatenate(list(stream_map("export", writer.write, stored_batches(store))))
    events, last_ticks, sizes = written.T
    definitions = _with_counts(_with_clock(definitions, source, stream.selection, last_ticks.max()), source.ids, events)
    definitions = join([definitions, _mark_definitions(definitions, stream.marks, first_metric)])
    content = definitions_file(definitions, anchor.definition_chunk)
    identity = hashlib.blake2b(stored_anchor + content + written.tobytes(), digest_size=8).digest()
    head = replace(anchor, definitions=len(definitions.kinds)).encode(stream.salvaged, identity)
    if path:
        members_of(path)[0].write_bytes(content)
        path.write_bytes(head)
    return int(sizes.sum()) + len(content) + len(head)


@dataclass(frozen=True)
class _Source:
    store: Store
    ids: np.ndarray  # of the locations, by thread
    clocks: list[LocationClock]  # by thread

    @classmethod
    def of(cls, store: Store) -> _Source:
        facts, locations = originals.stored_facts(store), store.table(originals.LOCATIONS).read()
        shared = facts["origin_ticks"], facts["origin_ns"], 1e9 / facts["ticks_per_second"]
        aligned = zip(locations["offset_ns"].tolist(), locations["drift"].tolist(), strict=True)
        return cls(store, locations["location"], [LocationClock(*shared, *alignment) for alignment in aligned])


def _cutting(source: _Source, selection: Selection) -> Cutting:
    store, clocks = source.store, source.clocks
    rules, definitions = pairing_rules(originals.stored_facts(store)["records"]), originals.stored_definitions(store)
    kept_ranks = selection.keeps_ranks(np.arange(store.manifest.ranks if selection.ranks else 0))
    cutting = Cutting(selection, definitions, rules, kept_ranks, ends_across_edges(store, selection))

    def cuts(batch: str) -> Iterator[LocationCut]:
        return (LocationCut(location, clocks[location.thread], cutting) for location in stored_locations(store, batch))

    def count(batch: str) -> list:
        return [found for cut in cuts(batch) for found in cut.counts()]

    def starts(thread: int, series: int) -> np.ndarray:
        alone = Window(first_thread=thread, end_thread=thread + 1)
        (location,) = stored_locations(store, stored_batches(store, alone)[0], alone)
        return LocationCut(location, clocks[thread], cutting).starts(series)

    counts = (found for batch in stream_map("collectives", count, stored_batches(store)) for found in batch)
    return replace(cutting, quotas=find_quotas(counts, definitions, starts))


@dataclass(frozen=True)
class _LocationWriter:
    source: _Source
    cutting: Cutting | None
    marks: MarksByThread
    added_metrics: int
    first_metric: int  # the id of the first one
    anchor: Anchor
    folder: Path | None

    def write(self, batch: str) -> np.ndarray:
        """For each location: its number of events, its last time in ticks, and the size of its files."""
        return np.array([self._write(location) for location in stored_locations(self.source.store, batch)], np.int64)

    def _write(self, location: StoredLocation) -> tuple[int, int, int]:
        name, clock = int(self.source.ids[location.thread]) % 2**64, self.source.clocks[location.thread]
        local, first_metric = self._local_definitions(location)
        pieces = LocationCut(location, clock, self.cutting).pieces() if self.cutting else _whole(location, clock)
        content, last = definitions_file(local, self.anchor.definition_chunk), 0
        with (self.folder / f"{name}.evt").open("wb") if self.folder else nullcontext() as file:
            events = ChunkedFile(file.write if file else len, self.anchor.event_chunk, timed=True)
            for piece in with_marks(pieces, self.marks.of_thread(location.thread), clock, first_metric):
                events.add(piece)
                last = piece.ticks[-1]
            size = events.close()
        if self.folder:
            (self.folder / f"{name}.def").write_bytes(content)
        return events.records, last, size + len(content)

    def _local_definitions(self, location: StoredLocation) -> tuple[Encoded, int]:
        """And the location's id for the first added metric. That is the global one, unless the location maps it."""
        local, (keys, values) = location.definitions, location.mappings[METRICS]
        if not self.added_metrics or not len(keys) or keys[-1] < self.first_metric:
            return local, self.first_metric
        added, first = np.arange(self.added_metrics), int(keys[-1]) + 1
        ids = np.column_stack([np.r_[keys, first + added], np.r_[values, self.first_metric + added]])
        table = encode(r.MAPPING, r.LOCAL_FIELDS[r.MAPPING], [METRIC_MAPPING, len(ids), 1, ids.ravel().tolist()])
        rows = np.flatnonzero(local.kinds == r.MAPPING)
        old = rows[local.fields(rows, r.LOCAL_LAYOUTS)[:, 0] == METRIC_MAPPING]
        return local.inserted(old[:1], parse(table, r.LOCAL_LAYOUTS), without=old), first


def _whole(location: StoredLocation, clock: LocationClock) -> Iterator[Encoded]:
    for segment in range(len(location.begin_ns)):
        yield retimed(location.events(range(segment, segment + 1)), clock)


def _fields(definitions: Encoded, *kinds: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(np.isin(definitions.kinds, kinds))
    return rows, definitions.fields(rows, r.DEFINITION_LAYOUTS)


def _next_id(definitions: Encoded, *kinds: int) -> int:
    return int(_fields(definitions, *kinds)[1][:, 0].max(initial=-1)) + 1


def _rewritten(definitions: Encoded, rows: np.ndarray, fields: np.ndarray) -> Encoded:
    """With the records at `rows` made anew from `fields`, which must all be numbers."""
    made = ((kind, r.DEFINITION_FIELDS[kind], values) for *values, kind in fields.tolist())
    content = b"".join(encode(kind, letters, values[: len(letters)]) for kind, letters, values in made)
    return definitions.replaced(rows, parse(content, r.DEFINITION_LAYOUTS))


def _with_clock(definitions: Encoded, source: _Source, selection: Selection | None, last_ticks: int) -> Encoded:
    """A cut's time starts at zero because its global offset moves to its begin, and the date with it."""
    rows, fields = _fields(definitions, r.CLOCK)
    if selection:
        begin, end = source.clocks[0].ticks_at(np.array([selection.begin, selection.end]))
        fields[:, 1], fields[:, 2] = begin, end - begin
        fields[fields[:, 3] != r.UNDEFINED, 3] += selection.begin
    elif any(clock.offset_ns or clock.drift for clock in source.clocks):
        fields[:, 2] = np.maximum(fields[:, 2], last_ticks - fields[:, 1])
    else:
        return definitions
    return _rewritten(definitions, rows, fields)


def _with_counts(definitions: Encoded, ids: np.ndarray, events: np.ndarray) -> Encoded:
    """With each location's true number of events."""
    (rows, fields), by_id = _fields(definitions, r.LOCATION), np.argsort(ids)
    fields[:, 3] = events[by_id[np.searchsorted(ids[by_id], fields[:, 0])]]
    return _rewritten(definitions, rows, fields)


def _mark_definitions(definitions: Encoded, marks: Sequence[Mark], first_metric: int) -> Encoded:
    added, first_member = DefinitionRows(_next_id(definitions, r.STRING)), _next_id(definitions, r.MEMBER)
    for at, mark in enumerate(marks):
        event = EventType(0, mark.label, 0, Role.METRIC)
        added.add(*metric_rows(first_member + at, first_metric + at, event, r.INT64, is_mark=True))
    return added.encoded()
