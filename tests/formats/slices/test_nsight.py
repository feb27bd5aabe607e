"""Nsight Systems' exports, and the GPU formats that are only named."""

import gzip
import sqlite3
from contextlib import closing

import pytest

import traceprism
from gpu import TIMES, Rank, analysed, rows, training, write_export, write_ranks
from traceprism import InputError


@pytest.fixture
def ranks():
    return [training(others_load=500), training(load=500)]


@pytest.mark.parametrize("form", ["one file", "compressed", "small shares", "a file for each rank"])
def test_an_export_gives_what_the_same_pytorch_trace_does(tmp_path, ranks, form):
    expected = analysed(write_ranks(tmp_path / "json", ranks))
    trace = write_export(tmp_path / "a report?.sqlite", ranks)
    if form == "compressed":
        trace.write_bytes(gzip.compress(trace.read_bytes()))
    elif form == "a file for each rank":  # whose sessions start 1 ms apart
        write_export(tmp_path / "run/a.sqlite", [training(load=500, start=0)], start_ns=10**18 + 10**6, mpi_ranks=[1])
        trace = write_export(tmp_path / "run/b.sqlite", ranks[:1], start_ns=10**18, mpi_ranks=[0]).parent
    result = analysed(trace, *["ingest.shard_size=9kB"] * (form == "small shares"))
    columns = "rank", "begin_ns", *TIMES
    assert rows(result.devices(), *columns) == rows(expected.devices(), *columns)
    assert result["profile"] == expected["profile"] and result["collectives"]["late_ranks"] == [1]


def test_mpi_calls_are_told_from_ranges(tmp_path):
    rank = Rank()
    for begin in range(1000, 9000, 1000):
        rank.work("stencil", begin, 400)
        rank.span("MPI_Allreduce", begin + 400, 590)
        rank.span("MPI_Allreduce", begin + 400, 590)  # as for a second request
    result = analysed(write_export(tmp_path / "t.sqlite", [rank], mpi_ranks=[0]))
    assert {"name": "MPI_Allreduce", "kind": "mpi_collective", "calls": 8, "total_ns": 8 * 590_000} in result["profile"]
    assert (result["findings"][0]["kind"], result["findings"][0]["function"]) == ("host_in_mpi", "MPI_Allreduce")


def test_the_recorded_environment_reaches_no_output_and_the_input_is_untouched(tmp_path, ranks):
    export = write_export(tmp_path / "in/t.sqlite", ranks)
    packed = export.with_name("t.sqlite.gz")
    packed.write_bytes(gzip.compress(before := export.read_bytes()))
    pytorch = ranks[0].write(tmp_path / "in/t.json", environment={"TOKEN": "hunter2"})
    for trace in (export, packed, pytorch):
        traceprism.export(
            traceprism.analyze(trace, tmp_path / "out" / trace.name), tmp_path / f"out/back-{trace.name}.json"
        )
    assert b"hunter2" in before == export.read_bytes() and len(list(export.parent.iterdir())) == 3
    assert not [file for file in (tmp_path / "out").rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def test_a_damaged_export_is_refused(tmp_path, ranks):
    trace = write_export(tmp_path / "t.sqlite", ranks)
    trace.write_bytes(trace.read_bytes()[:-9000])
    with pytest.raises(InputError, match=r"t\.sqlite: cannot be read .*nsys export"):
        traceprism.ingest(trace, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("my run.nsys-rep", b"\0", r"run `nsys export --type sqlite '.*my run\.nsys-rep'`"),
        ("host.xplane.pb", b"\n\x05", "JAX"),
        ("out.json", b'{"rocprofiler-sdk-tool": []}', "rocprofv3's JSON"),
        ("results.db", "rocpd_kernel_dispatch_1", "rocpd database"),
        ("other.sqlite", "people", "no export of Nsight Systems"),
    ],
)
def test_other_formats_are_named(tmp_path, name, content, message):
    (tmp_path / "in").mkdir()
    if isinstance(content, str):
        with closing(sqlite3.connect(tmp_path / "in" / name)) as database:
            database.execute(f"CREATE TABLE {content} (id)")
    else:
        (tmp_path / "in" / name).write_bytes(content)
    for path in [tmp_path / "in" / name, *[tmp_path / "in"] * name.endswith("rep")]:
        with pytest.raises(InputError, match=message):
            traceprism.analyze(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
