"""Whether a .prv file is whole, and what is kept of one that is not."""

from pathlib import Path

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.paraver.header import Header
from traceprism.formats.paraver.parser import BadRecordError, parse
from traceprism.formats.paraver.shard import Shards, combine, ingest_shard, refusal
from traceprism.formats.paraver.source import Block, Source
from traceprism.runtime.graph import compute, map_tasks
from traceprism.store.store import EVENTS, MESSAGES, RECORD_LAYOUTS, STATES
from traceprism.store.tables import Part, TableFile, TableWriter
from traceprism.support.compression import Damage
from traceprism.support.errors import SALVAGE_HINT, InputError

_IN_LINE = "the file is cut off in this line"


def settle_ending(
    source: Source, header: Header, root: Path, shards: Shards, stream: Damage | None
) -> tuple[Shards, str | None]:
    """Add a last line that had no newline, unless the file is cut off. Returns the shards and all their damage as
    text; a source that is not forgiving is refused instead."""
    damage, cause = [], stream and stream.cause
    if shards.first_bad:
        (offset, fault), count = shards.first_bad, shards.totals["bad_lines"]
        skipped = "this line is left out" if count == 1 else f"this and later bad lines, {count:,} in all, are left out"
        damage.append(f"{_place(source, offset)}: {fault}; {skipped}")
    if not cause:
        shards, cause = _add_last_line(source, header, root, shards)
    if cause:
        if not source.forgiving:
            raise InputError(f"{source.place(shards.end - 1)}: {cause}{SALVAGE_HINT}")
        damage.append(f"{_place(source, shards.end - 1)}: {cause}; the run is taken to end at {shards.latest:,} ns")
        _end_states(root, shards)
    return shards, "; ".join(damage) or None


def _place(source: Source, offset: int) -> str:
    return source.path.name + source.place(offset).removeprefix(str(source.path))


def _add_last_line(source: Source, header: Header, root: Path, shards: Shards) -> tuple[Shards, str | None]:
    """Also returns why the file is taken to be cut off, if it is: a line cut within a number still parses."""
    if not shards.last_line:
        return shards, _stops_short(header, shards)
    offset, text = shards.last_line
    block = Block(offset, np.frombuffer(bytearray(text, "latin-1"), np.uint8), shards.end)
    try:
        parse(block, header)
    except BadRecordError:
        if source.forgiving:
            return shards, _IN_LINE
        raise refusal(source, block, 0, _IN_LINE) from None
    last = ingest_shard("last", [block], source, header, root)
    if not (cause := _stops_short(header, whole := combine([shards, last]))):
        return whole, None
    for layout in RECORD_LAYOUTS:
        for part in last.files(layout):
            (root / layout.name / part.file).unlink(missing_ok=True)
    return shards, cause


def _stops_short(header: Header, shards: Shards) -> str | None:
    """A file that stops early may still end in a valid record.

    The header's duration is too often wrong to prove that alone. It takes a second sign: no final newline, or an
    application that began and never ended in a trace that no cutter has signed.
    """
    last = max((part.end for part in shards.files(STATES, EVENTS, MESSAGES)), default=0)
    began = numbering.APPLICATION in dict(shards.event_types) and not header.was_cut
    unended = began and not shards.totals["applications_ended"]
    if header.salvaged or not (shards.last_line or unended):
        return None
    if unended:  # a state that lasts the whole run is written first, and proves nothing
        last = shards.latest
    if last >= header.end_ns:
        return None
    stop = f"its records stop at {last:,} ns of the {header.end_ns:,} ns in its header"
    return f"the file is cut off {'in' if shards.last_line else 'after'} this line: {stop}"


def _end_states(root: Path, shards: Shards) -> None:
    """States are written when they begin, so some reach into the lost time, where the other threads would seem idle."""
    parts = shards.files(STATES)
    late = [at for at, part in enumerate(parts) if part.end > shards.latest]
    clipped = compute("salvage", map_tasks(_clip_states, [parts[at] for at in late], root=root, end=shards.latest))
    for at, part in zip(late, clipped, strict=True):
        shards.parts[STATES.name][at] = part


def _clip_states(part: Part, *, root: Path, end: int) -> Part:
    file, writer = TableFile(root / STATES.name / part.file, STATES), TableWriter(root, STATES, f".{part.file}")
    for index in range(len(file.groups)):
        states = file.read(index)
        writer.write(states | {"end_ns": states["end_ns"].clip(max=end)})
    (clipped,) = writer.close()
    writer.path.replace(file.path)
    return clipped._replace(file=part.file)
