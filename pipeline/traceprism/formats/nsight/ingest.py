"""Ingest: exports of Nsight Systems become a store. Tasks share a plain file's rows; a compressed one is one task."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from traceprism.formats.nsight.database import Database, damaged, opened
from traceprism.formats.nsight.tables import TABLES, query, to_slices
from traceprism.formats.slices.ingest import Source, write_records
from traceprism.formats.slices.table import ABSENT, Scan, SliceWriter, resumed
from traceprism.runtime.graph import MAX_TASKS, compute, map_tasks, reduce_tree
from traceprism.support.arrays import length
from traceprism.support.compression import codec_of, open_text
from traceprism.support.errors import InputError

MIN_SHARE = 32 << 20  # bytes
_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class Share:
    """Part `index` of `parts` of each table of a file."""

    stem: str
    path: Path
    index: int
    parts: int


def write_store(trace: Path, files: Sequence[Path], root: Path, shard_size: int | None, *, salvage: bool) -> None:
    """Fill the folder `root`. Shares that an interrupted run finished there are kept."""
    size = shard_size or max(MIN_SHARE, sum(file.stat().st_size for file in files) // MAX_TASKS)
    graph = []
    for number, path in enumerate(files):
        parts = 1 if codec_of(path) else -(-path.stat().st_size // size)
        shares = [Share(f"{number:06}-{index:06}", path, index, parts) for index in range(parts)]
        graph.append(reduce_tree(Scan.join, map_tasks(scan_share, shares, root=root)))
    sources = [Source(path, scan) for path, scan in zip(files, compute("ingest", graph), strict=True)]
    for source in sources:
        _complete(source)
    write_records(root, "nsight", trace, sources, salvage=salvage)


def _complete(source: Source) -> None:
    scan = source.scan
    scan.require_limits(source.path)
    ranks = scan.facts.pop("process_ranks")
    scan.tracks = {key: track._replace(rank=ranks.get(track.process, ABSENT)) for key, track in scan.tracks.items()}
    if scan.extents and 2 * source.extent[0] > scan.facts["base_ns"]:  # `--ts-normalize` has added it already
        scan.facts["base_ns"] = 0


def scan_share(share: Share, *, root: Path) -> Scan:
    """Write the share's slices into the store `root`."""

    def scan() -> Scan:
        found = Scan()
        with _plain(share.path) as file, opened(file, share.path) as database:
            if not share.index:
                found.counts["bytes"] = file.stat().st_size
                found.facts = {"base_ns": database.session()[0], "host": database.host()}
                found.facts["process_ranks"] = {str(process): rank for process, rank in database.ranks().items()}
            writer = SliceWriter(root, share.stem, found)
            for table in sorted(TABLES.keys() & database.tables):
                for batch in _batches(database, table, share):
                    slices = to_slices(batch, table, database, found)
                    found.require_limits(share.path)
                    writer.write(slices, np.full(length(slices), TABLES[table].category))
            writer.close()
        return found

    return resumed(root, share.stem, scan)


@contextmanager
def _plain(path: Path) -> Iterator[Path]:
    """SQLite needs a plain file. The copy holds the recorded environment, so it stays out of the results."""
    if not (codec := codec_of(path)):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="traceprism-") as copy:
        try:
            with open_text(path, codec) as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
        except OSError as error:
            raise InputError(f"{path}: cannot be unpacked into {Path(copy.name).parent}: {error.strerror}") from None
        yield Path(copy.name)


def _batches(database: Database, table: str, share: Share) -> Iterator[pa.RecordBatch]:
    """The share's rows of a table. ADBC fills Arrow's columns without a Python object for each value."""
    low, high = (database.rows(table, f"SELECT {end}(rowid) FROM {table}")[0][0] for end in ("min", "max"))
    if low is None:
        return
    first, end = (low + (high + 1 - low) * index // share.parts for index in (share.index, share.index + 1))
    try:
        with (
            adbc_driver_sqlite.connect(database.uri) as driver,
            adbc_driver_manager.AdbcConnection(driver) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(_BATCH_ROWS)})
            statement.set_sql_query(query(database, table, first, end - 1))
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                yield from (batch for batch in batches if batch.num_rows)
    except (adbc_driver_manager.Error, pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(share.path, error) from None
