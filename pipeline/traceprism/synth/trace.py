"""A made-up program's run, written as a Paraver trace or an OTF2 archive."""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.paraver import extrae
from traceprism.formats.paraver.formatter import format_records
from traceprism.formats.paraver.header import Header, new_header
from traceprism.formats.paraver.output import SIGNATURE, thread_row, write_trace
from traceprism.formats.paraver.pcf import parse_pcf
from traceprism.formats.table import writer_for
from traceprism.model.results.commands import Planted
from traceprism.model.system import System
from traceprism.model.window import Window
from traceprism.runtime.graph import stream_map
from traceprism.runtime.workspace import require_space
from traceprism.store.stream import Reader, Records, Stream
from traceprism.support.compression import without_compression
from traceprism.support.errors import InputError
from traceprism.support.outputs import publishing
from traceprism.synth.program import FINALIZE, INIT, Program, Step, Timing, loop_body, simulate
from traceprism.synth.records import STATES, program_pcf, step_records
lazy from traceprism.formats.otf2.naming import Names
lazy from traceprism.formats.otf2.writer import convert_stream
lazy from traceprism.formats.paraver.vocabulary import parse_line

_CHUNK_BURSTS = 1 << 16
_RANKS_PER_NODE = 64
_MIDWAY = np.array([0.5])


def write_synthetic(program: Program, path: Path) -> Planted:
    """Write the trace, its .pcf and .row, and NAME.truth.json with what was planted. Returns that truth."""
    writer = writer_for(path)
    if writer.format not in _WRITERS:
        raise InputError(f"{path}: a made-up run is written as {' or '.join(f'.{name}' for name in _WRITERS)}")
    require_space(path.parent, int(_iteration_size(program) * (program.iterations + 1) / writer.text_ratio))
    # The header states the duration, so the cheap simulation runs twice: for the times, then for the text.
    chunks, starts, boundaries = list(_chunks(program)), [0], []
    for number, (steps, progress) in enumerate(chunks):
        timing = _timing(program, number, steps, progress, starts[-1])
        starts.append(int(timing.exit[-1, -1, 0]))
        boundaries += timing.begin[:, 0, 0].tolist()
    header = _header(program.ranks, starts[-1])

    def records(number: int) -> Records:
        steps, progress = chunks[number]
        return step_records(program, steps, _timing(program, number, steps, progress, starts[number]))

    def read(function: Callable[[Records], Any]) -> Iterator[Any]:
        return stream_map("synth", lambda number: function(records(number)), range(len(chunks)))

    loop = {"level": 0, "begin_ns": boundaries[1], "end_ns": boundaries[-1], "iterations": program.iterations}
    truth = {"format": writer.format, "trace": path.name, "duration_ns": starts[-1], "program": program.model_dump()}
    truth["regions"] = [loop | {"boundaries_ns": boundaries[1:]}] if program.iterations else []
    with publishing(path) as staged:
        _WRITERS[writer.format](program, header, starts, read, staged)
        truth_name = f"{Path(without_compression(path.name)).stem}.truth.json"
        staged.with_name(truth_name).write_text(json.dumps(truth))
    return cast(Planted, truth | {"truth": str(path.with_name(truth_name))})


def _write_paraver(program: Program, header: Header, starts: list[int], read: Reader, path: Path) -> None:
    ids, companions = header.object_ids(), {".pcf": program_pcf(program), ".row": thread_row(header)}
    write_trace(path, header.text(), read(lambda records: format_records(records, ids)), companions)


def _write_otf2(program: Program, header: Header, starts: list[int], read: Reader, path: Path) -> None:
    labels, windows = parse_pcf(program_pcf(program)), [Window(*edges) for edges in pairwise(starts)]
    unused = [*numbering.MPI_CALLS] * (not program.calls) + [numbering.INSTRUCTIONS, numbering.CYCLES] * (
        not program.counters
    )
    events = extrae.describe_events({own: 0 for own in labels.types if own not in unused}, labels)
    states = extrae.describe_states(STATES, events, labels)
    names = {(event_type, value): name for event_type, own in labels.values.items() for value, name in own.items()}
    about = Names(header.ranks, System(header.communicators()), lambda event: parse_line(names[event]))
    convert_stream(Stream(header.threads(), events, states, names, windows, read), path, about)


# The table's writers take a run's names from its store, which a made-up run does not have.
_WRITERS = {"prv": _write_paraver, "otf2": _write_otf2}


def iterations_for_size(program: Program, size: int) -> int:
    """The iterations that give about `size` bytes of text."""
    guess = max(1, size // _iteration_size(program))
    return max(1, round(size / _iteration_size(program.model_copy(update={"iterations": guess}))))


def _iteration_size(program: Program) -> int:
    sample = program.model_copy(update={"ranks": min(program.ranks, 64)})
    steps = loop_body(program)
    timing = _timing(sample, 0, steps, _MIDWAY, program.period * program.iterations // 2)
    ids = np.ones((sample.ranks, 3), np.int64)
    ids[:, 1] += np.arange(sample.ranks) * (program.ranks // sample.ranks)
    return len(format_records(step_records(sample, steps, timing), ids)) * program.ranks // sample.ranks


def _chunks(program: Program) -> Iterator[tuple[list[Step], np.ndarray]]:
    body = loop_body(program)
    yield [Step(2.3 * program.period, 0.3, INIT, 1)], _MIDWAY
    repeats = max(1, _CHUNK_BURSTS // (program.ranks * len(body)))
    for first in range(0, program.iterations, repeats):
        yield body, np.arange(first, min(first + repeats, program.iterations)) / max(program.iterations - 1, 1)
    yield [Step(1.4 * program.period, 3.1, FINALIZE, 2)], _MIDWAY


def _timing(program: Program, chunk: int, steps: list[Step], progress: np.ndarray, start: int) -> Timing:
    return simulate(program, steps, progress, start, np.random.default_rng([program.seed, 1, chunk]))


def _header(ranks: int, duration: int) -> Header:
    rank = np.arange(ranks)
    header = new_header(duration, {"rank": rank, "node": rank // _RANKS_PER_NODE}, ranks, {1: rank})
    return header.with_comment(SIGNATURE + b"synth")
