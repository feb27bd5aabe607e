"""Writing traces: the whole run again, a part of it, or a made-up one."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from traceprism.api import stages
from traceprism.cuts.cut import whole_run
from traceprism.cuts.cutter import Cutter, cluster_annotations
from traceprism.formats.protocol import Writer
from traceprism.formats.table import open_trace, reader_of, writer_for
from traceprism.model.results.commands import Exported, Planted
from traceprism.model.results.cuts import LoopCut, WindowCut
from traceprism.model.results.structure import main_loop
from traceprism.model.results.upgrade import upgraded_region
from traceprism.runtime.placement import collective
from traceprism.runtime.progress import log
from traceprism.runtime.workspace import Stage, Workspace, open_workspace, require_space
from traceprism.settings.model import TrimSettings, validated
from traceprism.spans.activity import Activity
from traceprism.store.selection import Selection, parse_ranges
from traceprism.store.store import Store
from traceprism.structure import iterations as iteration_table
from traceprism.support.compression import without_compression
from traceprism.support.errors import InputError
from traceprism.support.layout import BURSTS, CLUSTERS, STRUCTURE
from traceprism.support.outputs import publishing
from traceprism.support.units import parse_duration, parse_size
from traceprism.synth.program import Program
from traceprism.synth.trace import iterations_for_size, write_synthetic


@collective
def export(folder: str | PathLike, output: str | PathLike, *, clusters: bool = True) -> Exported:
    """Write every record of a store as .prv, .prv.gz, .otf2 or .json, with the clusters if it has been analysed."""
    workspace, path, writer = Workspace(Path(folder)), Path(output), writer_for(Path(output))
    stored = _stored(workspace, path)
    stages.whole_store(workspace)
    store = Store(stored.path)
    text_size = store.manifest.text_bytes * reader_of(store.manifest.format).text_ratio
    require_space(path.parent, int(text_size / writer.text_ratio))
    labels = workspace.current(CLUSTERS) if clusters else None
    stream = whole_run(store, cluster_annotations(labels.path if labels else None))
    with publishing(path, run=stored.result["content"], whole=True) as staged:
        return {"path": str(path), "bytes": writer.write(stream, staged, store)}


@collective
def trim(
    folder: str | PathLike,
    output: str | PathLike,
    *,
    begin: int | str | None = None,
    end: int | str | None = None,
    iterations: int | None = None,
    max_size: int | str | None = None,
    region: int | None = None,
    ranks: str | None = None,
    event_types: str | None = None,
    min_burst: int | str = 0,
) -> WindowCut | LoopCut:
    """Write a part of a run: a time window, `iterations` of a loop, or as many as fit in `max_size`.

    With none of those and no filter, the loop's representative iterations. `region` is the loop's id; unset, the
    longest. Times and sizes are numbers (nanoseconds, bytes) or text such as `1.5s` and `20MB`. `ranks` (from 0) and
    `event_types` are lists such as `0-3,8`. Running states shorter than `min_burst` are left out. The output's suffix
    chooses its format: .prv, .prv.gz, .otf2, or .json for Perfetto.
    """
    by_time = begin is not None or end is not None
    if by_time + (iterations is not None) + (max_size is not None) > 1 or (by_time and region is not None):
        raise InputError("choose one of a time window, a number of iterations and a size")
    settings = validated(TrimSettings, {"iterations": iterations})
    tolerance = settings.tolerance
    path, writer = Path(output), writer_for(Path(output))
    stored = _stored(workspace := Workspace(Path(folder)), path)
    cutter = _cutter(workspace, stored, writer)
    try:
        selection = _selection(cutter, begin, end, ranks, event_types, parse_duration(min_burst))
        size = None if max_size is None else parse_size(max_size)
    except ValueError as error:
        raise InputError(str(error)) from None

    filters_only = size is None and (ranks or event_types or min_burst)
    wants_loop = (
        iterations
        or region is not None
        or not (by_time or filters_only or (size is not None and not main_loop(cutter.regions)))
    )
    loop, excerpt = cutter.region(region) if wants_loop else None, None
    if size is not None:
        selection, excerpt = cutter.fit(selection, loop, size, tolerance)
    elif loop:
        excerpt = cutter.excerpt(loop, iterations, tolerance)
        selection = replace(selection, begin=excerpt.begin_ns, end=excerpt.end_ns)
        if not (iterations or ranks or event_types or min_burst):
            selection, excerpt = cutter.bounded(loop, excerpt, settings.max_size)
    with publishing(path, run=stored.result["content"]) as staged:
        written = cutter.write(selection, staged, loop)
    if loop and excerpt:
        return cutter.describe(loop, excerpt, str(path), written, tolerance)
    return WindowCut(path=str(path), begin_ns=selection.begin, end_ns=selection.end, bytes=written)


@collective
def synthesize(output: str | PathLike, *, size: int | str | None = None, **program: Any) -> Planted:
    """Write the trace of a made-up program; `size` sets the iterations. Returns what was planted."""
    planted = validated(Program, program)
    path = Path(output)
    writer_for(path)
    if size is not None:
        try:
            text = parse_size(size) * writer_for(Path(without_compression(path.name))).text_ratio
            planted = planted.model_copy(update={"iterations": iterations_for_size(planted, int(text))})
        except ValueError as error:
            raise InputError(str(error)) from None
    return write_synthetic(planted, path)


def _stored(workspace: Workspace, output: Path) -> Stage:
    stage = stages.stored_stage(workspace)
    if _is_source(output, stage.result):
        raise InputError(f"{output}: is the trace that {workspace.path} was made from; choose another name")
    workspace.require_outside_stages(output)
    return stage


def _is_source(path: Path, origin: dict[str, str]) -> bool:
    """Whether `path` is the trace that a store was read from, there or moved. It may well be one that we wrote."""
    if not path.exists() or path.resolve().name != Path(origin["path"]).name:
        return False
    try:
        return path.resolve() == Path(origin["path"]) or open_trace(path).content_id() == origin["content"]
    except InputError:
        return False


def _cutter(workspace: Workspace, stored: Stage, writer: Writer) -> Cutter:
    if not (bursts := workspace.current(BURSTS)):
        log.info("deriving the bursts and calls, once for this store")
        with open_workspace(workspace.path) as locked:
            bursts = stages.bursts_stage(locked, stored)
    structure, clusters = workspace.current(STRUCTURE), workspace.current(CLUSTERS)
    regions, table = (
        (list(map(upgraded_region, structure.result["regions"])), structure.path / iteration_table.FILE)
        if structure
        else ([], None)
    )
    store, labels = Store(stored.path), clusters.path if clusters else None
    return Cutter(store, Activity(bursts.path), regions, table, labels, writer.of(store))


def _selection(
    cutter: Cutter, begin: int | str | None, end: int | str | None, ranks: str | None, types: str | None, min_burst: int
) -> Selection:
    span, manifest = cutter.store.span, cutter.store.manifest
    first = span.begin if begin is None else max(parse_duration(begin), span.begin)
    last = span.end if end is None else min(parse_duration(end), span.end)
    if first >= last:
        raise InputError(f"the window holds nothing: the run lasts from {span.begin:,} to {span.end:,} ns")
    kept_ranks, kept_types = (() if text is None else parse_ranges(text) for text in (ranks, types))
    selection = Selection(first, last, kept_ranks, kept_types, min_burst)
    if (highest := max((high for _, high in selection.ranks), default=0)) >= manifest.ranks:
        raise InputError(f"there is no rank {highest}: the ranks of {manifest.name} are 0-{manifest.ranks - 1}")
    return selection
