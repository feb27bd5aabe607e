"""A made-up program's run, written as Extrae would write it."""

import io
import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from traceprism.paraver import extrae
from traceprism.paraver.formatter import format_records
from traceprism.paraver.header import Header, read_header
from traceprism.paraver.output import SIGNATURE, companion_path, thread_row, write_trace
from traceprism.paraver.pcf import event_type_block, parse_pcf
from traceprism.runtime.graph import stream_map
from traceprism.runtime.workspace import require_space
from traceprism.store.model import RUNNING, Window
from traceprism.store.stream import Reader, Records, Stream
from traceprism.synth.program import (
    ALLREDUCE,
    FINALIZE,
    INIT,
    RECV,
    SEND,
    SENDRECV,
    Program,
    Step,
    Timing,
    loop_body,
    simulate,
)

_CALLS = {  # state, event type, value
    SENDRECV: (16, extrae.MPI_P2P, 41),
    SEND: (4, extrae.MPI_P2P, 1),
    RECV: (3, extrae.MPI_P2P, 2),
    ALLREDUCE: (13, extrae.MPI_COLLECTIVE, 10),
    INIT: (15, extrae.MPI_OTHER, 31),
    FINALIZE: (15, extrae.MPI_OTHER, 32),
}
_CHUNK_BURSTS = 1 << 16
_RANKS_PER_NODE = 64
_MIDWAY = np.array([0.5])


