"""The second pass over the events: some locations advance together, so each row group covers a short time."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from traceprism.formats.numbering import IDLE
from traceprism.formats.otf2 import records
from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.block import FAULTS, FRAME, TABLES, THREAD, Block, Memory, new_block
from traceprism.formats.otf2.definitions import Definitions
from traceprism.formats.otf2.interpreter import MAX_DEPTH, interpret
from traceprism.formats.otf2.locations import Locations
from traceprism.formats.otf2.matching import Spill
from traceprism.formats.otf2.pairing import pairing_rules
from traceprism.formats.otf2.planning import Plan
from traceprism.formats.otf2.requests import REQUEST
from traceprism.formats.otf2.segments import SegmentWriter
from traceprism.formats.otf2.teams import TEAMS
from traceprism.formats.otf2.ticks import LocationClock
from traceprism.model.vocabulary import RUNNING
from traceprism.store.store import EVENTS, LINKS, PAIRS, STATES, RecordWriter
from traceprism.store.tables import Layout, TableWriter
from traceprism.support.arrays import offsets
from traceprism.support.atomic import write_json
from traceprism.support.census import Census

BLOCK_ROWS = 1 << 19  # most type-value pairs in a row group
# Row for row beside EVENTS: the time as otf2-print shows it. Null for the events that stand for a buffer flush.
TICKS = Layout("ticks", {"ticks": "i8"}, thread=None, nullable=("ticks",))
_SLICES = 4  # of time in a block, about


@dataclass
class Shard:
    parts: dict[str, list]
    event_types: list[tuple[int, int]]
    states: list[int]
    faults: dict[str, int]
    matchers: list[int]


def write_shard(
    index: int, definitions: Definitions, plan: Plan, *, archive: Archive, root: Path, scratch: Path
) -> Shard:
    threads = slice(*plan.batches[index])
    if (receipt := scratch / f"{index:06}.json").exists():
        return Shard(**json.loads(receipt.read_text()))
    given = {name: column[threads] for name, column in plan.threads.items()}
    locations = Locations(archive, definitions.threads["location"][threads], given["size"])
    memory = _new_memory(definitions, plan, threads)
    block = new_block(int(min(BLOCK_ROWS, 4 * given["events"].sum() + 1)))
    output, progress = _Output(root, scratch, index, plan.matcher), memory.threads
    room, span = len(block.state), given["last_ns"].max() - given["first_ns"].min()
    step = max(float(span) * room / _SLICES / max(given["events"].sum(), 1), 1.0)
    try:
        while (live := progress["done"] == 0).any():
            until, made = min(int(progress["now"][live].min()) + int(step), 2**63 - 1), -_filled(block)
            while (full := interpret(locations.files, definitions.lookup, plan.clock, memory, block, until)) or (
                locations.refill(progress["done"] == 0)
            ):
                made += output.write(block) if full else 0
            made += _filled(block)
            step = min(max(step * min(room / _SLICES / max(made, 1), 2), 1.0), 2.0**62)
            if _filled(block) > room * (1 - 1.5 / _SLICES):
                output.write(block)
        output.write(block)
    finally:
        shard = output.close(block)
    shard.parts |= _keep_records(
        SegmentWriter(archive, root, f"{index:06}", pairing_rules(plan.records)), threads, definitions, plan, locations
    )
    write_json(receipt, asdict(shard))
    return shard


def _keep_records(
    writer: SegmentWriter, threads: slice, definitions: Definitions, plan: Plan, locations: Locations
) -> dict[str, list]:
    try:
        for row, thread in enumerate(range(threads.start, threads.stop)):
            given = {name: column[thread].item() for name, column in plan.threads.items()}
            clock = LocationClock(*plan.clock[:3], given["offset_ns"], given["drift"])
            location, events = int(definitions.threads["location"][thread]), given["events"] * (given["size"] > 0)
            writer.keep(thread, location, events, clock, plan.clock.horizon, locations.files, row)
    finally:
        parts = writer.close()
    return parts


def _filled(block: Block) -> int:
    return int(max(block.tally[0][name] for name in TABLES))


def _new_memory(definitions: Definitions, plan: Plan, threads: slice) -> Memory:
    rank, given = definitions.threads["rank"], {name: column[threads] for name, column in plan.threads.items()}
    progress = np.zeros(threads.stop - threads.start, THREAD)
    progress["thread"], progress["rank"] = np.arange(threads.start, threads.stop), rank[threads]
    progress["type"], progress["offset"], progress["drift"] = (
        definitions.threads["type"][threads],
        given["offset_ns"],
        given["drift"],
    )
    progress["outside"] = np.where(np.searchsorted(rank, progress["rank"]) == progress["thread"], RUNNING, IDLE)
    progress["stack_size"], progress["request_slots"] = given["events"].clip(max=MAX_DEPTH), given["request_slots"]
    progress["links_sends"] = given["links_sends"]
    stacks, requests = offsets(progress["stack_size"].copy()), offsets(given["request_slots"])
    progress["stack"], progress["requests"] = stacks[:-1], requests[:-1]
    totals, fields = (
        np.zeros((len(progress), definitions.lookup.totals), np.int64),
        np.zeros(records.MAX_FIELDS, np.int64),
    )
    frames = np.zeros(stacks[-1], np.int32), np.zeros(stacks[-1], FRAME)
    return Memory(progress, *frames, np.zeros(requests[-1], REQUEST), totals, plan.receives_any, fields)


class _Output:
    def __init__(self, root: Path, scratch: Path, index: int, matcher: np.ndarray) -> None:
        self._records, self._ticks = RecordWriter(root, f"{index:06}"), TableWriter(root, TICKS, f"{index:06}")
        self._links, self._teams = TableWriter(root, LINKS, f"{index:06}"), TableWriter(scratch, TEAMS, f"{index:06}")
        self._spill, self._types, self._states = Spill(scratch, index, matcher), Census(), Census()

    def write(self, block: Block) -> int:
        """Empty the block. Returns how full it was."""
        tally, filled = block.tally[0], _filled(block)
        zeros = np.zeros(filled, np.int32)
        tables = (
            (STATES, "states", (block.state_thread, zeros, block.state_begin, block.state_end, block.state)),
            (EVENTS, "events", (block.event_thread, zeros, block.event_time, block.event_pairs, zeros)),
            (PAIRS, "pairs", (block.pair_type, block.pair_value)),
        )
        self._records.write(
            {
                layout.name: {name: column[: tally[rows]] for name, column in zip(layout.columns, columns, strict=True)}
                for layout, rows, columns in tables
            }
        )
        self._ticks.write({"ticks": block.event_ticks[: tally["events"]]})
        self._types.add(block.pair_type[: tally["pairs"]])
        self._states.add(block.state[: tally["states"]])
        self._spill.write(block)
        self._write_stretches(block.stretches[: tally["stretches"]])
        tally["earlier_receives"] += tally["receives"]
        for name in TABLES:
            tally[name] = 0
        return filled

    def _write_stretches(self, stretches: np.ndarray) -> None:
        requests, teams = stretches[stretches["kind"] > 0], stretches[stretches["kind"] < 0]
        ends = (requests[name] for name in ("kind", "thread", "begin_ns", "thread", "end_ns"))
        self._links.write(dict(zip(LINKS.columns, ends, strict=True)))
        self._teams.write({name: teams[name] for name in TEAMS.columns})

    def close(self, block: Block) -> Shard:
        parts = self._records.close() | {
            writer.layout.name: writer.close() for writer in (self._ticks, self._links, self._teams)
        }
        faults = {name: int(block.tally[0][name]) for name in FAULTS}
        return Shard(
            parts, self._types.items(), [state for state, _ in self._states.items()], faults, self._spill.close()
        )
