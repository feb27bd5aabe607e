"""Opening a trace, and reading it into the store."""

from pathlib import Path

from traceprism.formats.otf2.archive import TEXT_RATIO, Archive, find_anchor, measure_archive, open_archive
from traceprism.formats.paraver.source import Source, open_source
from traceprism.runtime.workspace import Stage, Workspace, require_space
from traceprism.settings.model import Settings
from traceprism.support.errors import InputError
from traceprism.support.layout import STORE
lazy from traceprism.formats.otf2 import ingest as otf2
lazy from traceprism.formats.paraver import ingest as paraver

_GZIP_RATIO = 8  # text per byte of gzip, usually less
_STORE_SHARE, _DERIVED_SHARE = 0.2, 0.15  # of the text


def open_trace(path: Path) -> Source | Archive:
    """A file of another kind is refused here, before any folder is made."""
    if anchor := find_anchor(path):
        return open_archive(anchor)
    source = open_source(path)
    source.header()
    return source


def text_size(source: Source | Archive) -> int:
    """About how much Paraver text holds the same records."""
    if isinstance(source, Archive):
        return measure_archive(source.path)[0] * TEXT_RATIO
    return source.size * (_GZIP_RATIO if source.compressed else 1)


def store_stage(workspace: Workspace, source: Source | Archive, settings: Settings, *, derived: bool) -> Stage:
    """The store of `source`. A folder belongs to one trace: the same file, or the same content elsewhere."""
    origin = {"path": str(source.path.resolve()), "content": source.content_id()}
    if (present := workspace.finished(STORE)) and not present.result.items() & origin.items():
        raise InputError(
            f"{workspace.path}: holds the results of another trace ({present.result['path']}); choose a new folder"
        )
    workspace.require_outside_stages(source.path)

    def build(folder: Path) -> dict[str, str]:
        write_store = otf2.write_store if isinstance(source, Archive) else paraver.write_store
        require_space(folder, int(text_size(source) * (_STORE_SHARE + _DERIVED_SHARE * derived)))
        write_store(source, folder, settings.ingest.shard_size, salvage=settings.ingest.salvage)  # type: ignore[arg-type]
        return origin

    return workspace.stage(STORE, None, [source.fingerprint(), settings.ingest.model_dump()], build, resumable=True)
