"""A made-up SPMD program, and the times of its steps."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from traceprism.settings.section import Duration, Section

SENDRECV, SEND, RECV, ALLREDUCE, INIT, FINALIZE = "sendrecv", "send", "recv", "allreduce", "init", "finalize"
GHZ = 2.5


class Program(Section):
    """Start-up, then a loop whose iterations have one burst per phase. Phases end in a ring exchange, the last in a
    reduction. Each phase is one planted cluster."""

    ranks: int = Field(8, ge=1, le=1 << 22)
    iterations: int = Field(100, ge=0)
    phases: int = Field(3, ge=1, le=1000)
    inner: int = Field(0, ge=0, le=100_000)
    period: Duration = Field(10_000_000, ge=10_000, le=10**12)
    jitter: float = Field(0.02, ge=0, le=1)
    drift: float = Field(0.0, gt=-2, lt=2)
    imbalance: float = Field(0.1, ge=0, lt=1)
    noise: float = Field(0.0, ge=0, le=1)
    latency: Duration | None = Field(None, ge=1, le=10**12)
    chain: float = Field(0.0, ge=0, le=10)
    slow_rank: float = Field(0.0, ge=0, le=100)
    ipc_drift: float = Field(0.0, gt=-1, le=10)
    counters: bool = True
    calls: bool = True
    callers: bool = True
    seed: int = Field(0, ge=0)


@dataclass(frozen=True)
class Step:
    """A burst and the call that ends it."""

    work_ns: float
    ipc: float
    call: str
    line: int


def loop_body(program: Program) -> list[Step]:
    random = np.random.default_rng([program.seed, 0])
    kinds = program.phases + 1
    ipcs = random.permutation(np.linspace(0.6, 2.6, kinds))
    work = random.permutation(np.geomspace(1, 5, program.phases))
    work *= program.period * (0.5 if program.inner else 1) / work.sum()
    body = [Step(work[phase], ipcs[phase], SENDRECV, 10 + phase) for phase in range(program.phases - 1)]
    body += [Step(program.period / 2 / program.inner, ipcs[-1], ALLREDUCE, 4) for _ in range(program.inner)]
    if program.chain:
        link = program.chain * program.period / program.ranks
        body += [Step(program.period / 1000, 0.45, RECV, 5), Step(link, 2.9, SEND, 6)]
    return [*body, Step(work[-1], ipcs[-2], ALLREDUCE, 3)]


@dataclass(frozen=True)
class Timing:
    """Arrays of (repeats, steps, ranks)."""

    begin: np.ndarray  # of the burst
    entry: np.ndarray  # to the call
    exit: np.ndarray
    instructions: np.ndarray
    cycles: np.ndarray


def simulate(
    program: Program, steps: list[Step], progress: np.ndarray, start: int, random: np.random.Generator
) -> Timing:
    """Run `steps` once per value of `progress` (0 to 1 over the loop), back to back. The last must be collective."""
    shape, pace = (len(progress), len(steps), program.ranks), 1 + program.drift * (progress - 0.5)
    load = 1 + program.imbalance * (np.linspace(-1, 1, program.ranks) if program.ranks > 1 else 0)
    work = np.array([step.work_ns for step in steps])[:, None] * load * pace[:, None, None]
    work = work * random.lognormal(0, program.jitter, (*shape[:2], 1)) * random.lognormal(0, 0.01, shape)
    ipc = np.array([step.ipc for step in steps])[:, None] * random.lognormal(0, 0.01, shape)
    stretch = np.ones(shape) / (1 + program.ipc_drift * progress)[:, None, None]  # the same instructions take longer
    stretch[..., program.ranks // 2] *= 1 + program.slow_rank
    instructions, work = ((work * GHZ).astype(np.int64) + 1) * ipc, work * stretch
    cycles = (work * GHZ).astype(np.int64) + 1
    held_up = np.flatnonzero(random.random(len(pace)) < program.noise)
    work[held_up, 0, random.integers(program.ranks, size=len(held_up))] += program.period

    latency = program.latency or max(program.period // (200 * len(steps)), 1)
    entry, leave = np.empty(shape, np.int64), np.empty(shape, np.int64)
    length, clock = work.astype(np.int64) + 1, np.zeros((len(pace), program.ranks), np.int64)
    for at, step in enumerate(steps):
        entry[:, at] = arrival = clock + length[:, at]
        if step.call == SENDRECV:
            ready = np.maximum(arrival, np.roll(arrival, 1, axis=1))
        elif step.call == RECV:
            ready = _chain(arrival, length[:, at + 1] + latency)
        else:
            ready = arrival if step.call == SEND else arrival.max(axis=1)[:, None]
        leave[:, at] = ready + latency
        clock = leave[:, at]
    offset = (start + np.cumsum(clock[:, 0]) - clock[:, 0])[:, None, None]
    return Timing(entry - length + offset, entry + offset, leave + offset, instructions.astype(np.int64), cycles)


def _chain(arrival: np.ndarray, link: np.ndarray) -> np.ndarray:
    """When each rank has heard from the one before it, which takes `link` after it has heard itself."""
    before = np.cumsum(link, axis=1) - link
    return before + np.maximum.accumulate(arrival - before, axis=1)
