"""Synthetic scaling series, each made by a mechanism that slows real programs rather than by a fitted form.

A mechanism changes a `Machine`, whose times are those of one rank, at every size. Its strength is drawn so that it
adds 5% to 80% to the time of the largest measured run.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq


@dataclass
class Machine:
    ranks: np.ndarray
    largest: int  # measured
    share: np.ndarray  # each rank's part of the problem
    work: np.ndarray  # instructions of the mean rank
    excess: np.ndarray  # further instructions of the busiest rank
    pace: np.ndarray  # time per instruction
    communication: np.ndarray

    @property
    def time(self) -> np.ndarray:
        return (self.work + self.excess) * self.pace + self.communication


Random = np.random.Generator
Mechanism = Callable[[Machine, float, Random], None]


def serial(m: Machine, x: float, _: Random) -> None:
    """One rank computes a fixed part alone."""
    m.work += x / m.ranks
    m.excess += x * (1 - 1 / m.ranks)


def replicated(m: Machine, x: float, random: Random) -> None:
    """Every rank computes a fixed part, and its ghost cells."""
    m.work += x * (1 + random.uniform(0, 3) * (m.share * m.largest) ** 0.5)


def halo(m: Machine, x: float, random: Random) -> None:
    """The faces of a block in two or three dimensions, with a latency each."""
    dimensions = random.integers(2, 4)
    cuts = 2.0 ** ((np.log2(m.ranks)[:, None] + np.arange(dimensions)) // dimensions)
    surface = ((cuts - 1) * m.share[:, None] * m.largest).sum(axis=1)
    m.communication += x * (surface + random.uniform(0, 0.5) * (1 - 1 / cuts).sum(axis=1))


def tree_collective(m: Machine, x: float, random: Random) -> None:
    """A reduction in log P steps, and a payload that every rank sends once."""
    m.communication += x * (np.log2(m.ranks) + random.uniform(0, 2) * (1 - 1 / m.ranks))


def all_to_all(m: Machine, x: float, random: Random) -> None:
    """A latency for every other rank, and the rank's data."""
    m.communication += x * ((m.ranks - 1) / m.largest + random.uniform(0, 1) * m.share * m.largest * (1 - 1 / m.ranks))


def imbalance(m: Machine, x: float, random: Random) -> None:
    """Cells of random cost, dealt out evenly: the busiest rank, averaged over steps."""
    cells = random.lognormal(0, 1, (4, 2 * int(m.ranks.max())))
    busiest = [cells.reshape(4, int(ranks), -1).mean(axis=2).max(axis=1).mean() / cells.mean() for ranks in m.ranks]
    m.excess += x * m.share * m.largest * np.maximum(np.array(busiest) - 1, 0)


def cache(m: Machine, x: float, random: Random) -> None:
    """Misses vanish as a rank's data come to fit its cache, while a reduction costs more."""
    fits = m.largest * 2 ** random.uniform(-2, 2)
    m.pace *= 1 + random.uniform(0.1, 0.6) * np.maximum(1 - 1 / (fits * m.share), 0)
    m.communication += x * np.log2(m.ranks)


def mixed(m: Machine, x: float, random: Random) -> None:
    """Three of the mechanisms above at once."""
    choices = [serial, replicated, halo, tree_collective, all_to_all, imbalance]
    for at, weight in zip(random.choice(len(choices), 3, replace=False), random.dirichlet([1, 1, 1]), strict=True):
        choices[at](m, x * weight, random)


def weak(m: Machine, x: float, random: Random) -> None:
    """The problem grows with the ranks, which wait for the one that the system delays most, and then reduce."""
    m.excess += x * random.uniform(0, 1) * np.sqrt(2 * np.log(m.ranks))
    m.communication += x * (np.log2(m.ranks) + random.uniform(0, 2) * m.ranks / m.largest)


def bandwidth(m: Machine, x: float, random: Random) -> None:
    """Ranks share a node's memory bandwidth, until the node is full."""
    sharing = np.minimum(m.ranks, m.largest * 2 ** random.integers(0, 3)) / m.largest
    m.pace *= (1 + (x * sharing) ** 3) ** (1 / 3)


def wavefront(m: Machine, x: float, _: Random) -> None:
    """A sweep over a grid of ranks, whose pipeline must fill."""
    rows = 2 ** (np.log2(m.ranks) // 2)
    m.communication += x * m.share * m.largest * (rows + m.ranks / rows - 2)


def master(m: Machine, x: float, _: Random) -> None:
    """Workers queue at one server (mean value analysis of the closed network)."""
    service, queue, responses = x / m.largest, 0.0, []
    for workers in range(1, int(m.ranks.max()) + 1):
        responses.append(service * (1 + queue))
        queue = workers * responses[-1] / (1 + responses[-1])
    m.communication += m.share * np.array(responses)[m.ranks.astype(int) - 1]


def multigrid(m: Machine, x: float, random: Random) -> None:
    """Coarse levels have fewer cells than there are ranks, and every level exchanges halos."""
    cells = 8.0 ** np.arange(int(np.log(m.largest) / np.log(8)) + random.integers(2, 4))
    busiest = np.ceil(cells / m.ranks[:, None])
    m.excess += x * (busiest - cells / m.ranks[:, None]).sum(axis=1)
    m.communication += x * 0.3 * (busiest ** (2 / 3)).sum(axis=1) * (1 - 1 / m.ranks)


TUNED_ON: list[Mechanism] = [serial, replicated, halo, tree_collective, all_to_all, imbalance, cache, mixed, weak]
HELD_OUT: list[Mechanism] = [bandwidth, wavefront, master, multigrid]


def series(mechanism: Mechanism, seed: int, runs: int | None = None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sizes that double, and the factors at each. The last three are the future: 2, 4 and 8 times the largest run.

    Every run, the future ones too, has noise: 0.3% to 3% in speed, and 2% to 15% in waiting and communication.
    """
    random = np.random.default_rng([seed, *mechanism.__name__.encode()])
    ranks = random.choice([1, 2, 4, 16]) * 2.0 ** np.arange((runs or random.integers(3, 6)) + 3)
    largest, problem = int(ranks[-4]), ranks / ranks[-4] if mechanism is weak else np.ones(len(ranks))
    background, added, own_seed = random.uniform(0, 0.02, 2), 0.05 * 16 ** random.random(), random.integers(1 << 32)

    def run(strength: float) -> Machine:
        share = problem / ranks
        excess, latency = background[0] * share * (1 - 1 / ranks), background[1] / largest * (1 - 1 / ranks)
        machine = Machine(ranks, largest, share, share.copy(), excess, np.ones(len(ranks)), latency)
        mechanism(machine, strength, np.random.default_rng(own_seed))
        return machine

    machine = run(brentq(lambda strength: run(strength).time[-4] / run(0).time[-4] - 1 - added, 0, 1e3))
    speed, waiting = 0.003 * 10 ** random.random(), 0.02 * 7.5 ** random.random()
    machine.pace *= random.lognormal(0, speed, len(ranks))
    machine.excess *= random.lognormal(0, waiting / 2, len(ranks))
    machine.communication *= random.lognormal(0, waiting, len(ranks))
    instructions = machine.work * ranks / problem
    return ranks, {
        "load_balance": machine.work / (machine.work + machine.excess),
        "communication_efficiency": 1 - machine.communication / machine.time,
        "instruction_scalability": instructions[0] / instructions,
        "ipc_scalability": machine.pace[0] / machine.pace,
    }
