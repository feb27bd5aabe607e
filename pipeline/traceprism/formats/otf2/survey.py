"""The first pass over the events: is every file whole, what does it hold, and when were the collectives?"""

from dataclasses import dataclass

import numpy as np

from traceprism.formats.otf2 import records
from traceprism.formats.otf2.archive import Archive
from traceprism.formats.otf2.decoder import BAD_TIME, CAUSES, DRY, END, next_record
from traceprism.formats.otf2.definitions import SIZE, Definitions, Lookup
from traceprism.formats.otf2.locations import COMMS, Files, Locations, corrected, resolve
from traceprism.formats.otf2.records import COLLECTIVE_BEGIN, COLLECTIVE_END, FIRST_EVENT, TIMESTAMP
from traceprism.support.arrays import mix
from traceprism.support.jit import rare_kernel

# Per location. Times are corrected ticks. Requests are counted by what they are for: how many complete, how
# many are open, and the most that were open at once.
FINDINGS = np.dtype(
    [(name, "i8") for name in ("outcome", "size", "events", "first", "last", "entry", "collectives", "kept", "history")]
    + [(name, "i8", 3) for name in ("completed", "open", "most_open")]
)
RECEIVES, SENDS, OTHERS = range(3)
_REQUESTS = np.zeros(
    (256, 3), np.int64
)  # by kind of record: what it is for, how many it opens, and how many it completes
for _purpose, _starts, _completions in (
    (RECEIVES, (records.IRECV_REQUEST, records.PROBE), (records.IRECV, records.MRECV, records.IMRECV)),
    (SENDS, (records.ISEND,), (records.ISEND_COMPLETE,)),
    (OTHERS, (records.ICOLLECTIVE_REQUEST, records.THREAD_CREATE), (records.ICOLLECTIVE_COMPLETE, records.THREAD_WAIT)),
):
    _REQUESTS[list(_starts)], _REQUESTS[list(_completions)] = (_purpose, 1, 0), (_purpose, -1, 1)
_REQUESTS[records.RECV], _REQUESTS[records.CANCELLED] = (RECEIVES, 0, 1), (RECEIVES, -1, 0)
_BARRIER = 0
_ALL_WAIT = sum(1 << records.OPERATIONS.index(name) for name in ("Allgather", "Alltoall", "Allreduce"))
_MAX_NS = 1 << 61


@dataclass(frozen=True)
class Survey:
    """Of some consecutive threads."""

    findings: np.ndarray
    counts: np.ndarray  # by record number
    collectives: np.ndarray  # per thread, a sample: entry, exit, and a hash of all collectives so far, which is odd
    damage: dict[int, str]  # by thread
    undefined: list[int]  # threads with no file of local definitions
    has_local_definitions: bool


