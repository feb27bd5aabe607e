"""OTF2 archives for tests, written and printed by the OTF2 project's own library and tool."""

import importlib.util
import re
import shutil
import subprocess
from collections import Counter, defaultdict

import numpy as np
import pytest

from traceprism.formats.otf2.archive import open_archive
from traceprism.formats.otf2.ingest import write_store
from traceprism.formats.otf2.originals import LOCATIONS, stored_facts
from traceprism.formats.otf2.shards import TICKS
from traceprism.store.store import EVENTS, Store, read_events

NONE = 2**32 - 1
USER, OPENMP, MPI, CUDA = 1, 3, 4, 5
CPU, GPU, SENSOR = 1, 2, 3
BARRIER, BCAST, ALLREDUCE = 0, 1, 11
UINT64, DOUBLE = 4, 10


def require(present, what):
    if not present:
        pytest.skip(f"{what} is not installed")


class Builder:
    """Location n is rank n's first thread. Communicator 0 is the world."""

    def __init__(self, ranks=1, *, rate=10**9, offset=0):
        require(importlib.util.find_spec("_otf2"), "the otf2 package")
        self.strings, self.regions, self.definitions = {}, {}, [("ClockProperties", rate, offset, 0, 0)]
        self.events, self.local = defaultdict(list), defaultdict(list)
        self.define("SystemTreeNode", 0, "host", "node", NONE)
        for rank in range(ranks):
            self.define("LocationGroup", rank, f"rank {rank}", 1, 0, NONE)
            self.location(rank, rank)
        self.define("Group", 0, "", 4, MPI, 0, list(range(ranks)))
        self.communicator(0, range(ranks))

    def define(self, kind, *fields):
        fields = [self.strings.setdefault(own, len(self.strings)) if isinstance(own, str) else own for own in fields]
        self.definitions.append((kind, *fields))

    def location(self, location, process, kind=CPU):
        self.define("Location", location, f"location {location}", kind, 1, process)
        self.events[location]

    def communicator(self, comm, ranks):
        self.define("Group", comm + 1, "", 5, MPI, 0, list(ranks))
        self.define("Comm", comm, f"comm {comm}", comm + 1, NONE, 0)

    def region(self, name, paradigm=None, role=1):
        if name not in self.regions:
            self.regions[name] = len(self.regions)
            paradigm = paradigm or (MPI if name.startswith("MPI_") else USER)
            self.define("Region", self.regions[name], name, name, "", role, paradigm, 0, "", 0, 0)
        return self.regions[name]

    def metric(self, metric, name, *, mode=0, value_type=UINT64, synchronous=True, unit="#", exponent=0):
        self.define("MetricMember", metric, name, "", 0, mode, value_type, 1, exponent, unit)
        self.define("MetricClass", metric, [metric], 0 if synchronous else 2, 2)

    def add(self, location, time, kind, *fields):
        if kind in ("Enter", "Leave") and isinstance(fields[0], str):
            fields = [self.region(fields[0])]
        self.events[location].append((kind, int(time), *fields))

    def call(self, location, name, begin, end, *inside):
        self.add(location, begin, "Enter", name)
        for event in inside:
            self.add(location, *event)
        self.add(location, end, "Leave", name)

    def collective(self, location, begin, end, name="MPI_Barrier", operation=BARRIER, comm=0, root=NONE):
        ending = end, "MpiCollectiveEnd", operation, comm, root, 8, 8
        self.call(location, name, begin, end, (begin, "MpiCollectiveBegin"), ending)

    def write(self, folder, name="traces"):
        import _otf2 as c

        plain = c.FILEMODE_WRITE, 1 << 18, 1 << 18, c.SUBSTRATE_POSIX, c.COMPRESSION_NONE
        archive = c.Archive_Open(str(folder), name, *plain)
        c.Archive_SetFlushCallbacks(archive, kept := c.FlushCallbacks(lambda *_: c.FLUSH, None), None)
        c.Archive_SetSerialCollectiveCallbacks(archive)
        c.Archive_OpenEvtFiles(archive)
        c.Archive_OpenDefFiles(archive)
        for location, events in self.events.items():
            writer = c.Archive_GetEvtWriter(archive, location)
            for kind, time, *fields in events:
                if kind == "Metric":
                    value = c.MetricValue(
                        **{"floating_point" if isinstance(fields[1], float) else "unsigned_int": fields[1]}
                    )
                    fields = fields[0], [c.Type(DOUBLE if isinstance(fields[1], float) else UINT64)], [value]
                getattr(c, f"EvtWriter_{kind}")(writer, None, time, *fields)
            c.Archive_CloseEvtWriter(archive, writer)
            writer = c.Archive_GetDefWriter(archive, location)
            for kind, *fields in self.local[location]:
                if kind == "MappingTable":
                    ids = c.IdMap_Create(c.ID_MAP_DENSE if isinstance(fields[1], list) else c.ID_MAP_SPARSE, 9)
                    for pair in enumerate(fields[1]) if isinstance(fields[1], list) else fields[1].items():
                        c.IdMap_AddIdPair(ids, *pair)
                    fields[1] = ids
                getattr(c, f"DefWriter_Write{kind}")(writer, *fields)
            c.Archive_CloseDefWriter(archive, writer)
        c.Archive_CloseEvtFiles(archive)
        c.Archive_CloseDefFiles(archive)
        writer = c.Archive_GetGlobalDefWriter(archive)
        for kind, *fields in [("String", at, text) for text, at in self.strings.items()] + self.definitions:
            getattr(c, f"GlobalDefWriter_Write{kind}")(writer, *fields)
        c.Archive_Close(archive)
        del kept
        return folder / f"{name}.otf2"