def write_synthetic(program: Program, path: Path) -> dict[str, Any]:
    """Write the trace, its .pcf and .row, and NAME.truth.json with what was planted. Returns that truth."""
    size = _iteration_size(program) * (program.iterations + 1)
    require_space(path.parent, size // 3 if path.suffix.lower() == ".gz" else size)
    # The header states the duration, so the cheap simulation runs twice: for the times, then for the text.
    chunks, starts, boundaries = list(_chunks(program)), [0], []
    for number, (steps, progress) in enumerate(chunks):
        timing = _timing(program, number, steps, progress, starts[-1])
        starts.append(int(timing.exit[-1, -1, 0]))
        boundaries += timing.begin[:, 0, 0].tolist()
    header = _header(program.ranks, starts[-1])
    ids = header.object_ids()

    def records(number: int) -> Records:
        steps, progress = chunks[number]
        return _records(program, steps, _timing(program, number, steps, progress, starts[number]))

    def read(function: Callable[[Records], Any]) -> Iterator[Any]:
        return stream_map("synth", lambda number: function(records(number)), range(len(chunks)))

    loop = {"level": 0, "begin_ns": boundaries[1], "end_ns": boundaries[-1], "iterations": program.iterations}
    truth = {"format": "prv", "trace": path.name, "duration_ns": starts[-1], "program": program.model_dump()}
    truth["regions"] = [loop | {"boundaries_ns": boundaries[1:]}] if program.iterations else []
    if path.suffix.lower() == ".otf2":
        truth["format"] = "otf2"
        _write_otf2(program, header, starts, read, path)
        path.with_suffix(".truth.json").write_text(json.dumps(truth))
        return truth | {"truth": str(path.with_suffix(".truth.json"))}
    companions = {".pcf": _pcf(program), ".row": thread_row(header), ".truth.json": json.dumps(truth).encode()}
    write_trace(path, header.text(), read(lambda own: format_records(own, ids)), companions)
    return truth | {"truth": str(companion_path(path, ".truth.json"))}


def _write_otf2(program: Program, header: Header, starts: list[int], read: Reader, path: Path) -> None:
    from traceprism.otf2.naming import paraver_names
    from traceprism.otf2.writer import write_archive

    labels, windows = parse_pcf(_pcf(program)), [Window(*edges) for edges in pairwise(starts)]
    unused = [*extrae.MPI_CALLS] * (not program.calls) + [extrae.INSTRUCTIONS, extrae.CYCLES] * (not program.counters)
    events = extrae.describe_events({own: 0 for own in labels.types if own not in unused}, labels)
    states = extrae.describe_states({state for state, _, _ in _CALLS.values()}, events, labels)
    names = {(event_type, value): name for event_type, own in labels.values.items() for value, name in own.items()}
    write_archive(Stream(header.threads(), events, states, names, windows, read), path, paraver_names(header))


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
    return len(format_records(_records(sample, steps, timing), ids)) * program.ranks // sample.ranks


def _chunks(program: Program) -> Iterator[tuple[list[Step], np.ndarray]]:
    body = loop_body(program)
    yield [Step(2.3 * program.period, 0.3, INIT, 1)], _MIDWAY
    repeats = max(1, _CHUNK_BURSTS // (program.ranks * len(body)))
    for first in range(0, program.iterations, repeats):
        yield body, np.arange(first, min(first + repeats, program.iterations)) / max(program.iterations - 1, 1)
    yield [Step(1.4 * program.period, 3.1, FINALIZE, 2)], _MIDWAY


def _timing(program: Program, chunk: int, steps: list[Step], progress: np.ndarray, start: int) -> Timing:
    return simulate(program, steps, progress, start, np.random.default_rng([program.seed, 1, chunk]))


def _records(program: Program, steps: list[Step], timing: Timing) -> Records:
    def flat(*arrays: Any) -> np.ndarray:
        """Per burst, one item of each array in turn."""
        return np.stack([np.broadcast_to(array, timing.begin.shape) for array in arrays], axis=-1).ravel()

    thread = np.arange(program.ranks)
    cpu = thread + 1
    state, event_type, value = np.array([_CALLS[step.call] for step in steps]).T[:, :, None]
    states = {"thread": flat(thread, thread), "cpu": flat(cpu, cpu), "state": flat(RUNNING, state)}
    states |= {"begin_ns": flat(timing.begin, timing.entry), "end_ns": flat(timing.entry, timing.exit)}

    at_entry: list[tuple] = [(event_type, value)] * program.calls
    at_exit: list[tuple] = [(event_type, 0)] * program.calls
    if program.counters:
        waited = timing.exit - timing.entry
        at_entry += [(extrae.INSTRUCTIONS, timing.instructions), (extrae.CYCLES, timing.cycles)]
        at_exit += [(extrae.INSTRUCTIONS, 2 * waited), (extrae.CYCLES, 5 * waited // 2)]
    if program.calls and program.callers:
        at_entry += [(extrae.CALLER + 1, 3), (extrae.CALLER_LINE + 1, np.array([[step.line + 2] for step in steps]))]
    if not at_entry:
        return Records(states)
    events = {"thread": states["thread"], "cpu": states["cpu"], "time_ns": states["end_ns"]}
    events |= {"pairs": flat(len(at_entry), len(at_exit)), "signs": flat(0, 0)}
    types, values = zip(*at_entry, *at_exit, strict=True)
    pairs = {"type": flat(*types), "value": flat(*values)}
    return Records(states, events, pairs, _messages(steps, timing)) if program.calls else Records(states, events, pairs)


def _messages(steps: list[Step], timing: Timing) -> dict[str, np.ndarray]:
    """Each rank sends to the next: all round in a ring exchange, and up to the last rank in a chain."""
    sending = [at for at, step in enumerate(steps) if step.call in (SENDRECV, SEND)]
    receiving = [at - (steps[at].call == SEND) for at in sending]
    sent, sender = timing.entry[:, sending], np.arange(timing.entry.shape[2])
    receiver = np.roll(sender, -1)
    posted, received = (times[:, receiving][..., receiver] for times in (timing.entry, timing.exit))
    line = np.array([steps[at].line for at in sending], np.int64)[:, None]
    messages = {"sender": sender, "sender_cpu": sender + 1, "logical_send_ns": sent, "physical_send_ns": sent}
    messages |= {"receiver": receiver, "receiver_cpu": receiver + 1, "logical_receive_ns": posted}
    messages |= {"physical_receive_ns": received, "size": 1024 * line, "tag": line}
    exists = np.equal(sending, receiving)[:, None] | (receiver > 0)
    return {name: np.broadcast_to(values, sent.shape)[:, exists].ravel() for name, values in messages.items()}


def _header(ranks: int, duration: int) -> Header:
    nodes = np.arange(ranks) // _RANKS_PER_NODE
    cpus, tasks = ",".join(map(str, np.bincount(nodes))), ",".join(f"1:{node + 1}" for node in nodes.tolist())
    world = ":".join(map(str, range(1, ranks + 1)))
    text = f"#Paraver (01/01/2000 at 00:00):{duration}_ns:{nodes[-1] + 1}({cpus}):1:{ranks}({tasks}),1\n"
    text += f"c:1:1:{ranks}:{world}\n"
    return read_header(io.BytesIO(text.encode() + SIGNATURE + b"synth\n"), "")


def _pcf(program: Program) -> bytes:
    lines = {line + 2: f"{10 * line} (synth.c)" for line in sorted({1, 2, *(step.line for step in loop_body(program))})}
    names = {
        extrae.MPI_P2P: "MPI Point-to-point",
        extrae.MPI_COLLECTIVE: "MPI Collective Comm",
        extrae.MPI_OTHER: "MPI Other",
    }
    blocks = ["STATES\n", *(f"{state}    {name}\n" for state, name in extrae.STATE_NAMES.items())]
    blocks += [event_type_block(key, name, {0: "Outside MPI", **extrae.MPI_CALLS[key]}) for key, name in names.items()]
    blocks.append(event_type_block(extrae.INSTRUCTIONS, "PAPI_TOT_INS [Instr completed]"))
    blocks.append(event_type_block(extrae.CYCLES, "PAPI_TOT_CYC [Total cycles]"))
    blocks.append(event_type_block(extrae.CALLER + 1, "Caller at level 1", {0: "End", 3: "main"}))
    blocks.append(event_type_block(extrae.CALLER_LINE + 1, "Caller line at level 1", {0: "End", **lines}))
    return "".join(blocks).encode()