def survey(batch: tuple[int, np.ndarray], definitions: Definitions, *, archive: Archive) -> Survey:
    """`batch` is its first thread, and the size of each thread's events."""
    first, sizes = batch
    ids, declared = (definitions.threads[name][first : first + len(sizes)] for name in ("location", "declared"))
    locations = Locations(archive, ids, sizes.clip(min=0))
    findings, counts = np.zeros(len(ids), FINDINGS), np.zeros(256, np.int64)
    findings["outcome"], findings["size"] = DRY, sizes.clip(min=0)
    # The more ranks, the fewer collectives of each: `per_octave` of the first 2^k to 2^(k+1).
    per_octave = 1 << int(np.clip(15 - len(definitions.threads["rank"]).bit_length(), 0, 5))
    collectives = np.zeros((len(ids), 32 * per_octave, 3), np.int64)
    latest = min(definitions.global_offset + _MAX_NS * definitions.ticks_per_second // 10**9, 2**63 - 1)
    fields = np.zeros(records.MAX_FIELDS, np.int64)
    while (findings["outcome"] == DRY).any():
        locations.refill(findings["outcome"] == DRY)
        _scan(locations.files, definitions.lookup, latest, findings, counts, collectives, fields)

    cursors, damage = locations.files.cursors, {}
    findings["events"] = cursors["events"]
    for at in np.flatnonzero((findings["outcome"] != END) & ((sizes > 0) | (declared != 0))).tolist():
        path, cause = archive.location_file(int(ids[at]), ".evt"), CAUSES[findings["outcome"][at]]
        place = f"byte {min(cursors['at'][at], sizes[at])}, after event {cursors['events'][at]}"
        damage[first + at] = f"{path}: the file is missing" if sizes[at] < 0 else f"{path}: {place}: {cause}"
    damage |= {first + at: text for at, text in locations.damage.items()}
    sample = collectives[:, : findings["kept"].max()].copy()
    return Survey(
        findings, counts, sample, damage, [first + at for at in locations.undefined], len(locations.files.keys) > 0
    )


def join_surveys(parts: list[Survey]) -> Survey:
    width = max(part.collectives.shape[1] for part in parts)
    return Survey(
        np.concatenate([part.findings for part in parts]),
        np.sum([part.counts for part in parts], axis=0),
        np.concatenate([np.pad(p.collectives, ((0, 0), (0, width - p.collectives.shape[1]), (0, 0))) for p in parts]),
        {thread: text for part in parts for thread, text in part.damage.items()},
        [thread for part in parts for thread in part.undefined],
        any(part.has_local_definitions for part in parts),
    )


@rare_kernel
def _scan(
    files: Files,
    lookup: Lookup,
    latest: int,
    findings: np.ndarray,
    counts: np.ndarray,
    collectives: np.ndarray,
    fields: np.ndarray,
) -> None:
    """Read each location as far as its window goes."""
    for location in range(len(findings)):
        found, cursor = findings[location], files.cursors[location]
        while found["outcome"] == DRY:
            kind = next_record(files.data, cursor, files.layouts, files.chunk, True, fields)
            if kind == TIMESTAMP:
                ticks = corrected(files, location, cursor["ticks"])
                if not -latest <= ticks <= latest:
                    found["outcome"] = BAD_TIME
                else:
                    found["first"], found["last"] = found["first"] if cursor["events"] else ticks, ticks
            elif kind < 0:
                found["outcome"] = kind
                break
            elif kind >= FIRST_EVENT:
                counts[np.uint64(kind)] += 1
                purpose, opens, completes = _REQUESTS[kind, 0], _REQUESTS[kind, 1], _REQUESTS[kind, 2]
                if opens | completes:
                    found["completed"][purpose] += completes
                    found["open"][purpose] = max(found["open"][purpose] + opens, 0)
                    found["most_open"][purpose] = max(found["most_open"][purpose], found["open"][purpose])
                if kind == COLLECTIVE_BEGIN:
                    found["entry"] = found["last"]
                elif kind == COLLECTIVE_END:
                    comm = resolve(files, location, COMMS, lookup.comm_ids, fields[1])
                    all_wait = fields[0] == _BARRIER or (
                        fields[0] < 32 and _ALL_WAIT >> fields[0] & 1 and fields[4] != 0
                    )
                    if all_wait and comm >= 0 and lookup.comms[comm, SIZE] == lookup.ranks:
                        _sample(found, fields[0], collectives[location])


@rare_kernel
def _sample(found: np.void, operation: int, kept: np.ndarray) -> None:
    """Which collectives are kept depends on their ordinals alone, so that all ranks keep the same."""
    ordinal, per_octave = found["collectives"], len(kept) // 32
    found["collectives"], found["history"] = ordinal + 1, mix(found["history"], operation) | 1
    if ordinal % (1 << max(found["kept"] // per_octave - 1, 0)) == 0 and found["kept"] < len(kept):
        row = kept[found["kept"]]
        row[0], row[1], row[2] = found["entry"], found["last"], found["history"]
        found["kept"] += 1
