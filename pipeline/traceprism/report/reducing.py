"""Long arrays made short enough to draw."""

import numpy as np


def block_size(count: int, most: int) -> int:
    """The least size of blocks that cuts `count` items into at most `most`."""
    return max(1, -(-count // most))


def block_means(values: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """The mean of each `size` neighbours along `axis`, leaving out NaN. The last block may be shorter."""
    if size == 1:
        return values
    blocks = _blocks(np.moveaxis(values, axis, -1), size)
    known = ~np.isnan(blocks)
    sums, counts = blocks.sum(axis=-1, where=known), np.count_nonzero(known, axis=-1)
    return np.moveaxis(np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0), -1, axis)


def block_argmax(values: np.ndarray, size: int) -> np.ndarray:
    """Where each block's greatest value is. NaN counts as least."""
    blocks = np.nan_to_num(_blocks(values, size), nan=-np.inf)
    return blocks.argmax(axis=1) + np.arange(0, len(values), size)


def extremes(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rising positions: of each block's least and greatest value, so that no outlier is lost."""
    if len(values) <= most:
        return np.arange(len(values))
    size = block_size(len(values), most // 2)
    return np.union1d(block_argmax(values, size), block_argmax(-values, size))


class Envelope:
    """The mean, least and greatest of each `size` of `count` values that come in pieces, leaving out NaN."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size, blocks = count, size, -(-count // size)
        self.low, self.high = np.full((2, blocks), np.nan)
        self._sums, self._known = np.zeros((2, blocks))

    def add(self, first: int, values: np.ndarray) -> None:
        starts = np.union1d([0], np.arange(-first % self.size, len(values), self.size))
        blocks, known = (first + starts) // self.size, ~np.isnan(values)
        self.low[blocks] = np.fmin(self.low[blocks], np.fmin.reduceat(values, starts))
        self.high[blocks] = np.fmax(self.high[blocks], np.fmax.reduceat(values, starts))
        self._sums[blocks] += np.add.reduceat(np.where(known, values, 0), starts)
        self._known[blocks] += np.add.reduceat(known, starts, dtype=float)

    @property
    def means(self) -> np.ndarray:
        return self._sums / np.where(self._known, self._known, np.nan)


def _blocks(values: np.ndarray, size: int) -> np.ndarray:
    values = values if values.dtype.kind == "f" else values.astype(float)
    if short := -values.shape[-1] % size:
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, short)], constant_values=np.nan)
    return values.reshape(*values.shape[:-1], -1, size)
