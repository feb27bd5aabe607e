"""Matching sends with receives in bounded memory.

Each task that reads locations spills its ends of messages to two files: the receives in the order of posting, and
the sends in runs by the task that reads their receiver. One matcher per task then streams its runs in time order.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from traceprism.formats.otf2.block import END, PENDING, Block
from traceprism.store.store import MESSAGES
from traceprism.store.tables import Part, TableWriter
from traceprism.support.arrays import Columns, exact_sum, factorize, offsets, thread_order
from traceprism.support.jit import kernel

STEP_ROWS = 1 << 18  # ends matched at once
MAX_WAITING = 1 << 21  # ends that wait for their other end; beyond it, the older half counts as unmatched
_RUN = np.dtype([(name, "i8") for name in ("matcher", "earliest", "source", "side", "start", "rows")])
_SIDES = ("sends", "receives")


def _path(folder: Path, source: int, name: str) -> Path:
    return folder / f"{source:06}.{name}"


class Spill:
    def __init__(self, folder: Path, source: int, matcher_of_rank: np.ndarray) -> None:
        self._folder, self._source, self._matcher = folder, source, matcher_of_rank
        self._runs: list[tuple] = []
        self._rows = [0, 0]

    def write(self, block: Block) -> None:
        tally = block.tally[0]
        self._append(0, block.sends[: tally["sends"]])
        self._append(1, block.receives[: tally["receives"]])
        if tally["late"]:
            earlier = np.memmap(_path(self._folder, self._source, _SIDES[1]), END, "r+")
            earlier[block.late_rows[: tally["late"]]] = block.late[: tally["late"]]

    def _append(self, side: int, ends: np.ndarray) -> None:
        if not len(ends):
            return
        matcher = self._matcher[ends["receiver"]]
        if (matcher[1:] < matcher[:-1]).any():  # never for receives, whose threads may lie in other tasks too
            order = np.argsort(matcher, kind="stable") if side == 0 else np.arange(len(ends))
            ends, matcher = ends.take(order), matcher[order]
        starts = np.flatnonzero(np.r_[True, matcher[1:] != matcher[:-1]])
        earliest, rows = np.minimum.reduceat(ends["order"], starts), np.diff(starts, append=len(ends))
        for run in zip(matcher[starts], earliest, starts + self._rows[side], rows, strict=True):
            self._runs.append((*run[:2], self._source, side, *run[2:]))
        with _path(self._folder, self._source, _SIDES[side]).open("ab" if self._rows[side] else "wb") as file:
            file.write(ends.view(np.uint8).data)
        self._rows[side] += len(ends)

    def close(self) -> list[int]:
        """Returns the matchers that have something to read here."""
        runs = np.array(self._runs, _RUN)
        runs.tofile(_path(self._folder, self._source, "runs"))
        return np.unique(runs["matcher"]).tolist()


def match(job: tuple[int, list[int]], *, folder: Path, root: Path) -> tuple[list[Part], Counter]:
    """Write the messages to one matcher's ranks, given the tasks that spilled some of their ends."""
    writer, totals = TableWriter(root, MESSAGES, f"{job[0]:06}"), Counter[str]()
    waiting = [np.empty(0, END)] * 2
    for arrived, complete_before in _steps(folder, *job):
        totals["receives_never_completed"] += int(np.count_nonzero(arrived[1]["time"] == PENDING))
        arrived[1] = _rows(arrived[1], arrived[1]["time"] >= 0)
        ends = [_join(pair) for pair in zip(waiting, arrived, strict=True)]
        sent, received = _pair(ends[0], ends[1], complete_before)
        messages = _messages(ends[0].take(sent), ends[1].take(received))
        writer.write(messages)
        totals["message_bytes"] += exact_sum(messages["size"].clip(min=0))
        totals["messages_received_before_sent"] += int(
            (messages["physical_receive_ns"] < messages["logical_send_ns"]).sum()
        )
        for side, matched in enumerate((sent, received)):
            left = np.ones(len(ends[side]), bool)
            left[matched] = False
            if len(times := ends[side]["order"][left & (ends[side]["order"] < complete_before)]) > MAX_WAITING:
                left &= ends[side]["order"] > np.median(times)
                totals[f"unmatched_{_SIDES[side]}"] += len(left) - len(matched) - int(left.sum())
            waiting[side] = _rows(ends[side], left)
    totals.update({f"unmatched_{name}": len(ends) for name, ends in zip(_SIDES, waiting, strict=True)})
    return writer.close(), totals


def _rows(ends: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return ends if mask.all() else ends.take(np.flatnonzero(mask))


def _join(parts: list[np.ndarray] | tuple[np.ndarray, ...]) -> np.ndarray:
    """NumPy joins plain bytes several times faster than records."""
    return np.concatenate([np.empty(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(END)


def _steps(folder: Path, matcher: int, sources: list[int]) -> Iterator[tuple[list[np.ndarray], int]]:
    """Some more sends and receives, and the time before which none is still to come."""
    tables = []
    for source in sources:
        runs = np.fromfile(_path(folder, source, "runs"), _RUN)
        tables.append(runs := runs[runs["matcher"] == matcher])
        runs["earliest"] = np.minimum.accumulate(runs["earliest"][::-1])[::-1]  # so a source's runs keep their order
    runs = np.concatenate(tables)
    runs = runs[np.argsort(runs["earliest"], kind="stable")]
    edges = [0, *(np.flatnonzero(np.diff(offsets(runs["rows"].copy())[:-1] // STEP_ROWS)) + 1).tolist(), len(runs)]
    for first, last in pairwise(edges):
        parts: list[list[np.ndarray]] = [[], []]
        for _, _, source, side, start, rows in runs[first:last].tolist():
            parts[side].append(np.fromfile(_path(folder, source, _SIDES[side]), END, rows, offset=start * END.itemsize))
        yield list(map(_join, parts)), int(runs["earliest"][last]) if last < len(runs) else 2**63 - 1


def _pair(sends: np.ndarray, receives: np.ndarray, before: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each key's first send and first receive, its second ones and so on, among those posted `before`."""
    codes = np.split(factorize(np.concatenate([sends["key"], receives["key"]]))[0], [len(sends)])
    sides = []
    for code, ends in zip(codes, (sends, receives), strict=True):
        rows = np.flatnonzero(ends["order"] < before)
        rows = rows[thread_order(code[rows], ends["order"][rows])]
        sides += [code[rows], rows]
    return _merge(*sides)


@kernel
def _merge(
    send_keys: np.ndarray, send_rows: np.ndarray, receive_keys: np.ndarray, receive_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    send, receive, count = 0, 0, 0
    while send < len(send_keys) and receive < len(receive_keys):
        ahead = send_keys[send] - receive_keys[receive]
        if not ahead:
            send_rows[count], receive_rows[count], count = send_rows[send], receive_rows[receive], count + 1
        send, receive = send + (ahead <= 0), receive + (ahead >= 0)
    return send_rows[:count], receive_rows[:count]


def _messages(sends: np.ndarray, receives: np.ndarray) -> Columns:
    no_cpu = np.zeros(len(sends), np.int32)
    return {
        "sender": sends["thread"],
        "sender_cpu": no_cpu,
        "logical_send_ns": sends["order"],
        "physical_send_ns": sends["time"],
        "receiver": receives["thread"],
        "receiver_cpu": no_cpu,
        "logical_receive_ns": receives["order"],
        "physical_receive_ns": receives["time"],
        "size": sends["size"],
        "tag": sends["tag"],
    }
