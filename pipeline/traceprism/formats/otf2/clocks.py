"""Aligning the ranks' clocks with rank 0's, on collectives that no rank can leave before all have entered."""

import numpy as np

_RELAXATIONS = 16
_SIMULTANEOUS_NS = 1_000_000  # ranks leave a barrier within this time of each other


def align(
    collectives: np.ndarray, ns_per_tick: float, origin: int, *, corrected: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each rank's offset at the tick `origin`, and its drift: time t becomes t + offset + drift (t - origin), in ns.

    `collectives` is the survey's sample, by rank. Clocks that break no collective are left alone. Otherwise exits are
    matched by a constant, or if that is not enough by a line, and then moved the least that makes them causal. Clocks
    that the tracer has not `corrected` are also matched where they break none, if the exits are always far apart.
    """
    ranks, history = len(collectives), collectives[:, :, 2]
    offset, drift = np.zeros(ranks), np.zeros(ranks)
    present = np.flatnonzero(history.any(axis=1))
    shared = (history[present] == history[present[:1]]).all(axis=0) & (history[present] != 0).all(axis=0)
    if len(present) < 2 or not shared.any():
        return offset.astype(np.int64), drift
    entry, leave = ((collectives[present][:, shared, side] - origin) * ns_per_tick for side in (0, 1))
    broken = _broken(entry, leave)
    if not (broken or corrected) and (apart := _far_apart(leave)).any():
        offset[present] = _causal(entry, leave, _constant(leave)[0] * apart)
    for fit in (_constant, _line):
        if not broken:
            break
        start, slope = fit(leave)
        moved = [time * (1 + slope[:, None]) for time in (entry, leave)]
        start = _causal(moved[0], moved[1], start)
        if (left := _broken(*(time + start[:, None] for time in moved))) <= broken / 2:
            offset[present], drift[present], broken = start, slope, left
    return np.rint(offset.clip(-(2.0**61), 2.0**61)).astype(np.int64), drift


def _broken(entry: np.ndarray, leave: np.ndarray) -> int:
    """How often a rank leaves before the last one enters."""
    return int(np.count_nonzero(leave < entry.max(axis=0) - 1))


def _far_apart(leave: np.ndarray) -> np.ndarray:
    """The ranks that leave every collective long before rank 0, or every one long after."""
    lag = leave - leave[0]
    return (lag > _SIMULTANEOUS_NS).all(axis=1) | (lag < -_SIMULTANEOUS_NS).all(axis=1)


def _constant(leave: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.median(leave[0] - leave, axis=1), np.zeros(len(leave))


def _line(leave: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope is the median of those between each collective and the one half of the sample later."""
    lag, half = leave[0] - leave, max(leave.shape[1] // 2, 1)
    rise, run = (values[:, half:] - values[:, :-half] for values in (lag, leave))
    slope = np.median(rise / run.clip(min=1), axis=1).clip(-0.01, 0.01) if run.size else np.zeros(len(leave))
    return np.median(lag - slope[:, None] * leave, axis=1), slope


def _causal(entry: np.ndarray, leave: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Delay each rank until it leaves no collective early. If that never settles, `start` is kept."""
    offset = start
    for _ in range(_RELAXATIONS):
        needed = ((entry + offset[:, None]).max(axis=0) - leave).max(axis=1)
        if (needed <= offset + 0.5).all():
            return offset - offset[0]
        offset = np.maximum(offset, needed)
    return start
