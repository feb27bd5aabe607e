"""Seeded runs with a planted loop or with none, independent of the product's own generator.

A run is a list of steps (computation in ns, call). Two ranks run it in lockstep, each a little differently.
"""

import numpy as np

import prv

CALLS = [(4, prv.P2P, 1), (3, prv.P2P, 2), (13, prv.COLLECTIVE, 10), (8, prv.P2P, 5), (5, prv.COLLECTIVE, 8)]
MS = 1e6


def records(steps, seed, detail, ranks=2):
    """The records and the time at which each step begins. `detail` is callers, calls, states or bursts."""
    rng, found, starts, time = np.random.default_rng(seed), [], [], 0
    for work, site in steps:
        starts.append(time)
        ends = time + 1 + (work * rng.lognormal(0, 0.02, ranks)).astype(int)
        leave = int(ends.max() + rng.integers(2000, 6000))
        state, kind, value = CALLS[site % len(CALLS)]
        for rank, end in enumerate(ends.tolist()):
            found.append(prv.state(rank, time, end))
            if detail != "bursts":
                found.append(prv.state(rank, end, leave, 13 if detail == "states" else state))
            if detail in ("callers", "calls"):
                found.append(prv.event(rank, end, kind, value, *(prv.LINE, site + 3) * (detail == "callers")))
                found.append(prv.event(rank, leave, kind, 0))
        time = leave
    return found, np.array([*starts, time])


def unstructured(rng, count, scale=MS):
    return [(scale * rng.lognormal(0, 1), 100 + int(rng.integers(40))) for _ in range(count)]


def planted(seed, iterations=60, jitter=0.1, drift=0.2):
    """Steps, and the step that starts each iteration (and the one after the last).

    The body has 2 to 7 bursts, similar for every third seed. Jitter applies to each burst for odd seeds and to whole
    iterations for even ones. The period runs from 1 - drift to 1 + drift.
    """
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 8))
    body = MS * (rng.permutation(np.linspace(0.7, 1.3, size)) if seed % 3 == 0 else rng.lognormal(0, 0.9, size))
    sites = rng.permutation(10)[:size].tolist()
    steps = unstructured(rng, int(rng.integers(1, 12)), 3 * MS)
    firsts = len(steps) + size * np.arange(iterations + 1)
    for pace in np.linspace(1 - drift, 1 + drift, iterations)[:: rng.choice([-1, 1])]:
        steps += zip(body * pace * rng.lognormal(0, jitter, size if seed % 2 else 1), sites, strict=True)
    return steps + unstructured(rng, int(rng.integers(1, 6)), 3 * MS), firsts


def aperiodic(seed):
    """Random bursts, trends, random walks or a few long phases, with one call or calls drawn at random."""
    rng = np.random.default_rng(seed)
    count = int(rng.choice([12, 40, 200, 1000, 3000]))
    noise = [rng.lognormal(0, rng.uniform(0.3, 1.5), count), rng.exponential(1, count), rng.uniform(0.5, 1.5, count)]
    work, phase = (
        noise[rng.integers(3)],
        np.searchsorted(np.sort(rng.random(rng.integers(2, 6))), np.linspace(0, 1, count)),
    )
    sites = rng.choice(kinds := int(rng.choice([1, 2, 3, 5, 20])), count, p=rng.dirichlet(np.full(kinds, 3)))
    if seed % 5 == 1:
        work = work * np.geomspace(1, rng.choice([0.1, 10]), count)
    elif seed % 5 == 2:
        work = work * np.exp(rng.normal(0, 0.1, count).cumsum().clip(-3, 3))
    elif seed % 5 == 3:
        work, sites = work * rng.lognormal(0, 1.5, 6)[phase], sites + 3 * phase
    elif seed % 5 == 4:
        work, sites = 1000 * work[: rng.integers(2, 8)], sites
    return list(zip(MS * work, sites.tolist(), strict=False))


def in_a_row(seed, jitter=0.05):
    """5 to 30 loops of 1 to 4 sites each, and their iteration counts."""
    rng = np.random.default_rng(seed)
    steps, counts = [(MS, 0)], rng.integers(20, 60, rng.integers(5, 31)).tolist()
    for loop, count in enumerate(counts):
        body = MS * rng.uniform(0.3, 2, rng.integers(1, 5))
        steps += [
            (work * rng.lognormal(0, jitter), 1 + 4 * loop + at) for _ in range(count) for at, work in enumerate(body)
        ]
    return [*steps, (MS, 999)], counts


def boundary_hits(truth, found):
    """The share of true boundaries that a found one is within 5% of a period of, up to a common phase."""
    position = np.interp(
        found, np.r_[2 * truth[0] - truth[1], truth, 2 * truth[-1] - truth[-2]], np.arange(-1, len(truth) + 1)
    )
    phase = np.angle(np.exp(2j * np.pi * position).mean()) / (2 * np.pi)
    return float(np.mean([np.abs(position - phase - number).min() <= 0.05 for number in range(len(truth) - 1)]))
