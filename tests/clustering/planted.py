"""Traces whose bursts are given, and the clustering stage run on them."""

import tempfile
from pathlib import Path

import numpy as np

from traceprism.clustering.labels import label_table
from traceprism.clustering.stage import cluster_bursts
from traceprism.formats.paraver.ingest import write_store
from traceprism.formats.paraver.source import open_source
from traceprism.formats.table import vocabulary_of
from traceprism.settings.clustering import ClusteringSettings
from traceprism.spans.activity import Activity
from traceprism.spans.derive import derive_activity
from traceprism.store.store import Store

COUNTER_TYPES = {
    "PAPI_TOT_INS": 42000050,
    "PAPI_TOT_CYC": 42000059,
    "PAPI_L1_DCM": 42000000,
    "PAPI_L2_DCM": 42000002,
    "PAPI_L3_TCM": 42000008,
    "PAPI_BR_MSP": 42000046,
}
CALL_NS = 1000


class Run:
    """A trace that has been read."""

    def __init__(self, trace: Path, folder: Path, shard_size: int | None = None, **derive):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        (self.folder / "store").mkdir()
        (self.folder / "bursts").mkdir()
        write_store(open_source(trace), self.folder / "store", shard_size)
        self.store, self.activity = Store(self.folder / "store"), Activity(self.folder / "bursts")
        derive_activity(self.store, vocabulary_of(self.store), self.activity.path, **derive)

    def cluster(self, iteration_edges=None, focus=None, **settings):
        """The summary, and the label table by thread and time."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        summary = cluster_bursts(
            self.store, self.activity, folder, ClusteringSettings(**settings), lambda: iteration_edges, lambda: focus
        )
        self.output = folder.rename(folder.with_suffix(".final"))
        table = label_table(self.output).read()
        order = np.lexsort((table["begin_ns"], table["thread"]))
        return summary, {name: column[order] for name, column in table.items()}


def write_bursts(folder: Path, duration, counters=None, lines=None) -> Path:
    """Arrays are (rank, burst). Each burst ends in a barrier called from its line. A NaN counter is not read."""
    duration = np.asarray(duration).astype(np.int64)
    ranks, counters = len(duration), counters or {}
    lines = np.broadcast_to(1 if lines is None else lines, duration.shape)
    exits = np.cumsum(duration.max(axis=0) + CALL_NS)
    records = []
    for step, leave in enumerate(exits):
        begin = exits[step - 1] if step else 0
        for rank in range(ranks):
            who, end = f"{rank + 1}:1:{rank + 1}:1", begin + duration[rank, step]
            read = {name: values[rank, step] for name, values in counters.items() if not np.isnan(values[rank, step])}
            pairs = "".join(f":{COUNTER_TYPES[name]}:{int(value)}" for name, value in read.items())
            records += [f"1:{who}:{begin}:{end}:1", f"1:{who}:{end}:{leave}:13"]
            records += [f"2:{who}:{end}:50000002:8:80000001:{lines[rank, step]}{pairs}", f"2:{who}:{leave}:50000002:0"]
    header = f"#Paraver (01/01/2000 at 00:00):{exits[-1]}_ns:1({ranks}):1:{ranks}({','.join(['1:1'] * ranks)})"
    path = folder / "planted.prv"
    path.write_text("\n".join([header, *records, ""]))
    blocks = [f"7 {COUNTER_TYPES[name]} {name}" for name in counters]
    blocks.append("9 50000002 MPI Collective Comm\nVALUES\n0 Outside MPI\n8 MPI_Barrier")
    blocks.append("0 80000001 Caller line at level 1\nVALUES\n" + "\n".join(f"{n} {n} (a.c)" for n in np.unique(lines)))
    path.with_suffix(".pcf").write_text("".join(f"EVENT_TYPE\n{block}\n\n" for block in blocks))
    return path


def draw_phases(phases, kinds, rng):
    """Durations and counters for bursts of the given kinds; a phase is instructions, IPC and their relative spread."""
    instructions, ipc, spread = np.moveaxis(np.array(phases, float)[kinds], -1, 0)
    instructions = np.rint(instructions * rng.lognormal(0, spread))
    cycles = np.rint(instructions / (ipc * rng.lognormal(0, spread)))
    return cycles / 2.5, {"PAPI_TOT_INS": instructions, "PAPI_TOT_CYC": cycles}


def in_turn(sequence, ranks, iterations):
    return np.tile(sequence, (ranks, iterations))
