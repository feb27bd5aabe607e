"""Stores and bursts for tests, made without the output folder's machinery."""

import tempfile
from pathlib import Path

import prv
from traceprism.formats.paraver.ingest import write_store
from traceprism.formats.paraver.source import open_source
from traceprism.formats.table import vocabulary_of
from traceprism.spans.activity import Activity
from traceprism.spans.derive import derive_activity
from traceprism.store.store import Store


def derived(parent, trace, *, shard_size=None, window_rows=None):
    """The Store and Activity of a trace, given as a path or as records, in a new folder under `parent`."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "store").mkdir()
    write_store(
        open_source(trace if isinstance(trace, Path) else prv.write(folder / "t.prv", trace)),
        folder / "store",
        shard_size,
    )
    store = Store(folder / "store")
    derive_activity(store, vocabulary_of(store), folder, window_rows)
    return store, Activity(folder)


def rows(columns):
    return sorted(zip(*(column.tolist() for column in columns.values()), strict=True))
