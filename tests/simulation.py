"""Random MPI programs, simulated one step at a time in the slow, obvious way, and written in both formats."""

import math
import random
from collections import Counter
from itertools import count

import archives
import prv

SMALL, LARGE = 8, 1 << 20
_P2P = "Send", "Ssend", "Bsend", "Isend", "Issend", "Start", "Recv", "Irecv", "Wait", "Probe", "Iprobe"
_OPERATIONS = {"Barrier": 0, "Bcast": 1, "Alltoallv": 9, "Allreduce": 11, "Reduce": 12, "Scan": 14}  # OTF2's numbers
_TYPES = {
    prv.P2P: _P2P,
    prv.COLLECTIVE: (*_OPERATIONS, *(f"I{name.lower()}" for name in _OPERATIONS)),
    50000004: ("Win_fence",),
    50000005: ("File_write_all",),
}
_EVENT = {name: (kind, value) for kind, names in _TYPES.items() for value, name in enumerate(names, 1)}
_FUNCTIONS = "solve", "update"


class Run:
    """Every call takes `delay()` beyond its waiting, and every message `cost(bytes)`."""

    def __init__(self, ranks, delay=lambda: 0, cost=lambda size: 0, skew=None, scale=None):
        self.clock, self.delay, self.cost, self.skew = [0] * ranks, delay, cost, skew or [0] * ranks
        self.ranks, self.scale, self._ids = range(ranks), scale or {}, count(1)
        self.groups = {1: self.ranks, 2: self.ranks[::2], 3: self.ranks[1::2]}
        self.waits, self.caused = Counter(), Counter()
        self.spans, self.messages = [], []  # (rank, begin, end, name, Paraver's pairs, OTF2's events)

    def compute(self, rank, time, function="update"):
        time = round(time * self.scale.get(function, 1))
        self.spans.append((rank, self.clock[rank], self.clock[rank] + time, function, (), ([], [])))
        self.clock[rank] += time

    def call(self, rank, name, needs=None, *, ready=0, pairs=(), first=(), last=(), takes=None):
        """`needs` is the time, pattern and rank of what the call waits for, and `ready` when its data is there."""
        begin, (until, pattern, cause) = self.clock[rank], needs or (0, None, None)
        if until > begin:
            self.waits[pattern] += until - begin
            self.caused[cause] += until - begin
        self.clock[rank] = max(begin, until, ready) + (self.delay() if takes is None else takes)
        self.spans.append((rank, begin, self.clock[rank], name, pairs, (first, last)))

    def collective(self, name, communicator=1, root=None, *, work=None, takes=None):
        """With `work`, it does not block: the ranks start it, compute, and then wait."""
        members, request = self.groups[communicator], next(self._ids)
        entered = {rank: self.clock[rank] for rank in members}
        steps = math.ceil(math.log2(len(members))) * self.cost(SMALL if name in _OPERATIONS else 0)
        for rank in members:
            needed = {"Bcast": [root], "Reduce": members if rank == root else [rank], "Scan": range(rank + 1)}
            last = max(needed.get(name, members), key=lambda other: (entered[other], -other))
            needs, pairs, ending = (entered[last], "collective", last), (), None
            if name in _OPERATIONS:
                pairs = 50100004, communicator, 50100001, SMALL, *(50100003, 1) * (rank == root)
                place = archives.NONE if root is None else members.index(root)
                ending = _OPERATIONS[name], communicator - 1, place, SMALL, SMALL
            if work:
                self.call(rank, f"I{name.lower()}", pairs=pairs, first=[("NonBlockingCollectiveRequest", request)])
                self.compute(rank, work())
                self.call(rank, "Wait", needs, last=[("NonBlockingCollectiveComplete", *ending, request)])
            else:
                events = {"first": [("MpiCollectiveBegin",)], "last": [("MpiCollectiveEnd", *ending)]} if ending else {}
                self.call(rank, name, needs, pairs=pairs, takes=takes, **events)
            self.clock[rank] += steps

    def transfer(self, sender, receiver, size, send="Send", receive="Recv", work=lambda: 1000):
        """One message. Each end may block, or start and later wait; the receiver may also probe or poll first."""
        sent, tag = self.clock[sender], next(self._ids)
        holds = send in ("Ssend", "Issend") or (size == LARGE and send != "Bsend")
        needs = sent, "late_sender", sender
        if receive in ("Probe", "Iprobe"):
            self.call(receiver, receive, needs)
            if receive == "Probe":
                self.compute(receiver, work())
        posted = self.clock[receiver]
        arrival = (max(sent, posted) if holds else sent) + self.cost(size)
        if receive == "Irecv":
            self.call(receiver, "Irecv", first=[("MpiIrecvRequest", tag)])
            self.compute(receiver, work())
            self.call(receiver, "Wait", needs, ready=arrival, last=[("MpiIrecv", sender, 0, tag, size, tag)])
        else:
            self.call(receiver, "Recv", needs, ready=arrival, last=[("MpiRecv", sender, 0, tag, size)])
        held = {"needs": (posted, "late_receiver", receiver), "ready": arrival} if holds else {}
        if send in ("Isend", "Issend", "Start"):
            self.call(sender, send, first=[("MpiIsend", receiver, 0, tag, size, tag)])
            self.compute(sender, work())
            self.call(sender, "Wait", **held, last=[("MpiIsendComplete", tag)])
        else:
            self.call(sender, send, **held, first=[("MpiSend", receiver, 0, tag, size)])
        self.messages.append((sender, receiver, sent, posted, self.clock[receiver], size))

    def _seen(self, rank, time):
        return 1000 + time + self.skew[rank]

    def write_paraver(self, folder, *, messages=True):
        folder.mkdir(exist_ok=True)
        records = []
        for rank, begin, end, name, pairs, _ in self.spans:
            begin, end = self._seen(rank, begin), self._seen(rank, end)
            kind, value = _EVENT.get(name) or (prv.FUNCTION, _FUNCTIONS.index(name) + 1)
            records += [prv.event(rank, begin, kind, value, *pairs), prv.event(rank, end, kind, 0)]
            records += [prv.state(rank, begin, end, 13 if name in _EVENT else 1)] * (end > begin)
        for sender, receiver, sent, posted, received, size in self.messages if messages else ():
            times = self._seen(sender, sent), self._seen(receiver, received)
            records.append(prv.message(sender, receiver, *times, size, self._seen(receiver, posted)))
        labels = {kind: [f"MPI_{name}" for name in names] for kind, names in _TYPES.items()} | {
            prv.FUNCTION: _FUNCTIONS
        }
        blocks = (
            f"EVENT_TYPE\n0 {kind} Call\nVALUES\n" + "".join(f"{value} {name}\n" for value, name in enumerate(names, 1))
            for kind, names in labels.items()
        )
        (folder / "t.pcf").write_text("\n".join(blocks))
        return prv.write(folder / "t.prv", records)

    def write_otf2(self, folder):
        archive = archives.Builder(len(self.ranks))
        for communicator in (2, 3):
            archive.communicator(communicator - 1, self.groups[communicator])
        for rank, begin, end, name, _, (first, last) in self.spans:
            begin, end = self._seen(rank, begin), self._seen(rank, end)
            inside = [(begin, *event) for event in first] + [(end, *event) for event in last]
            archive.call(rank, f"MPI_{name}" if name in _EVENT else name, begin, end, *inside)
        return archive.write(folder)