def stored(anchor, name="store", **options):
    (root := anchor.parent / name).mkdir()
    write_store(open_archive(anchor), root, **options)
    return Store(root)


def pairs(store):
    """Thread, time, type and value of each event, each thread's in their order."""
    rows, found = read_events(store.table(EVENTS))
    columns = [np.repeat(rows[name], rows["pairs"]) for name in ("thread", "time_ns")] + list(found.values())
    return sorted(zip(*(own.tolist() for own in columns), strict=True), key=lambda row: row[:2])


def faults(store):
    return {name: count for name, count in store.manifest.faults.items() if count}


def printed(anchor, *options):
    """The kind, location and time of each event that otf2-print shows."""
    require(shutil.which("otf2-print"), "otf2-print")
    done = subprocess.run(
        ["otf2-print", *options, anchor], capture_output=True, text=True, check=True, errors="replace"
    )
    assert not ("-Werror" in options and done.stderr)
    lines = (line.split()[:3] for line in done.stdout.splitlines() if line[:1].isupper())
    return [(kind, int(location), int(time)) for kind, location, time in lines if location.isdigit()]


def shown(anchor):
    """All that otf2-print shows: the definitions' lines, and by location each event's kind, time and text."""
    require(shutil.which("otf2-print"), "otf2-print")
    done = subprocess.run(["otf2-print", "-A", anchor], capture_output=True, text=True, check=True, errors="replace")
    head, events = done.stdout.split("=== Events")
    found = defaultdict(list)
    for kind, location, time, text in re.findall(r"(?m)^([A-Z_0-9]+) +(\d+) +(\d+) *(.*(?:\n .*)*)", events):
        found[int(location)].append((kind, int(time), text))
    return head[head.index("=== Global Definitions") :].splitlines(), dict(found)


def is_accepted(anchor):
    return not subprocess.run(["otf2-print", "-Werror", "--silent", anchor], capture_output=True).returncode


def assert_same_records(original, copy, *, aligned=False):
    """A location's declared number of events is corrected. If `aligned`, times and the run's length may move."""

    def comparable(anchor):
        definitions, events = shown(anchor)
        free = r"# Events: \d+|Length: \d+" if aligned else r"# Events: \d+"
        events = {at: [(kind, time * (not aligned), text) for kind, time, text in rows] for at, rows in events.items()}
        return [re.sub(free, "", line) for line in definitions], events

    assert comparable(copy) == comparable(original)
    assert is_accepted(copy) or not is_accepted(original)


