"""Traces of small programs whose calls have stacks."""

import prv

CALLER, CALLER_LINE, ALLREDUCE = 70000000, 80000000, 10


def with_stacks(path, ranks, *, levels=3):
    """Each rank is a list of (burst length, call length, stack). A stack reads `main:3 solve:12@libx.so`."""
    functions, lines, records = {}, {}, []
    for rank, steps in enumerate(ranks):
        time = 0
        for work, wait, stack in steps:
            pairs = []
            for level, frame in enumerate(stack.split()[::-1][:levels], 1):
                frame, _, module = frame.partition("@")
                function, _, line = frame.rpartition(":")
                label = f"{line} ({'app.c' if int(line) else '??'}, {module or 'app'})"
                pairs += [CALLER + level, functions.setdefault(function, len(functions) + 3)]
                pairs += [CALLER_LINE + level, lines.setdefault(label, len(lines) + 3)]
            records += [
                prv.state(rank, time, time + work),
                prv.state(rank, time + work, time + work + wait, 13),
                prv.event(rank, time + work, prv.COLLECTIVE, ALLREDUCE, *pairs),
                prv.event(rank, time + work + wait, prv.COLLECTIVE, 0),
            ]
            time += work + wait
    blocks = [(range(base + 1, base + 9), names) for base, names in ((CALLER, functions), (CALLER_LINE, lines))]
    path.with_suffix(".pcf").write_text(labels([*blocks, ([prv.COLLECTIVE], {"MPI_Allreduce": ALLREDUCE})]))
    return prv.write(path, records)


def labels(blocks):
    """A .pcf from (event types, value by label)."""
    return "".join(
        "EVENT_TYPE\n"
        + "".join(f"0 {number} Type {number}\n" for number in types)
        + "VALUES\n"
        + "".join(f"{value} {label}\n" for label, value in values.items())
        + "\n"
        for types, values in blocks
    )
