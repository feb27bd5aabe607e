"""Where a loop of equally many calls per iteration really begins and ends.

A marker may sit anywhere in the body, and a neighbour of the loop may resemble it by chance. Asking for whole
iterations that fit at both ends finds the program's own phase, at which boundaries do not move with jitter.
"""

import numpy as np

from traceprism.structure.loops import Evidence, Loop
from traceprism.structure.sequence import Sequence

_DOUBTED, _TRUSTED, _REACH = 4, 8, 3  # iterations: questioned at each end, used as the model, tried beyond the end


def settle_edges(sequence: Sequence, loop: Loop, room: tuple[int, int]) -> Loop:
    """`loop`, rotated and trimmed or extended within the times `room`."""
    starts = np.searchsorted(sequence.entry, loop.begin, side="left")
    sizes, doubted = np.diff(starts), min(_DOUBTED, (len(loop) - 4) // 2)
    if doubted < 1 or not (size := int(np.median(sizes))):
        return loop
    inner = starts[doubted : len(starts) - doubted + 1]
    ends = np.r_[np.diff(inner)[:_TRUSTED], np.diff(inner)[-_TRUSTED:]]
    if np.mean(sizes == size) < 0.9 or (ends != size).any() or np.diff(inner).min() < size:
        return loop
    low, high = np.searchsorted(sequence.ready, room[0]), np.searchsorted(sequence.ready, room[1], side="right") - 1
    reach, body = (doubted + _REACH) * size, np.arange(size)
    by_calls = loop.evidence == Evidence.CALLS
    head = _gains(
        sequence,
        inner[:-1][:_TRUSTED, None] + body[::-1],
        np.arange(inner[0] - 1, max(inner[0] - reach, low) - 1, -1),
        by_calls,
    )
    tail = _gains(
        sequence,
        inner[:-1][-_TRUSTED:][::-1, None] + body,
        np.arange(inner[-1], min(inner[-1] + reach, high)),
        by_calls,
    )

    (head_gain, back), (tail_gain, forth) = _best_by_phase(head, size), _best_by_phase(tail, size)
    turn = int((head_gain + tail_gain[-body % size]).argmax())
    first, end = inner[0] - back[turn], inner[-1] + forth[-turn % size]
    starts = np.r_[np.arange(first, inner[0] - turn, size), inner - turn, np.arange(inner[-1] - turn, end, size) + size]
    edges = sequence.ready[starts]
    edges[0] = sequence.loop_begin(starts[:1], starts[1:2])[0]
    edges = np.unique(edges)
    return loop.with_edges(edges[:-1], edges[1:]) if len(edges) > 3 else loop


def _gains(sequence: Sequence, model: np.ndarray, outwards: np.ndarray, told_by_calls: bool) -> np.ndarray:
    """The log-likelihood that the first 0, 1, 2... of the positions `outwards` continue the iterations in `model`,
    whose first row is the nearest."""
    column = np.arange(len(outwards)) % model.shape[1]
    floor = 0.02 * sequence.lead[model].mean() + 1
    lengths = np.log(sequence.lead[model] + floor)
    level = lengths.mean(axis=1)
    trend = (level[0] - level[-1]) / max(len(level) - 1, 1)  # per iteration outwards
    lengths += trend * np.arange(len(level))[:, None]
    usual, moved = np.median(lengths, axis=0), trend * (1 + np.arange(len(outwards)) // model.shape[1])
    spread = np.hypot(1.2 * np.sqrt(np.mean((lengths - usual) ** 2)), 0.6 * moved).clip(0.05, 0.5)
    error = (np.log(sequence.lead[outwards] + floor) - usual[column] - moved) / spread
    same_call = sequence.token[outwards] == sequence.token[model[0]][column]
    fit = -np.log(spread) - np.minimum(error**2 / 2, 6) + 2 * told_by_calls
    least = -np.inf if not told_by_calls else 0.1 if np.ptp(sequence.token[model[0]]) else -1
    return np.r_[0, np.where(same_call, fit.clip(min=least), -50).cumsum()]


def _best_by_phase(gains: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each remainder of the length by `size`: the best gain, and its length."""
    table = np.r_[gains, np.full(-len(gains) % size, -np.inf)].reshape(-1, size)
    return table.max(axis=0), table.argmax(axis=0) * size + np.arange(size)