def random_program(seed, run, steps=60, *, overlaps=True):
    """The same program for the same seed, whatever the run's network is.

    Without `overlaps`, it has no collective in which the trace does not show whom a late member keeps waiting.
    """
    rng, ranks = random.Random(seed), run.ranks

    def work():
        return rng.randrange(1000, 90_000)

    for _ in range(steps):
        for rank in ranks:
            run.compute(rank, work(), rng.choice(_FUNCTIONS))
        choice = rng.random()
        if choice < 0.1:
            run.collective(rng.choice(["Barrier", "Allreduce"]))
        elif choice < 0.35:
            name, overlapped = rng.choice(["Allreduce", "Reduce"] + ["Bcast"] * overlaps), rng.choice([None, work])
            for communicator in rng.choice([[1], [2, 3]]):
                root = None if name == "Allreduce" else rng.choice(run.groups[communicator])
                run.collective(name, communicator, root, work=overlapped)
        elif choice < 0.5 and overlaps:
            name = rng.choice(["Scan", "Alltoallv", "Win_fence", "File_write_all"])
            run.collective(name, takes=work() if name == "File_write_all" else None)
        else:
            receive = rng.choice(["Recv", "Irecv", "Probe", "Iprobe"])
            send = rng.choice(["Send", "Bsend", "Isend", "Start"] + ["Ssend", "Issend"] * ("robe" not in receive))
            size = SMALL if "robe" in receive else rng.choice([SMALL, LARGE])
            run.transfer(*rng.sample(ranks, 2), size, send, receive, work)
    for rank in ranks:
        run.compute(rank, work())
    return run


def slow_calls(seed):
    rng = random.Random(seed)
    return lambda: rng.choice([1, 50, 3000, 200_000])
