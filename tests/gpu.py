"""Small GPU traces for tests, as PyTorch's profiler and Nsight Systems write them. Times are in microseconds."""

import json
import sqlite3
from contextlib import closing
from itertools import count

import traceprism

PID, NCCL = 4000, "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


class Rank:
    """The events of one process."""

    def __init__(self):
        self.events, self._ids = [], count(1)

    def span(self, name, begin, length, cat="cpu_op", tid=PID, **args):
        pid = args.get("device", PID)
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": begin, "dur": length, "args": args}
        )

    def work(self, name, begin, length, *, launched=None, cat="kernel", stream=7, device=0, tid=PID, **args):
        """A device's work, and unless `launched` is False the call that launches it, by default just before."""
        correlation = next(self._ids)
        if launched is not False:
            call = "cudaLaunchKernel" if cat == "kernel" else "cudaMemcpyAsync"
            self.span(
                call, begin - 5 if launched is None else launched, 3, "cuda_runtime", tid, correlation=correlation
            )
        self.span(name, begin, length, cat, stream, device=device, stream=stream, correlation=correlation, **args)

    def write(self, path, rank=None, ranks=1, *, indent=None, **members):
        about = {} if rank is None else {"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks}}
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"schemaVersion": 1, **about, "traceEvents": self.events, **members}, indent=indent))
        return path


def training(steps=8, *, load=0, others_load=0, marks=True, start=1000):
    """Each step loads for `load`, runs kernels for 1,000, and all-reduces for 100 once the slowest rank is there."""
    rank, period = Rank(), max(load, others_load) + 1120
    for step in range(steps):
        begin = start + step * period
        if marks:
            rank.span(f"ProfilerStep#{step + 3}", begin, period, "user_annotation")
        if load:
            rank.span(LOADER, begin, load, "user_annotation")
            rank.span("aten::stack", begin + 1, load - 2)
        at = begin + load + 10
        for index, (name, length) in enumerate([("gemm", 600), ("relu", 100), ("gemm_backward", 300)]):
            rank.span(f"aten::{name}", begin + load + 10 * index, 9)
            rank.work(f"{name}_kernel", at, length, launched=begin + load + 10 * index + 2)
            at += length
        arguments = {"Process Group Name": "0", "In msg nelems": 256, "dtype": "Float"}
        rank.work(NCCL, at, begin + period - 10 - at, launched=begin + load + 40, stream=20, **arguments)
        rank.span("cudaStreamSynchronize", begin + load + 50, period - load - 55, "cuda_runtime")
    return rank


def write_ranks(folder, ranks, world=None):
    for number, rank in enumerate(ranks):
        rank.write(folder / f"rank-{number}.json", number, world or len(ranks))
    return folder


def write_export(path, ranks, *, start_ns=1_700_000_000 * 10**9, mpi_ranks=None, secret="TOKEN=hunter2"):
    """The same events as an export of Nsight Systems, with a process for each of `ranks`."""
    strings = {}
    work = "start, end, deviceId, streamId, correlationId, globalPid"
    tables = {
        "CUPTI_ACTIVITY_KIND_KERNEL": f"{work}, demangledName",
        "CUPTI_ACTIVITY_KIND_MEMCPY": f"{work}, copyKind",
        "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
        "NVTX_EVENTS": "start, end, globalTid, eventType, text, textId",
        "MPI_COLLECTIVES_EVENTS": "start, end, globalTid, textId",
        "MPI_RANKS": "globalTid, rank",
        "TARGET_INFO_SESSION_START_TIME": "utcEpochNs",
        "ANALYSIS_DETAILS": "duration",
        "TARGET_INFO_SYSTEM_ENV": "name, value",
        "StringIds": "id INTEGER PRIMARY KEY, value",
    }
    rows = {name: [] for name in tables}

    def string(text):
        return strings.setdefault(text, len(strings) + 1)

    for number, rank in enumerate(ranks):
        process = 1 << 48 | PID + number << 24
        rows["MPI_RANKS"] += [(process, mpi_ranks[number])] if mpi_ranks else []
        for event in rank.events:
            times, args = (1000 * event["ts"], 1000 * (event["ts"] + event["dur"])), event["args"]
            thread, name = process | event["tid"] + number, event["name"]
            if "device" in args:
                table, last = ("KERNEL", string(name)) if event["cat"] == "kernel" else ("MEMCPY", 1)
                rows[f"CUPTI_ACTIVITY_KIND_{table}"].append(
                    (*times, args["device"], args["stream"], args["correlation"], process, last)
                )
            elif event["cat"] == "cuda_runtime":
                rows["CUPTI_ACTIVITY_KIND_RUNTIME"].append(
                    (*times, thread, args.get("correlation"), string(f"{name}_v3020"))
                )
            elif name.startswith("MPI_"):
                rows["MPI_COLLECTIVES_EVENTS"].append((*times, thread, string(name)))
            else:
                rows["NVTX_EVENTS"].append(
                    (*times, thread, 59, name + f", op_id = {times[0]}" * name.startswith("aten::"), None)
                )
    string(secret)
    rows |= {"TARGET_INFO_SESSION_START_TIME": [(start_ns,)], "ANALYSIS_DETAILS": [(10**9,)]}
    rows |= {
        "TARGET_INFO_SYSTEM_ENV": [("DeviceEnvironment", secret)],
        "StringIds": [(id, text) for text, id in strings.items()],
    }
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        for name, held in rows.items():
            if held:
                database.execute(f"CREATE TABLE {name} ({tables[name]})")
                database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(held[0]))})", held)
    return path


def analysed(trace, *settings):
    """The result, in a new folder beside the trace."""
    folder = next(path for n in count() if not (path := trace.with_name(f"out-{n}")).exists())
    return traceprism.analyze(trace, folder, traceprism.load_settings(None, ["signals.bins=256", *settings]))


def rows(records, *names):
    return sorted(tuple(row[name] for name in names) for row in records.to_arrow().to_pylist())


TIMES = ("compute_ns", "exposed_communication_ns", "exposed_memory_ns", "idle_ns")
