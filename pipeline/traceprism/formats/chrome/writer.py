"""A run or a cut in Chrome's trace event format, which Perfetto opens. A process is a rank."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from traceprism.formats.marks import numbered
from traceprism.model.operations import CallKind
from traceprism.model.vocabulary import Role
from traceprism.store import timeline as t
from traceprism.store.stream import Stream
from traceprism.support.compression import write_pieces
from traceprism.support.json_text import TEXT, joined, microseconds, text_bytes


def write_chrome(stream: Stream, path: Path | None) -> int:
    """Returns the size. With no path, nothing is written."""
    if path is None:
        return sum(map(len, _pieces(stream)))
    return write_pieces(path, _pieces(stream))


def _pieces(stream: Stream) -> Iterator[bytes | memoryview]:
    stream = numbered(stream)
    about = {"creator": "traceprism", "origin_ns": str(stream.origin_ns)}
    about |= {"partial": f"salvaged from {stream.salvaged}"} if stream.salvaged else {}
    yield json.dumps({"otherData": about, "displayTimeUnit": "ns"})[:-1].encode() + b', "traceEvents": [\n'
    timeline = t.Timeline(stream, mark_lanes=True)
    rank = np.tile(stream.threads["rank"], 1 + len(stream.marks))
    shown = np.zeros(len(rank), bool)
    for steps in timeline.steps():
        steps = steps[np.isin(steps[:, t.ACTION], (t.ENTER, t.LEAVE, t.READING, t.SEND, t.RECEIVE))]
        shown[steps[steps[:, t.ACTION] != t.READING, t.LANE]] = True
        if len(lines := _lines(steps, timeline, rank)):
            yield text_bytes(lines)
    yield ",\n".join(map(json.dumps, _names(stream, np.flatnonzero(shown)))).encode() + b"\n]}\n"


def _lines(steps: np.ndarray, timeline: t.Timeline, rank: np.ndarray) -> pa.Array:
    """Calls are slices, messages are flows, and metrics are counters."""
    metrics = np.array([event.role == Role.METRIC for event in timeline.types] or [False])
    floating = np.array([event.floating for event in timeline.types] or [False])
    which = np.where(steps[:, t.ACTION] == t.READING, steps[:, t.WHAT], 0)
    real = np.where(floating[which], steps[:, t.VALUE].copy().view(np.float64), steps[:, t.VALUE])
    kept = (steps[:, t.ACTION] != t.READING) | (metrics[which] & np.isfinite(real))
    steps, real = steps[kept], real[kept]

    callees = [(own.name, CallKind(own.kind).name.lower() if own.kind else "analysis") for own in timeline.callees]
    entries = pa.array([f'"ph":"B","name":{json.dumps(name)},"cat":"{kind}"' for name, kind in callees], TEXT)
    names = pa.array([json.dumps(own.label + f" [{own.unit}]" * bool(own.unit)) for own in timeline.types], TEXT)
    rows = {
        action: np.flatnonzero(steps[:, t.ACTION] == action)
        for action in (t.ENTER, t.LEAVE, t.READING, t.SEND, t.RECEIVE)
    }
    flow = '"name":"message","cat":"message","id":'
    counter = '"ph":"C","name":', names.take(steps[rows[t.READING], t.WHAT]), ',"id":', steps[rows[t.READING], t.LANE]
    particulars = [
        entries.take(steps[rows[t.ENTER], t.WHAT]),
        pa.repeat(pa.scalar('"ph":"E"', TEXT), len(rows[t.LEAVE])),
        joined(*counter, ',"args":{"value":', real[rows[t.READING]], "}"),
        joined(
            '"ph":"s",' + flow, steps[rows[t.SEND], t.MESSAGE], ',"args":{"bytes":', steps[rows[t.SEND], t.VALUE], "}"
        ),
        joined('"ph":"f","bp":"e",' + flow, steps[rows[t.RECEIVE], t.MESSAGE]),
    ]
    in_order = pa.concat_arrays(particulars).take(np.argsort(np.concatenate(list(rows.values())), kind="stable"))
    time = microseconds(steps[:, t.TIME])
    lane = steps[:, t.LANE]
    return joined(
        '{"pid":', rank[lane] + 1, ',"tid":', _track(lane, timeline.threads), ',"ts":', time, ",", in_order, "},\n"
    )


def _track(lane: np.ndarray, threads: int) -> np.ndarray:
    """Perfetto takes 0 for the idle task, and a thread numbered as a process for its main one."""
    return lane + 10 ** len(str(threads))


def _names(stream: Stream, lanes: np.ndarray) -> Iterator[dict]:
    rank = stream.threads["rank"]
    mark, thread = np.divmod(lanes, len(rank))
    own, partial = thread - np.searchsorted(rank, rank[thread]), " (partial trace)" * bool(stream.salvaged)
    for number in np.union1d(rank[thread], rank[:1]).tolist():
        yield {"ph": "M", "pid": number + 1, "name": "process_name", "args": {"name": f"Rank {number}{partial}"}}
    labels = ["", *(f": {one.label}" for one in stream.marks)]
    for process, track, index, label in np.column_stack(
        [rank[thread] + 1, _track(lanes, len(rank)), own, mark]
    ).tolist():
        yield {
            "ph": "M",
            "pid": process,
            "tid": track,
            "name": "thread_name",
            "args": {"name": f"Thread {index}{labels[label]}"},
        }
