"""How often a planted period of I/O is found, and how often one is claimed where there is none.

python benchmarks/io_period.py
"""

import numpy as np

from traceprism.metrics.periodicity import find_periodicity

BINS, SEEDS, BURSTS = 65_536, 100, (5, 10, 30, 300)
GAPS = {
    "exponential": lambda rng, count: rng.exponential(1, count),
    "lognormal, sigma 0.6": lambda rng, count: rng.lognormal(0, 0.6, count),
    "uniform, 0.5 to 1.5": lambda rng, count: rng.uniform(0.5, 1.5, count),
}


def signal(rng: np.random.Generator, starts: np.ndarray, period: float) -> np.ndarray:
    """Bursts of uneven size and length; at times with a fifth as much random I/O, or a large read at the start."""
    values, usual = np.zeros(BINS), period * rng.choice([0.001, 0.05, 0.4])
    for start in starts[starts >= 0].astype(int):
        length = max(1, int(usual * rng.uniform(0.7, 1.3)))
        values[start : start + length] += rng.lognormal(0, 0.3) / length
    if rng.random() < 0.5:
        places = rng.integers(0, BINS, rng.choice([20, 300, 5000]))
        np.add.at(values, places, 0.2 * values.sum() / len(places) * rng.exponential(1, len(places)))
    if rng.random() < 0.3:
        values[5:9] += values.sum()
    return values


def planted(count: int, jitter: float) -> str:
    errors = []
    for seed in range(SEEDS):
        rng = np.random.default_rng([1, seed])
        period = BINS / (count + 0.3 + rng.random())
        starts = (np.arange(count) + 0.6 + jitter * rng.standard_normal(count)) * period
        if found := find_periodicity(signal(rng, starts, period)):
            errors.append(abs(found.period / period - 1))
    right = sum(error <= 0.02 for error in errors)
    return f"{right} ({len(errors) - right})"


def claimed(count: int, kind: str) -> str:
    claims = 0
    for seed in range(SEEDS):
        rng = np.random.default_rng([2, seed])
        times = GAPS[kind](rng, count + 1).cumsum()
        claims += find_periodicity(signal(rng, times[:-1] / times[-1] * BINS, BINS / count)) is not None
    return str(claims)


if __name__ == "__main__":
    print(f"Of {SEEDS} signals, with this many bursts", *BURSTS, sep=" | ")
    for jitter in (0, 0.02, 0.05):
        print(f"Found within 2% (further off), jitter {jitter:.0%}", *(planted(n, jitter) for n in BURSTS), sep=" | ")
    for kind in GAPS:
        print(f"Claimed, gaps {kind}", *(claimed(count, kind) for count in BURSTS), sep=" | ")
