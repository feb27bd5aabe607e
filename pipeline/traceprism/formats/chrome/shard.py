"""Scanning one share of a JSON file into slices. A share holds the events that start in its bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from traceprism.formats.chrome import kernels as s
from traceprism.formats.chrome.header import read_facts
from traceprism.formats.chrome.kineto import decode, kind_of, track_of
from traceprism.formats.slices.table import ABSENT, Category, Kind, Scan, SliceWriter, resumed
from traceprism.support.arrays import factorize
from traceprism.support.compression import Codec, damage_of, open_text
from traceprism.support.errors import InputError

BLOCK = 4 << 20
MAX_EVENT = 1 << 20  # bytes; a longer event may be counted as broken
_ROWS = 1 << 15  # of a row group
_UNDECODED = Kind(Category.IGNORED, "(broken)")
_NEVER_SET_NS = 3600 * 10**9  # where all other times are past this, a time of 0 was never set
_COLUMNS = {"correlation": s.CORRELATION, "external": s.EXTERNAL, "size": s.SIZE, "size_out": s.SIZE_OUT}
_COLUMNS["number"] = s.NUMBER
_LIST_END = re.compile(rb"(\A|\})[\s,]*+\]")  # after the last whole event, or after a broken one


@dataclass(frozen=True)
class Share:
    stem: str
    path: Path
    codec: Codec | None
    begin: int
    end: int


def scan_share(share: Share, *, root: Path, salvage: bool) -> Scan:
    """Write the share's slices into the store `root`."""

    def scan() -> Scan:
        reader = ShareReader(share, root)
        try:
            with open_text(share.path, share.codec, forgiving=salvage) as stream:
                if share.begin:
                    stream.seek(share.begin)
                reader.read(stream)
                if damage := damage_of(stream):
                    reader.scan.facts["damage"] = damage.cause
        except OSError as error:
            raise InputError(f"{share.path}: {error.strerror}") from None
        return reader.close()

    return resumed(root, share.stem, scan)