_CLOSERS = {
    "LEAVE": "ENTER",
    "CALLING_CONTEXT_LEAVE": "CALLING_CONTEXT_ENTER",
    "THREAD_JOIN": "THREAD_FORK",
    "THREAD_TEAM_END": "THREAD_TEAM_BEGIN",
    "MPI_COLLECTIVE_END": "MPI_COLLECTIVE_BEGIN",
    "PROGRAM_END": "PROGRAM_BEGIN",
    "RMA_COLLECTIVE_END": "RMA_COLLECTIVE_BEGIN",
    "MPI_IRECV": "MPI_IRECV_REQUEST",
    "MPI_ISEND_COMPLETE": "MPI_ISEND",
    "RMA_OP_COMPLETE_BLOCKING": "RMA_PUT",
    "NON_BLOCKING_COLLECTIVE_COMPLETE": "NON_BLOCKING_COLLECTIVE_REQUEST",
    "COMM_DESTROY": "COMM_CREATE",
    "THREAD_RELEASE_LOCK": "THREAD_ACQUIRE_LOCK",
    "RMA_WIN_DESTROY": "RMA_WIN_CREATE",
}


def halves(anchor):
    """The kinds of record that lack their partner, on their location or on another. Slow, and by the text alone."""
    found, messages, shared = set(), Counter(), defaultdict(Counter)
    definitions, events = shown(anchor)
    rank_of = {int(line.split()[1]): line.rpartition("<")[2] for line in definitions if line.startswith("LOCATION ")}
    for location, rows in events.items():
        unclosed = Counter()
        for kind, _, text in rows:
            key, kind = re.findall(r"(?:Region|Request|Matching): .*?<?(\d+)>?$", text), kind.replace("_GET", "_PUT")
            if kind in _CLOSERS:
                unclosed[opener := (_CLOSERS[kind], *key)] -= 1
                found |= {kind} if unclosed[opener] < 0 else set()
            elif kind in _CLOSERS.values():
                unclosed[kind, *key] += 1
            if end := re.match(r"(Sender|Receiver): .*?<(\d+)>\), Communicator: .*?<(\d+)>, (Tag.*?Length: \d+)", text):
                ranks = rank_of[location], rank_of[int(end[2])]
                messages[ranks if end[1] == "Receiver" else ranks[::-1], end[3], end[4]] += 1 - 2 * (end[1] == "Sender")
            elif kind.endswith(("COLLECTIVE_END", "COLLECTIVE_COMPLETE", "TEAM_END")):
                comm = re.search(r'(?:Communicator|Team|Window): "(.*?)" <(\d+)>', text)
                shared[kind[:3], comm[0]][location if "TEAM" in kind else rank_of[location]] += "SELF" not in comm[1]
        found |= {opener[0] for opener, count in unclosed.items() if count > 0}
    found |= {"message" for count in messages.values() if count}
    return found | {f"uneven {series[0]}" for series, counts in shared.items() if len(set(counts.values())) > 1}


def assert_agrees_with_otf2_print(anchor, store):
    """Counts by kind, and every entry's, exit's and metric's time in ticks and in nanoseconds before alignment."""
    events, facts, threads = printed(anchor), stored_facts(store), store.table(LOCATIONS).read()
    assert facts["records"] == Counter(kind for kind, _, _ in events)
    rows, ticks = store.table(EVENTS).read(), store.table(TICKS).read()["ticks"]
    location, offset, drift = (threads[name][rows["thread"]] for name in ("location", "offset_ns", "drift"))
    kept = set(zip(location.tolist(), ticks.tolist(), strict=True))
    wanted = {(own, time) for kind, own, time in events if kind in ("ENTER", "LEAVE", "METRIC")}
    assert kept <= {row[1:] for row in events}
    ticks_per_ns = facts["ticks_per_second"] / 1e9
    dropped = 0
    for own, time in wanted - kept:  # events within one nanosecond share a row, and so do those before time zero
        merged = any((own, time - back) in kept for back in range(1, int(ticks_per_ns) + 1))
        dropped += not merged and time > ticks[(location == own) & (rows["time_ns"] > 0)].min()
    assert dropped == store.manifest.faults["regions_never_entered"]
    unaligned = (rows["time_ns"] - offset - facts["origin_ns"]) / (1 + drift) + facts["origin_ns"]
    error = unaligned - (ticks - facts["global_offset"]) / ticks_per_ns
    assert np.abs(error[rows["time_ns"] > 0]).max() < 2
