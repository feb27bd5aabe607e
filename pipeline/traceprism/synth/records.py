"""The records that Extrae would write for a made-up program's steps, and their labels."""

from typing import Any

import numpy as np

from traceprism.formats import numbering
from traceprism.formats.paraver.pcf import event_type_block, states_block
from traceprism.model.vocabulary import RUNNING
from traceprism.store.stream import Records
from traceprism.synth.program import ALLREDUCE, FINALIZE, INIT, RECV, SEND, SENDRECV, Program, Step, Timing, loop_body

_CALLS = {  # state, event type, value
    SENDRECV: (numbering.IN_SENDRECV, numbering.MPI_P2P, 41),
    SEND: (numbering.IN_SEND, numbering.MPI_P2P, 1),
    RECV: (numbering.IN_RECEIVE, numbering.MPI_P2P, 2),
    ALLREDUCE: (numbering.IN_COLLECTIVE, numbering.MPI_COLLECTIVE, 10),
    INIT: (numbering.IN_OTHER, numbering.MPI_OTHER, 31),
    FINALIZE: (numbering.IN_OTHER, numbering.MPI_OTHER, 32),
}
STATES = {state for state, _, _ in _CALLS.values()}


def step_records(program: Program, steps: list[Step], timing: Timing) -> Records:
    def flat(*arrays: Any) -> np.ndarray:
        """Per burst, one item of each array in turn."""
        return np.stack([np.broadcast_to(array, timing.begin.shape) for array in arrays], axis=-1).ravel()

    thread = np.arange(program.ranks)
    cpu = thread + 1
    state, event_type, value = np.array([_CALLS[step.call] for step in steps]).T[:, :, None]
    states = {"thread": flat(thread, thread), "cpu": flat(cpu, cpu), "state": flat(RUNNING, state)}
    states |= {"begin_ns": flat(timing.begin, timing.entry), "end_ns": flat(timing.entry, timing.exit)}

    at_entry: list[tuple] = [(event_type, value)] * program.calls
    at_exit: list[tuple] = [(event_type, 0)] * program.calls
    if program.counters:
        waited = timing.exit - timing.entry
        at_entry += [(numbering.INSTRUCTIONS, timing.instructions), (numbering.CYCLES, timing.cycles)]
        at_exit += [(numbering.INSTRUCTIONS, 2 * waited), (numbering.CYCLES, 5 * waited // 2)]
    if program.calls and program.callers:
        at_entry += [
            (numbering.CALLER + 1, 3),
            (numbering.CALLER_LINE + 1, np.array([[step.line + 2] for step in steps])),
        ]
    if not at_entry:
        return Records(states)
    events = {"thread": states["thread"], "cpu": states["cpu"], "time_ns": states["end_ns"]}
    events |= {"pairs": flat(len(at_entry), len(at_exit)), "signs": flat(0, 0)}
    types, values = zip(*at_entry, *at_exit, strict=True)
    pairs = {"type": flat(*types), "value": flat(*values)}
    return Records(states, events, pairs, _messages(steps, timing)) if program.calls else Records(states, events, pairs)


def _messages(steps: list[Step], timing: Timing) -> dict[str, np.ndarray]:
    """Each rank sends to the next: all round in a ring exchange, and up to the last rank in a chain."""
    sending = [at for at, step in enumerate(steps) if step.call in (SENDRECV, SEND)]
    receiving = [at - (steps[at].call == SEND) for at in sending]
    sent, sender = timing.entry[:, sending], np.arange(timing.entry.shape[2])
    receiver = np.roll(sender, -1)
    posted, received = (times[:, receiving][..., receiver] for times in (timing.entry, timing.exit))
    line = np.array([steps[at].line for at in sending], np.int64)[:, None]
    messages = {"sender": sender, "sender_cpu": sender + 1, "logical_send_ns": sent, "physical_send_ns": sent}
    messages |= {"receiver": receiver, "receiver_cpu": receiver + 1, "logical_receive_ns": posted}
    messages |= {"physical_receive_ns": received, "size": 1024 * line, "tag": line}
    exists = np.equal(sending, receiving)[:, None] | (receiver > 0)
    return {name: np.broadcast_to(values, sent.shape)[:, exists].ravel() for name, values in messages.items()}


def program_pcf(program: Program) -> bytes:
    lines = {line + 2: f"{10 * line} (synth.c)" for line in sorted({1, 2, *(step.line for step in loop_body(program))})}
    names = {
        numbering.MPI_P2P: "MPI Point-to-point",
        numbering.MPI_COLLECTIVE: "MPI Collective Comm",
        numbering.MPI_OTHER: "MPI Other",
    }
    blocks = [states_block(numbering.STATE_NAMES)]
    blocks += [
        event_type_block(key, name, {0: "Outside MPI", **numbering.MPI_CALLS[key]}) for key, name in names.items()
    ]
    blocks.append(event_type_block(numbering.INSTRUCTIONS, "PAPI_TOT_INS [Instr completed]"))
    blocks.append(event_type_block(numbering.CYCLES, "PAPI_TOT_CYC [Total cycles]"))
    blocks.append(event_type_block(numbering.CALLER + 1, "Caller at level 1", {3: "main"}))
    blocks.append(event_type_block(numbering.CALLER_LINE + 1, "Caller line at level 1", lines))
    return "".join(blocks).encode()