class ShareReader:
    """Turns the scanner's rows into slices, and decodes one event of each new kind and track."""

    def __init__(self, share: Share, root: Path) -> None:
        self.share, self.scan = share, Scan()
        self._writer = SliceWriter(root, share.stem, self.scan)
        self._held: list[np.ndarray] = []

    def read(self, stream: BinaryIO) -> None:
        """The share that holds a file's last event also reads what follows it."""
        started, tail = not self.share.begin, b""
        rows, totals = np.empty((_ROWS, s.FIELDS), np.int64), np.zeros(7, np.int64)
        blocks = _Blocks(stream, self.share.begin)
        for text, limit in blocks:
            room = self.share.end - blocks.offset
            stop = s.scan(text, limit if started else min(limit, room), room, s.member_table(), rows, totals)
            count, others, broken_before, broken, first, last, done = totals.tolist()
            self.scan.counts.update(other=others, broken_events=broken + broken_before * started)
            for begin, end in [(0, first if first >= 0 else stop)] * started + [(last, stop)] * (last >= 0):
                self.scan.facts |= read_facts(text, begin, end)
            tail = tail * (last < 0) + text[max(last, 0) : stop].tobytes()
            tail = tail if len(tail) <= MAX_EVENT else tail[: MAX_EVENT // 2] + tail[-MAX_EVENT // 2 :]
            self._take(rows[:count], text)
            started |= first >= 0
            blocks.consume(stop)
            if done or (not started and stop >= room):
                break
        else:
            if started and _LIST_END.search(tail) and tail.rstrip().endswith(b"}"):
                self.scan.facts["closed"] = True
        self.scan.counts["bytes"] = min(blocks.offset, self.share.end) - self.share.begin

    def _take(self, rows: np.ndarray, text: np.ndarray) -> None:
        timed = (rows[:, s.TIME] != s.MISSING) & ((rows[:, s.DURATION] >= 0) | (rows[:, s.PHASE] != s.COMPLETE))
        if (unset := rows[:, s.TIME] == 0).any() and (others := rows[timed & ~unset, s.TIME]).size:
            timed &= ~unset | (others.min() < _NEVER_SET_NS)
        self.scan.counts["broken_events"] += len(rows) - int(timed.sum())
        rows = rows[timed]
        ends = rows[:, s.PHASE] == s.ENDS
        codes, first = factorize(np.where(ends, 0, rows[:, s.KIND]))
        kinds = [Kind(Category.RANGE, "") if ends[at] else self._kind(rows[at], text) for at in first]
        rows[:, s.CATEGORY] = np.array([kind.category for kind in kinds], np.int64)[codes]
        undecoded = np.array([kind is _UNDECODED for kind in kinds], bool)[codes]
        self.scan.counts["broken_events"] += int(undecoded.sum())
        self.scan.counts["other"] += int(((rows[:, s.CATEGORY] == Category.IGNORED) & ~undecoded).sum())
        rows = rows[((rows[:, s.CATEGORY] != Category.IGNORED) | (rows[:, s.PHASE] != s.COMPLETE))]
        rows[:, s.TRACK] = rows[:, s.TRACK] << 1 | (
            rows[:, s.CATEGORY] >= Category.KERNEL
        )  # a pid may equal a device's number
        self._add_tracks(rows, text)
        self.scan.require_limits(self.share.path)
        self.add(rows)

    def _kind(self, row: np.ndarray, text: np.ndarray) -> Kind:
        if (key := int(row[s.KIND])) not in self.scan.kinds:
            if not (event := decode(text[row[s.START] : row[s.END]].tobytes())):
                return _UNDECODED
            self.scan.kinds[key] = kind_of(event)
        return self.scan.kinds[key]

    def _add_tracks(self, rows: np.ndarray, text: np.ndarray) -> None:
        for row in rows[factorize(rows[:, s.TRACK].copy())[1]]:
            if (key := int(row[s.TRACK])) not in self.scan.tracks:
                event = decode(text[row[s.START] : row[s.END]].tobytes()) or {"args": {}}
                self.scan.tracks[key] = track_of(event, on_device=bool(key & 1))

    def add(self, rows: np.ndarray) -> None:
        """Rows with their category. Begins and ends are paired with those that earlier rows left open."""
        if not (complete := rows[:, s.PHASE] == s.COMPLETE).all():
            halves = np.concatenate([np.array(self.scan.unpaired, np.int64).reshape(-1, s.FIELDS), rows[~complete]])
            begins = halves[:, s.PHASE] == s.BEGINS
            partner = s.pair_up(factorize(halves[:, s.TRACK] >> 1)[0], begins)
            self.scan.unpaired = halves[partner < 0].tolist()
            if len(self.scan.unpaired) > _ROWS:
                raise InputError(f"{self.share.path}: more than {_ROWS:,} events begin and never end, or the reverse")
            paired = halves[opening := begins & (partner >= 0)]
            paired[:, s.DURATION] = halves[partner[opening], s.TIME] - paired[:, s.TIME]
            self.scan.counts["broken_events"] += int((paired[:, s.DURATION] < 0).sum())
            kept = (paired[:, s.DURATION] >= 0) & (paired[:, s.CATEGORY] != Category.IGNORED)
            rows = np.concatenate([rows[complete], paired[kept]])
        self._held.append(rows)
        if sum(map(len, self._held)) >= _ROWS:
            self._flush()

    def _flush(self) -> None:
        fields, self._held = np.concatenate([np.empty((0, s.FIELDS), np.int64), *self._held]).T, []
        slices = {"track": fields[s.TRACK].copy(), "kind": fields[s.KIND], "begin_ns": fields[s.TIME].copy()}
        slices["end_ns"] = fields[s.TIME] + fields[s.DURATION]
        slices |= {name: np.maximum(fields[field], ABSENT) for name, field in _COLUMNS.items()}
        self._writer.write(slices, fields[s.CATEGORY])

    def close(self) -> Scan:
        self._flush()
        self._writer.close()
        return self.scan


class _Blocks:
    """A stream's text, padded for the scanner, with the limit before which every event is whole."""

    def __init__(self, stream: BinaryIO, offset: int) -> None:
        self._stream, self.offset = stream, offset
        self._text = np.empty(BLOCK + MAX_EVENT + s.PADDING, np.uint8)
        self._begin = self._end = 0

    def consume(self, size: int) -> None:
        self._begin, self.offset = self._begin + size, self.offset + size

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        text, full = self._text, BLOCK + MAX_EVENT
        while True:
            self._end, rest = self._end - self._begin, text[self._begin : self._end]
            text[: self._end], self._begin = rest, 0
            while self._end < full and (size := self._stream.readinto(text.data[self._end : full])):  # type: ignore[attr-defined]
                self._end += size
            if not self._end:
                return
            text[self._end : self._end + s.PADDING] = 0
            yield text[: self._end + s.PADDING], BLOCK if self._end == full else self._end
