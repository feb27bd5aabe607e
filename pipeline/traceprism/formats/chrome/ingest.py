"""Ingest: Chrome trace files become a store. A plain file is split among tasks; a compressed one is one task."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from traceprism.formats.chrome.shard import Share, ShareReader, scan_share
from traceprism.formats.slices.ingest import Source, write_records
from traceprism.formats.slices.table import ABSENT, Category, Scan
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree, task
from traceprism.support.compression import codec_of, open_text

MIN_SHARE = 32 << 20  # bytes


def write_store(trace: Path, files: Sequence[Path], root: Path, shard_size: int | None, *, salvage: bool) -> None:
    """Fill the folder `root`. Shares that an interrupted run finished there are kept."""
    size = shard_size or max(MIN_SHARE, sum(file.stat().st_size for file in files) // MAX_TASKS)
    graph = []
    for number, path in enumerate(files):
        starts = [0] if (codec := codec_of(path)) else range(0, max(path.stat().st_size, 1), size)
        shares = [
            Share(f"{number:06}-{index:06}", path, codec, start, 2**62 if codec else start + size)
            for index, start in enumerate(starts)
        ]
        scanned = reduce_tree(Scan.join, map_tasks(scan_share, shares, root=root, salvage=salvage))
        graph.append(task(_finish, scanned, share=Share(f"{number:06}-pairs", path, codec, 0, 0), root=root))
    scans = compute("ingest", graph)
    sources = [Source(path, scan) for path, scan in zip(files, scans, strict=True)]
    write_records(root, "chrome", trace, sources, salvage=salvage)


def _finish(scan: Scan, *, share: Share, root: Path) -> Scan:
    """Pair the begins and ends that lie in different shares, and give each track its process."""
    if scan.unpaired:
        reader, halves, scan.unpaired = ShareReader(share, root), np.array(scan.unpaired, np.int64), []
        reader.add(halves)
        scan = Scan.join([scan, reader.close()])
        scan.counts["broken_events"] += len(scan.unpaired)
    scan.require_limits(share.path)
    if (scan.extents or scan.counts["broken_events"]) and not scan.facts.get("closed") and not _is_bare_list(share):
        scan.facts.setdefault("damage", "the file is cut off: its list of events is never closed")
    tracks = {key: scan.tracks[key] for key in scan.extents}
    merged = "rank" not in scan.facts and all(track.rank != ABSENT for track in tracks.values())
    from_pytorch = "rank" in scan.facts or any(kind.category > Category.RANGE for kind in scan.kinds.values())
    for key, track in tracks.items():
        rank = track.rank if merged else scan.facts.get("rank", ABSENT)
        scan.tracks[key] = track._replace(rank=rank, process=str(rank) if merged or from_pytorch else track.process)
    return scan


def _is_bare_list(share: Share) -> bool:
    """The format lets a list of events with no object around it stay open."""
    with open_text(share.path, share.codec, forgiving=True) as stream:
        return stream.read(4096).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
