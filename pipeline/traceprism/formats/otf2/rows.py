"""How the interpreter adds rows to its block."""

import numpy as np

from traceprism.formats.otf2.block import Block
from traceprism.support.jit import tight_kernel

U = np.uint64


@tight_kernel
def put_event(thread: np.void, block: Block, time: int, ticks: int, event_type: int, value: int) -> None:
    """A thread's consecutive events of one time share a row."""
    tally = block.tally[0]
    row = U(tally["events"] - 1)
    if not tally["events"] or block.event_time[row] != time or block.event_thread[row] != thread["thread"]:
        row, tally["events"] = U(tally["events"]), tally["events"] + 1
        block.event_thread[row], block.event_time[row], block.event_pairs[row] = thread["thread"], time, 0
        block.event_ticks[row] = ticks
    block.event_pairs[row] += 1
    block.pair_type[U(tally["pairs"])], block.pair_value[U(tally["pairs"])] = event_type, value
    tally["pairs"] += 1


@tight_kernel
def put_stretch(thread: np.void, block: Block, kind: int, begin: int, team: int) -> None:
    """A stretch of the thread from `begin` until now: see `block.STRETCH`."""
    row = block.stretches[block.tally[0]["stretches"]]
    row["kind"], row["thread"], row["team"] = kind, thread["thread"], team
    row["begin_ns"], row["end_ns"] = begin, thread["now"]
    block.tally[0]["stretches"] += 1
