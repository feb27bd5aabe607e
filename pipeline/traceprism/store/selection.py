"""Which records of a run a cut keeps."""

import re
from dataclasses import dataclass

import numpy as np

from traceprism.support.errors import InputError

Ranges = tuple[tuple[int, int], ...]  # inclusive


@dataclass(frozen=True)
class Selection:
    begin: int
    end: int
    ranks: Ranges = ()  # none means all
    event_types: Ranges = ()
    min_burst_ns: int = 0

    def keeps_ranks(self, ranks: np.ndarray) -> np.ndarray:
        return _within(ranks, self.ranks)

    def keeps_types(self, types: np.ndarray) -> np.ndarray:
        return _within(types, self.event_types)


def _within(values: np.ndarray, ranges: Ranges) -> np.ndarray:
    if not ranges:
        return np.ones(len(values), bool)
    low, high = np.array(sorted(ranges)).T
    last_begun = np.searchsorted(low, values, side="right") - 1
    return (last_begun >= 0) & (values <= np.maximum.accumulate(high)[last_begun])


def parse_ranges(text: str) -> Ranges:
    """The ranges in `0-3,8,12-15`."""
    ranges = []
    for item in re.split(r"[,\s]+", text.strip()):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", item)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"{text!r} is not a list of numbers and ranges such as 0-3,8")
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return tuple(ranges)


def format_ranges(numbers: np.ndarray) -> str:
    """Sorted numbers as `0-3,8`."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1) if len(numbers) else []
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
