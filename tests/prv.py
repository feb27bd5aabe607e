"""Small Paraver traces for tests, and slow, obvious readings of them."""

import gzip
import random
from collections import Counter, defaultdict
from pathlib import Path

INS, CYC, P2P, COLLECTIVE, FUNCTION, LINE = 42000050, 42000059, 50000001, 50000002, 60000019, 80000001


def header(ranks, end=0, unit="_ns"):
    return f"#Paraver (01/02/2020 at 10:30):{end}{unit}:1({ranks}):1:{ranks}({','.join(['1:1'] * ranks)})\n"


def state(rank, begin, end, value=1):
    return (1, rank + 1, 1, rank + 1, 1, begin, end, value)


def event(rank, time, *pairs):
    return (2, rank + 1, 1, rank + 1, 1, time, *pairs)


def message(sender, receiver, sent, received, size=8, posted=None):
    posted = received if posted is None else posted
    return (3, sender + 1, 1, sender + 1, 1, sent, sent, receiver + 1, 1, receiver + 1, 1, posted, received, size, 0)


def text(records):
    return "".join(":".join(map(str, record)) + "\n" for record in records)


def write(path, records, ranks=None, *, in_order=True):
    records = sorted(records, key=lambda record: record[5]) if in_order else records
    ranks = ranks or max(record[3] for record in records)
    Path(path).write_text(header(ranks) + text(records))
    return Path(path)


def read(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", errors="replace") as lines:
        return [tuple(map(int, line.split(":"))) for line in lines if line[:1].isdigit()]


def atoms(records):
    """The records as a multiset, an event line counting as its pairs."""
    found = Counter(record for record in records if record[0] != 2)
    return found + Counter(r[:6] + r[at : at + 2] for r in records if r[0] == 2 for at in range(6, len(r), 2))


def events_by_thread(records):
    """(time, type, value) in time order, and in file order at one time."""
    found = defaultdict(list)
    for record in sorted((record for record in records if record[0] == 2), key=lambda record: record[5]):
        found[record[2:5]] += [(record[5], *record[at : at + 2]) for at in range(6, len(record), 2)]
    return found


def bursts(records, counters=(INS, CYC)):
    """Sorted (rank, begin, end, counts...); a count is None without a reading."""
    events, found, covered = events_by_thread(records), [], defaultdict(int)
    running = [record for record in records if record[0] == 1 and record[7] == 1]
    for record in sorted(running, key=lambda record: (record[5], -record[6])):
        begin, end = max(record[5], covered[record[2:5]]), record[6]
        if begin < end:
            covered[record[2:5]] = end
            counts = []
            for counter in counters:
                first = {}
                for time, kind, value in events[record[2:5]]:
                    if kind == counter and begin < time <= end:
                        first.setdefault(time, value)
                counts.append(sum(first.values()) if first else None)
            found.append((record[3] - 1, begin, end, *counts))
    return sorted(found, key=lambda burst: burst[:3])


def calls(records, run_end):
    """Sorted (rank, begin, end, type, value). Only user functions nest."""
    found = []
    for thread, events in events_by_thread(records).items():
        stacks = defaultdict(list)
        for time, kind, value in events:
            if kind in (P2P, COLLECTIVE, FUNCTION):
                if stacks[kind] and not (kind == FUNCTION and value):
                    begin, called = stacks[kind].pop()
                    found.append((thread[1] - 1, begin, time, kind, called))
                if value:
                    stacks[kind].append((time, value))
        found += [(thread[1] - 1, t, max(t, run_end), kind, v) for kind, stack in stacks.items() for t, v in stack]
    return sorted(found)


def messy_run(seed, ranks=3, steps=40, *, faults=False):
    """Records with samples, gaps, nested functions, calls of no length and split lines; with `faults`, also states
    that overlap or run backwards and calls that are never left."""
    rng, records = random.Random(seed), []

    def readings():
        return (INS, rng.randrange(1, 10**6), CYC, rng.randrange(10**5, 10**6))[: rng.choice([4, 4, 4, 2])]

    for rank in range(ranks):
        time, depth = rng.randrange(50), 0
        for _ in range(rng.randrange(steps // 2, steps)):
            end = time + rng.choice([1, 5, 20, 100, 1500 * (rng.random() < 0.2) + 7])
            records.append(state(rank, time, end))
            for inner in sorted(rng.sample(range(time + 1, end), min(end - time - 1, rng.choice([0, 0, 1, 3])))):
                enters = not depth or rng.random() < 0.5
                depth += 1 if enters else -1
                records.append(event(rank, inner, FUNCTION, rng.randrange(1, 4) * enters, *readings()))
            if faults and rng.random() < 0.2:
                begin = rng.randrange(time, end)
                records.append(state(rank, begin, max(0, begin + rng.randrange(-20, 200))))
            kind, leave = rng.choice([P2P, COLLECTIVE]), end + rng.choice([0, 3, 30, 400])
            entry = (kind, rng.randrange(1, 4), *readings(), LINE, rng.randrange(3, 6))
            cut = rng.choice([2, len(entry)])
            records += [event(rank, end, *part) for part in (entry[:cut], entry[cut:]) if part]
            if leave > end:
                records.append(state(rank, end, leave, 13))
                records.append(
                    message(rank, rng.randrange(ranks), end, leave + rng.randrange(50), rng.randrange(999), time)
                )
            if not faults or rng.random() < 0.9:
                records.append(event(rank, leave, kind, 0, *readings()))
            time = leave + rng.choice([0, 0, 0, 9])
    return records
