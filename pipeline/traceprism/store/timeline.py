"""A stream as each thread's steps in time order, with calls properly nested: what OTF2 and Chrome traces consist of."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from traceprism.model.operations import CallKind
from traceprism.model.vocabulary import Event, EventType, Role
from traceprism.store.stream import Records, Stream
from traceprism.support.arrays import Columns, factorize, length, thread_order
from traceprism.support.jit import rare_kernel

# A step is a row of these. What the last five hold depends on its action.
LANE, TIME, ACTION, WHAT, VALUE, TAG, MESSAGE, LINE = range(8)
BEGIN, ENTER, LEAVE, READING, SEND, POST, RECEIVE, END = range(8)
# ENTER, LEAVE: the callee and its event type; LINE is where it is called from, in `Timeline.lines`, or -1.
# READING: the place of its type in `Timeline.types`, and the value.
# SEND, POST, RECEIVE: the other thread, the size, the tag, and the message's number. BEGIN, END: of a thread's states.
_STATE_TYPES = 1 << 32  # plus the state, for one that stands in for calls
_SEARCH_DEPTH = 64
_CALLEE, _TYPE, _BELOW = range(3)  # of an open call; its type is 0 once it has ended


@dataclass(frozen=True)
class Callee:
    name: str
    kind: int
    type: int  # of its event, or 0 if a state stands in for it
    value: int  # or that state


class Timeline:
    """A lane is a thread. With `mark_lanes`, each mark's values are calls on one more lane per thread."""

    def __init__(
        self,
        stream: Stream,
        *,
        mark_lanes: bool = False,
        sends_at: str = "logical_send_ns",
        least_line: int = 1,
        absent: Sequence[int] = (),
    ) -> None:
        self._stream, self._sends_at, self.threads = stream, sends_at, length(stream.threads)
        self._absent = absent  # the states in which a thread does not live
        self._least_line = least_line  # callers with lower values are left out
        self._marks = dict(zip(stream.mark_types, stream.marks, strict=True))
        role = Role.CALL if mark_lanes else Role.METRIC
        marks = {number: EventType(number, mark.label, 0, role) for number, mark in self._marks.items()}
        self.types = sorted(
            ({event.type: event for event in stream.event_types} | marks).values(), key=attrgetter("type")
        )
        self._numbers, self._roles = (
            np.array([getattr(event, name) for event in self.types], np.int64) for name in ("type", "role")
        )
        lanes = {number: self.threads * at * mark_lanes for at, number in enumerate(stream.mark_types, 1)}
        self._lanes = np.array([lanes.get(event.type, 0) for event in self.types], np.int64)
        self._standing_in = {_STATE_TYPES + state.state: state for state in stream.state_types if state.kind}
        self.callees: list[Callee] = []  # those met so far
        self.lines: dict[Event, int] = {}  # by the event that names each
        self._callee_of: dict[tuple[int, int], int] = {}
        self._tops = np.full(self.threads * (1 + len(marks) * mark_lanes), -1)
        self._open, self._last = np.empty((0, 3), np.int64), np.zeros(len(self._tops), np.int64)

    def steps(self) -> Iterator[np.ndarray]:
        """Blocks of steps, each sorted by lane and time, and later than the blocks before."""
        stream, ahead, sent = self._stream, self._ahead_of_their_window(), 0
        held = [early[:0] for early in ahead]  # steps that lie after their window
        for number, (window, (groups, count)) in enumerate(zip(stream.windows, stream.read(self._groups), strict=True)):
            for place, group in enumerate(groups):
                group[:, MESSAGE] += sent
                reached = bisect_left(ahead[place], window.end, key=lambda step: step[TIME])
                steps = np.concatenate([held[place], ahead[place][:reached], group[group[:, TIME] >= window.begin]])
                ahead[place] = ahead[place][reached:]
                due = (steps[:, TIME] < window.end) | (number == len(stream.windows) - 1)
                groups[place], held[place] = (steps, steps[:0]) if due.all() else (steps[due], steps[~due])
            steps, sent = np.concatenate(groups), sent + count
            order = np.argsort(steps[:, TIME], kind="stable")
            steps = steps.take(order[thread_order(steps[order, LANE], steps[order, TIME])], axis=0)
            yield self._nested(self._named(steps))
        lanes = np.flatnonzero((self._last > 0) | (self._tops >= 0))
        yield self._nested(_steps(END, lanes, self._last[lanes]))

    def _ahead_of_their_window(self) -> list[np.ndarray]:
        """A message is read in the window of its send, but its receive may have been posted long before."""
        stream, sent = self._stream, 0
        found = [[group] for group in self._groups(Records())[0]]
        reading = stream.read(lambda records: self._groups(Records(messages=records.messages)))
        for window, (groups, count) in zip(stream.windows, reading if len(stream.windows) > 1 else (), strict=False):
            for earlier, group in zip(found, groups, strict=True):
                earlier.append(early := group[group[:, TIME] < window.begin])
                early[:, MESSAGE] += sent
            sent += count
        return [steps[np.argsort(steps[:, TIME], kind="stable")] for steps in map(np.concatenate, found)]

    def _groups(self, records: Records) -> tuple[list[np.ndarray], int]:
        """The steps, in the order that simultaneous ones take, and the number of messages."""
        readings, calls = self._event_steps(records.events, records.pairs)
        starts, exits, entries = self._state_steps(records.states)
        early, late = self._message_steps(records.messages)
        return [starts, early, readings, exits, calls, entries, late], length(records.messages)

    def _event_steps(self, events: Columns, pairs: Columns) -> tuple[np.ndarray, np.ndarray]:
        """The readings of counters and metrics, which OTF2 wants first; and the rest."""
        thread, time = (np.repeat(events[name], events["pairs"]) for name in ("thread", "time_ns"))
        which = np.searchsorted(self._numbers, pairs["type"])
        role, value = self._roles[which], pairs["value"]
        steps = _steps(READING, thread + self._lanes[which], time, which, value)
        calls = np.flatnonzero((role == Role.CALL) | (role == Role.NESTED_CALL))
        steps[calls, ACTION], steps[calls, WHAT] = np.where(value[calls], ENTER, LEAVE), value[calls]
        steps[calls, VALUE], steps[calls, TAG] = pairs["type"][calls], role[calls] == Role.CALL
        entries = calls[value[calls] != 0]
        lines = np.flatnonzero((role == Role.CALLER_LINE) & (value >= self._least_line))
        if len(entries):  # of an entry's callers, the nearest comes first
            owners = entries[(np.searchsorted(entries, lines) - 1).clip(min=0)]
            belongs = (thread[lines] == thread[owners]) & (time[lines] == time[owners])
            owners, nearest = np.unique(owners[belongs], return_index=True)
            steps[owners, LINE] = (which[lines] << 32 | value[lines] & 0xFFFFFFFF)[belongs][nearest]
        first = (role == Role.COUNTER) | (role == Role.METRIC)
        return steps[first], steps[~first]

    def _state_steps(self, states: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each thread's states begin; then the exits and entries of those that stand in for calls."""
        channel = states["state"].astype(np.int64) + _STATE_TYPES
        standing = np.isin(channel, list(self._standing_in)) & (states["begin_ns"] < states["end_ns"])
        entries, exits = (
            _steps(action, states["thread"][standing], states[name][standing], 1, channel[standing], 1)
            for action, name in ((ENTER, "begin_ns"), (LEAVE, "end_ns"))
        )
        begins, ends = np.full(self.threads, 2**63 - 1), np.full(self.threads, -1)
        alive = ~np.isin(states["state"], self._absent)
        np.minimum.at(begins, states["thread"][alive], states["begin_ns"][alive])
        np.maximum.at(ends, states["thread"][alive], states["end_ns"][alive])
        active = np.flatnonzero(ends >= 0)
        return _steps(BEGIN, active, begins[active], 0, ends[active]), exits, entries

    def _message_steps(self, messages: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Those that precede the entries and exits of their time, and those that follow: each stays in its call."""
        sender, receiver, sent = messages["sender"], messages["receiver"], messages[self._sends_at]
        received = messages["physical_receive_ns"]
        posted = np.minimum(messages["logical_receive_ns"], received)
        rest = messages["size"], messages["tag"], np.arange(len(sent))
        sends = _steps(SEND, sender, sent, receiver, *rest)
        receives = _steps(RECEIVE, receiver, received, sender, *rest)
        # A blocking receive is matched where it completes, so it is posted first.
        by_completion = np.lexsort((sent, received))
        posts = _steps(POST, receiver, posted, sender, *rest)[by_completion]
        send_early, receive_early = sent > messages["logical_send_ns"], received > posted
        early = np.concatenate([sends[send_early], receives[receive_early]])
        return early, np.concatenate([sends[~send_early], posts, receives[~receive_early]])

    def _named(self, steps: np.ndarray) -> np.ndarray:
        """Replace each entry's value by its callee, and its caller by its line."""
        entries = np.flatnonzero(steps[:, ACTION] == ENTER)
        types, values = steps[entries, VALUE], steps[entries, WHAT]
        codes, first = factorize(factorize(values)[0].astype(np.int64) << 34 | types)
        callees = list(map(self._callee, types[first].tolist(), values[first].tolist(), strict=True))
        steps[entries, WHAT] = np.array(callees, np.int64)[codes]
        codes, first = factorize(callers := steps[entries, LINE])
        steps[entries, LINE] = np.array(list(map(self._line, callers[first].tolist())), np.int64)[codes]
        return steps

    def _line(self, caller: int) -> int:
        if not caller:
            return -1
        return self.lines.setdefault((self.types[caller >> 32].type, caller & 0xFFFFFFFF), len(self.lines))

    def _callee(self, event_type: int, value: int) -> int:
        if (event_type, value) not in self._callee_of:
            self._callee_of[event_type, value] = len(self.callees)
            if state := self._standing_in.get(event_type):
                self.callees.append(Callee(state.label, state.kind, 0, state.state))
            else:
                event, mark = self.types[np.searchsorted(self._numbers, event_type)], self._marks.get(event_type)
                label = mark.names.get(value) if mark else self._stream.labels.get((event_type, value))
                name = event.label if event.kind == CallKind.FLUSH else label or f"{event.label} {value}"
                self.callees.append(Callee(name, event.kind, event_type, value))
        return self._callee_of[event_type, value]

    def _nested(self, steps: np.ndarray) -> np.ndarray:
        entries = int(np.count_nonzero(steps[:, ACTION] == ENTER))
        calls, kept = np.empty((2, len(self._open) + entries, 3), np.int64)
        calls[: len(self._open)] = self._open
        nested = np.empty((len(steps) + len(calls), steps.shape[1]), np.int64)
        count = _nest(steps, self._tops, self._last, calls, len(self._open), nested)
        self._open = kept[: _compact(self._tops, calls, kept)]
        nested[:count, TIME] -= self._stream.origin_ns
        return nested[:count]


def _steps(action: int, lane: np.ndarray, time: np.ndarray, *fields: np.ndarray | int) -> np.ndarray:
    steps = np.zeros((len(lane), LINE + 1), np.int64)
    for column, values in enumerate((lane, time, action, *fields)):
        steps[:, column] = values
    return steps


@rare_kernel
def _nest(steps: np.ndarray, tops: np.ndarray, last: np.ndarray, calls: np.ndarray, used: int, out: np.ndarray) -> int:
    """Paraver's event types are independent, so a call may end before one inside it does. It then ends with that one.

    Each lane's open calls are a list in `calls`, linked from its top.
    """
    count = 0
    for row in range(len(steps)):
        lane, action = steps[row, LANE], steps[row, ACTION]
        last[lane] = max(last[lane], steps[row, VALUE if action == BEGIN else TIME])
        if action == LEAVE or (action == ENTER and steps[row, TAG]):
            call = tops[lane]
            for _ in range(_SEARCH_DEPTH):
                if call < 0 or calls[call, _TYPE] == steps[row, VALUE]:
                    break
                call = calls[call, _BELOW]
            if call >= 0 and calls[call, _TYPE] == steps[row, VALUE]:
                calls[call, _TYPE] = 0
        while tops[lane] >= 0 and (action == END or not calls[tops[lane], _TYPE]):
            for column in range(LINE + 1):
                out[count, column] = steps[row, column]
            out[count, ACTION], out[count, WHAT] = LEAVE, calls[tops[lane], _CALLEE]
            tops[lane], count = calls[tops[lane], _BELOW], count + 1
        if action == ENTER:
            calls[used, _CALLEE], calls[used, _TYPE] = steps[row, WHAT], steps[row, VALUE]
            calls[used, _BELOW], tops[lane], used = tops[lane], used, used + 1
        if action != LEAVE:
            for column in range(LINE + 1):
                out[count, column] = steps[row, column]
            count += 1
    return count


@rare_kernel
def _compact(tops: np.ndarray, calls: np.ndarray, kept: np.ndarray) -> int:
    """Move the calls that are still open to `kept`."""
    count = 0
    for lane in range(len(tops)):
        call = tops[lane]
        tops[lane] = count if call >= 0 else -1
        while call >= 0:
            kept[count, _CALLEE], kept[count, _TYPE] = calls[call, _CALLEE], calls[call, _TYPE]
            call, count = calls[call, _BELOW], count + 1
            kept[count - 1, _BELOW] = count if call >= 0 else -1
    return count
