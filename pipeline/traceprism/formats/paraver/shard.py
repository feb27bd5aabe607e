"""One shard of a .prv file becomes files of the store, and a small account of what they hold."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.parser import BadRecordError, count_values, erase_bad_lines, parse
from traceprism.formats.paraver.source import Block, Source
from traceprism.store.store import EVENTS, MESSAGES, PAIRS, RECORD_LAYOUTS, STATES, RecordWriter
from traceprism.store.tables import Layout, Part
from traceprism.support.arrays import Columns, exact_sum
from traceprism.support.atomic import write_json
from traceprism.support.census import MAX_DISTINCT, Census
from traceprism.support.errors import SALVAGE_HINT, InputError

RECEIPTS = "shards"
_CALL_VALUES = 256  # Extrae numbers its MPI calls below this


@dataclass
class Shards:
    """What some consecutive shards hold. It survives a round trip through JSON."""

    parts: dict[str, list] = field(default_factory=lambda: {layout.name: [] for layout in RECORD_LAYOUTS})
    event_types: list[tuple[int, int]] = field(default_factory=list)  # and how often each occurs
    p2p_calls: list[int] = field(default_factory=lambda: [0] * _CALL_VALUES)  # by value
    states: list[int] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=Counter)
    order: dict[str, list[int]] = field(default_factory=dict)  # per table, the times of its first and last record
    latest: int = 0  # the time of the latest state's begin, or event
    end: int = 0  # offset in the text
    first_bad: tuple[int, str] | None = None  # the offset and fault of the first line that was skipped
    last_line: tuple[int, str] | None = None  # if it has no newline: held back until the file is known to be whole

    def files(self, *layouts: Layout) -> list[Part]:
        return [Part(*part) for layout in layouts for part in self.parts[layout.name]]

    def follow(self, table: str, first: int, last: int) -> None:
        """Continue a table with a run of records."""
        own = self.order.setdefault(table, [first, first])
        self.totals["records_out_of_order"] += first < own[1]
        own[1] = last


def combine(shards: Sequence[Shards]) -> Shards:
    whole, event_types = Shards(), Counter[int]()
    for shard in shards:
        event_types.update(dict(shard.event_types))
        for name, parts in shard.parts.items():
            whole.parts[name] += parts
        for name, total in shard.totals.items():
            whole.totals[name] += total
        for name, (first, last) in shard.order.items():
            whole.follow(name, first, last)
        whole.latest, whole.end = max(whole.latest, shard.latest), max(whole.end, shard.end)
        whole.first_bad, whole.last_line = whole.first_bad or shard.first_bad, whole.last_line or shard.last_line
    whole.event_types = list(event_types.items())
    whole.p2p_calls = np.sum([shard.p2p_calls for shard in shards], axis=0).tolist()
    whole.states = list({state for shard in shards for state in shard.states})
    return whole


def ingest_shard(name: str, blocks: Iterable[Block], source: Source, header: Header, root: Path) -> Shards:
    """Bad lines are skipped if the source is forgiving, and else refused."""
    receipt = root / RECEIPTS / f"{name}.json"
    if receipt.exists():
        return Shards(**json.loads(receipt.read_text()))
    writer, event_types, states = RecordWriter(root, name), Census(), Census()
    shard, values = Shards(end=header.size), np.zeros((2, _CALL_VALUES), np.int64)
    try:
        for block in blocks:
            shard.end = block.end
            if block.unterminated:
                shard.last_line = block.offset, block.text.tobytes().decode("latin-1")
                continue
            tables = _parse(header, block, source, shard)
            pairs = tables[PAIRS.name]
            event_types.add(pairs["type"])
            states.add(tables[STATES.name]["state"])
            require_few(source, event_types.distinct, states.distinct)
            writer.write(tables)
            count_values(pairs["type"], pairs["value"], (numbering.APPLICATION, numbering.MPI_P2P), values)
            _count(shard, tables)
    finally:
        shard.parts = writer.close()
    shard.totals = dict(shard.totals, applications_ended=int(values[0, 0]))
    shard.event_types, shard.p2p_calls = event_types.items(), values[1].tolist()
    shard.states = [(state + 2**31) % 2**32 - 2**31 for state, _ in states.items()]
    write_json(receipt, vars(shard))
    return shard


def require_few(source: Source, event_types: int, states: int) -> None:
    if max(event_types, states) > MAX_DISTINCT:
        raise InputError(f"{source.path}: more event types or states than the limit of {MAX_DISTINCT:,}")


def _parse(header: Header, block: Block, source: Source, shard: Shards) -> dict[str, Columns]:
    try:
        return parse(block, header)
    except BadRecordError as error:
        if not source.forgiving:
            raise refusal(source, block, error.at, error.cause) from None
        shard.first_bad = shard.first_bad or (block.offset + error.at, error.cause)
    shard.totals["bad_lines"] += erase_bad_lines(block, header)
    return parse(block, header)


def refusal(source: Source, block: Block, at: int, cause: str) -> InputError:
    line = block.text[at : at + 81].tobytes().partition(b"\n")[0]
    shown = line[:80].decode("ascii", "replace").strip() + "..." * (len(line) > 80)
    return InputError(f"{source.place(block.offset + at)}: {cause}: {shown!r}{SALVAGE_HINT}")


def _count(shard: Shards, tables: dict[str, Columns]) -> None:
    states, messages, totals = tables[STATES.name], tables[MESSAGES.name], shard.totals
    early = messages["physical_receive_ns"] < messages["logical_send_ns"]
    totals["message_bytes"] += exact_sum(np.maximum(messages["size"], 0))
    totals["messages_received_before_sent"] += int(np.count_nonzero(early))
    totals["backward_states"] += int(np.count_nonzero(states["end_ns"] < states["begin_ns"]))
    for name, time in ((STATES.name, states["begin_ns"]), (EVENTS.name, tables[EVENTS.name]["time_ns"])):
        if len(time):
            steps_back = int(np.count_nonzero(time[1:] < time[:-1]))
            totals["records_out_of_order"] += steps_back
            shard.follow(name, int(time[0]), int(time[-1]))
            shard.latest = max(shard.latest, int(time.max() if steps_back else time[-1]))
