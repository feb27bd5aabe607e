import json
import pickle
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example as case
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import traceprism
from traceprism import InputError, Result, load_settings, open_result
from traceprism.clustering import tally
from traceprism.formats.paraver import ingest
from traceprism.spans import derive
from traceprism.store.tables import TableFile

SMALL = "findings", "phases", "regions", "clusters", "iterations", "communication"
LARGE = "bursts", "calls", "messages", "states", "events"
RECORDS = prv.messy_run(5, ranks=6, steps=120)
TIMES = sorted({time for record in RECORDS if record[0] == 1 for time in record[5:7]})


def rows(records, *columns):
    return list(zip(*records.select(*columns).to_arrow().to_pydict().values(), strict=True))


def in_small_pieces(trace, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ingest, "BLOCK_SIZE", 4000)
        patch.setattr(derive, "WINDOW_ROWS", 150)
        patch.setattr(tally, "BLOCK_ROWS", 1)
        traceprism.analyze(trace, folder, load_settings(None, ["ingest.shard_size=8kB", "clustering.min_duration=5"]))
    return open_result(folder)


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("messy")
    return in_small_pieces(prv.write(folder / "t.prv", RECORDS), folder / "out")


@pytest.fixture(scope="module")
def lulesh(analysed_example):
    return open_result(analysed_example[0])


@settings(max_examples=25)
@given(st.lists(st.sampled_from(TIMES), min_size=2, max_size=2, unique=True), st.sets(st.integers(0, 5)))
@case([0, 10**9], set(range(6)))
def test_a_filter_keeps_what_the_text_holds(messy, window, ranks):
    begin, end = sorted(window)
    chosen = {"begin": begin, "end": end, "ranks": ranks}

    def kept(intervals):
        return [own for own in intervals if own[0] in ranks and own[1] < end and (own[2] > begin or own[1] == begin)]

    interval = "rank", "begin_ns", "end_ns"
    assert rows(messy.bursts(**chosen), *interval, "instructions", "cycles") == kept(prv.bursts(RECORDS))
    calls = [call[:3] for call in prv.calls(RECORDS, TIMES[-1])]
    assert sorted(rows(messy.calls(**chosen), *interval)) == kept(calls)
    states = sorted((own[3] - 1, *own[5:]) for own in RECORDS if own[0] == 1)
    assert rows(messy.states(**chosen), *interval, "state") == kept(states)
    messages = [(own[3] - 1, own[5], own[9] - 1, own[12], own[13]) for own in RECORDS if own[0] == 3]
    assert rows(messy.messages(**chosen), "sender", "logical_send_ns", "receiver", "physical_receive_ns", "size") == [
        own for own in sorted(messages) if {own[0], own[2]} & ranks and own[1] < end and own[3] >= begin
    ]
    assert rows(messy.events([prv.INS, prv.P2P], **chosen), "rank", "time_ns", "type", "value") == [
        (thread[1] - 1, *event)
        for thread, events in sorted(prv.events_by_thread(RECORDS).items())
        for event in events
        if thread[1] - 1 in ranks and begin <= event[0] < end and event[1] in (prv.INS, prv.P2P)
    ]


def test_each_burst_has_the_label_stored_under_its_thread_and_begin(messy):
    assert len(list((messy.path / "clusters/labels").iterdir())) > 2
    stored = {
        (own["thread"], own["begin_ns"]): own["label"]
        for own in pq.read_table(messy.path / "clusters/labels").to_pylist()
    }
    found = rows(messy.bursts(begin=TIMES[300], ranks="1,4-5"), "thread", "begin_ns", "cluster", "label")
    names = {1: "Missing Data", 2: "Duration Filtered", 3: "Range Filtered", 5: "Noise"}
    labels = [stored[own[:2]] for own in found]
    assert [own[2:] for own in found] == [(k - 5 if k >= 5 else None, names.get(k, f"Cluster {k - 5}")) for k in labels]
    assert min(labels) < 5 <= max(labels)


def test_tables_do_not_depend_on_the_shards(messy, tmp_path):
    traceprism.analyze(
        messy.path.parent / "t.prv", tmp_path / "out", load_settings(None, ["clustering.min_duration=5"])
    )
    for name in LARGE:
        assert getattr(open_result(tmp_path / "out"), name)().to_arrow().equals(getattr(messy, name)().to_arrow())


def test_ranks_are_not_threads(tmp_path):
    states = [f"1:1:1:{task}:{thread}:0:{10 * task + thread}:1\n" for task in (1, 2) for thread in (1, 2)]
    header = "#Paraver (01/02/2020 at 10:30):22_ns:1(4):1:2(2:1,2:1)\n"
    (tmp_path / "t.prv").write_text(header + "".join(states) + "3:1:1:1:2:3:3:1:1:2:1:4:5:64:0\n")
    traceprism.analyze(tmp_path / "t.prv", tmp_path / "out")
    result = open_result(tmp_path / "out")
    assert rows(result.bursts(ranks=1), "rank", "thread", "duration_ns") == [(1, 2, 21), (1, 3, 22)]
    assert rows(result.messages(ranks=1), "sender", "receiver", "sender_thread", "receiver_thread") == [(0, 1, 1, 2)]
    assert rows(result.regions(), "id", "period_ns") == rows(result.iterations(), "begin_ns") == []
    assert rows(result.calls(), "call") == rows(result.events(), "label") == []


def test_only_the_rows_and_columns_asked_for_are_read(tmp_path, monkeypatch):
    by_rank = prv.write(tmp_path / "t.prv", RECORDS, in_order=False)
    result, read, real = in_small_pieces(by_rank, tmp_path / "out"), [], TableFile.read
    tables = {name: (getattr(result, name)(), getattr(result, name)(ranks=[0, 5])) for name in ("states", "bursts")}
    early, lazy = result.states(end=TIMES[5]), result.bursts().to_dask()

    def spy(file, index, names=None):
        read.append((file.groups[index].rows, set(names)))
        return real(file, index, names)

    def rows_read(records):
        read.clear()
        records.to_arrow()
        return sum(count for count, _ in read)

    monkeypatch.setattr(TableFile, "read", spy)
    for whole, outer in tables.values():
        assert 0 < rows_read(outer) < 0.8 * rows_read(whole)
    assert 0 < rows_read(early) < 0.5 * rows_read(tables["states"][0])
    read.clear()
    graph = lazy["duration_ns"].sum()
    assert not read
    assert graph.compute(scheduler="sync") == result["efficiency"]["useful_total_ns"]
    assert all(names == {"begin_ns", "end_ns"} for _, names in read)


def test_the_tables_of_a_real_trace_add_up_to_its_summary(lulesh):
    bursts, calls = lulesh.bursts().to_pandas(), lulesh.calls().to_pandas()
    times = bursts.groupby("cluster")["duration_ns"].sum()
    assert list(times.drop(0).items()) == rows(lulesh.clusters(), "id", "time_ns")
    main = bursts[bursts["cluster"] == 2].iloc[0]
    (call,) = calls[(calls["rank"] == main["rank"]) & (calls["begin_ns"] == main["end_ns"])].itertuples()
    assert (main["call_after"], main["location_after"]) == (call.call, call.location)
    assert call.call.startswith("MPI_") and "lulesh" in call.location
    per_call = calls.groupby(["call", "kind"], observed=True)["duration_ns"].sum().to_dict()
    assert per_call == {(own["name"], own["kind"]): own["total_ns"] for own in lulesh["profile"]}
    ((begin, period, efficiency),) = rows(lulesh.regions(), "begin_ns", "period_ns", "parallel_efficiency")
    assert efficiency == lulesh["regions"][0]["efficiency"]["parallel_efficiency"]
    assert rows(lulesh.iterations(1, begin=begin, end=begin + 3 * period), "iteration") == [(1,), (2,), (3,)]
    assert ("loop", 1) in rows(lulesh.phases(), "kind", "region")
    assert rows(lulesh.findings(), "title") == [(own["title"],) for own in lulesh["findings"]] != []
    assert lulesh.iterations().to_arrow().equals(pq.read_table(lulesh.path / "iterations.parquet"))
    sent = lulesh.messages().to_pandas().groupby(["sender", "receiver"], as_index=False)["size"].sum()
    assert rows(lulesh.communication(), "sender", "receiver", "bytes") == list(sent.itertuples(index=False))


@pytest.mark.parametrize("name", SMALL + LARGE)
def test_every_way_out_gives_the_same_rows(lulesh, messy, name):
    import duckdb
    import pandas as pd
    import polars as pl

    records = getattr(lulesh if name in SMALL else messy, name)()
    table, streamed = records.to_arrow(), pa.Table.from_batches(records.batches(), records.schema)
    assert table.schema == records.schema
    assert sorted(map(repr, streamed.to_pylist())) == sorted(map(repr, table.to_pylist()))
    assert pl.DataFrame(records).to_dicts() == streamed.to_pylist()
    assert duckdb.from_arrow(records).fetchall() == [tuple(row.values()) for row in streamed.to_pylist()]
    with dask.config.set({"dataframe.convert-string": False, "scheduler": "sync"}):
        lazy = pickle.loads(pickle.dumps(records)).to_dask()
        frame = lazy.compute()
        assert len(lazy) == len(table)
    frame = frame.sort_values(list(records.order), kind="stable") if records.order else frame
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), records.to_pandas())


def test_totals_beyond_64_bits_are_kept_as_floats(lulesh):
    (region,) = lulesh["regions"]
    huge = Result(lulesh.path, lulesh.summary | {"regions": [region | {"efficiency": {"useful_instructions": 10**21}}]})
    assert rows(huge.regions(), "useful_instructions") == [(1e21,)]


def test_the_stored_tables_read_the_same_in_pandas_polars_and_duckdb(lulesh):
    import duckdb
    import pandas as pd
    import polars as pl

    files = sorted(lulesh.path.rglob("*.parquet"))
    assert {"states", "pairs", "messages", "bursts", "calls", "labels"} <= {path.parent.name for path in files}
    for path in files:
        expected = pq.ParquetFile(path).read()
        for found in (
            pa.Table.from_pandas(pd.read_parquet(path), preserve_index=False),
            pl.read_parquet(path).to_arrow(),
            pa.table(duckdb.read_parquet(str(path))),
        ):
            assert found.cast(expected.schema).equals(expected), path


def test_xarray_gets_the_signals_with_their_coordinates(lulesh):
    import xarray as xr

    tree = xr.open_datatree(lulesh.path / "signals.zarr", engine="zarr", consolidated=False)
    assert tree["ranks/computing"].dims == ("rank", "time_ns")
    assert set(tree["ranks"].indexes) == {"rank", "time_ns", "frequency_hz"}
    own = lulesh.rank_signals(ranks="2,5")
    useful = lulesh.bursts(ranks=[2, 5]).to_pandas().groupby("rank")["duration_ns"].sum()
    assert own["rank"].values.tolist() == [2, 5]
    np.testing.assert_allclose(own["computing"].sum("time_ns") * own.attrs["bin_ns"], useful, rtol=1e-3)
    edges = lulesh.signals()["time_ns"].values
    assert lulesh.signals(begin=edges[7], end=edges[9])["time_ns"].values.tolist() == edges[7:9].tolist()
    assert lulesh.signals(begin=edges[7] - 1, end=edges[9] + 1)["time_ns"].values.tolist() == edges[6:10].tolist()


def test_a_power_sensor_gives_a_signal_and_the_energy_of_each_iteration(tmp_path):
    end = traceprism.synthesize(tmp_path / "plain.prv", ranks=2, iterations=12)["duration_ns"]
    readings = [prv.event(0, time, 7000, 50, 7001, 20) for time in (0, end // 2, end)]
    trace = prv.write(tmp_path / "t.prv", prv.read(tmp_path / "plain.prv") + readings)
    trace.with_suffix(".pcf").write_text("EVENT_TYPE\n0 7000 Node power (W)\n0 7001 Memory power (W)\n")
    result = traceprism.analyze(trace, tmp_path / "out", load_settings(None, ['metrics.signals=["*power*"]']))
    watts = {name: float(signal.mean()) for name, signal in result.metric_signals(end=end // 2).items()}
    assert sorted(watts.values()) == pytest.approx([20, 50])
    energy = result.energy().to_pandas()
    assert len(energy) == 2 * 12
    np.testing.assert_allclose(
        energy["energy"], energy["sensor"].map(watts) * (energy["end_ns"] - energy["begin_ns"]) / 1e9
    )


def test_a_result_is_its_summary_and_its_folder(lulesh, tmp_path):
    assert lulesh == json.loads((lulesh.path / "summary.json").read_text())
    assert repr(lulesh) == "<Result of 'lulesh-8.prv.gz': 8 ranks, 1.61 s, 1 loop, parallel efficiency 34.9%>"
    assert rows(pickle.loads(pickle.dumps(lulesh)).regions(), "iterations") == [(80,)]
    assert traceprism.trim(lulesh, tmp_path / "cut.prv", iterations=2)["iterations"] == 2
    with pytest.raises(TypeError):
        lulesh["regions"] = []


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda result: result.bursts(ranks="0-999999999999"), "no rank 8: the ranks of lulesh-8.prv.gz are 0-7"),
        (lambda result: result.calls(ranks=[-1]), "no rank -1"),
        (lambda result: result.calls(ranks=[1.5]), "not a whole number"),
        (lambda result: result.states(begin=1.5), "needs a unit"),
        (lambda result: result.messages(begin="2s", end="1s"), "holds nothing"),
        (lambda result: result.iterations(2), r"no loop 2: the loops are \[1\]"),
        (lambda result: result.bursts().select("ipc"), "no column 'ipc', only rank, thread"),
        (lambda result: result.energy(), "has no power or energy sensor"),
        (lambda result: result.metric_signals(), "has no metrics and no I/O"),
        (lambda result: open_result(result.path / "store"), "not a folder written by"),
    ],
)
def test_a_bad_request_says_what_is_wrong(lulesh, ask, message):
    with pytest.raises(InputError, match=message):
        ask(lulesh)


def test_a_folder_that_has_changed_is_not_misread(messy, tmp_path):
    result = open_result(shutil.copytree(messy.path, tmp_path / "out"))
    bursts = result.bursts()
    traceprism.cluster(result, load_settings(None, ["clustering.eps=5", "clustering.min_points=2"]))
    with pytest.raises(InputError, match="analysed again"):
        bursts.to_arrow()
    assert result.states().to_arrow().equals(messy.states().to_arrow())
    shutil.rmtree(result.path / "bursts")
    with pytest.raises(InputError, match="bursts: missing"):
        result.calls()
    for text, message in [("{", "cannot be read"), ('{"format_version": 99}', "needs a newer")]:
        (result.path / "summary.json").write_text(text)
        with pytest.raises(InputError, match=message):
            open_result(result.path)
    (result.path / "summary.json").unlink()
    with pytest.raises(InputError, match="no finished analysis"):
        open_result(result.path)


def test_the_tables_of_a_salvaged_trace_say_so(tmp_path):
    trace = prv.write(tmp_path / "t.prv", RECORDS)
    trace.write_text(trace.read_text() + "1:1:1")
    result = traceprism.analyze(trace, tmp_path / "out", load_settings(None, ["ingest.salvage=true"]))
    damage = result["trace"]["salvaged"]
    assert damage == result.signals().attrs["salvaged"] and "partial" in repr(result)
    for records in (getattr(result, name)() for name in SMALL + LARGE):
        assert records.select(records.schema.names[0]).to_pandas().attrs == {"salvaged": damage}
        assert records.to_arrow().schema.metadata == {b"salvaged": damage.encode()}
        assert "partial" in records._repr_html_()


def test_a_notebook_shows_labels_as_text(tmp_path):
    evil, tags, texts = "<img src=x onerror=alert(1)>", set(), []
    trace = prv.write(tmp_path / f"{evil}.prv", [prv.state(0, 0, 9), prv.event(0, 1, prv.FUNCTION, 1)])
    trace.with_suffix(".pcf").write_text(f"EVENT_TYPE\n0 {prv.FUNCTION} User function\nVALUES\n1 {evil}\n")
    traceprism.analyze(trace, tmp_path / evil)
    result, parser = open_result(tmp_path / evil), HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(result._repr_html_() + result.calls()._repr_html_())
    assert tags <= {"div", "h3", "h4", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert sum(evil in text for text in texts) == 3  # the file, the folder and the function


LIGHT = """
import sys, traceprism
result = traceprism.open_result(sys.argv[1])
result._repr_html_()
assert not {"numpy", "pyarrow", "dask", "pandas"} & set(sys.modules)

class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "xarray", "polars"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
print(len(result.bursts(ranks=0).to_arrow()) > 0, len(result.iterations().to_arrow()), len(result.regions().to_arrow()))
for ask in result.bursts().to_pandas, result.bursts().to_dask, result.signals:
    try:
        ask()
    except ModuleNotFoundError as error:
        print(str(error).split(": ")[-1])
"""


def test_opening_is_light_and_arrow_needs_no_optional_package(lulesh):
    done = subprocess.run([sys.executable, "-c", LIGHT, lulesh], capture_output=True, text=True, check=False)
    advice = [f"run `pip install {name}`" for name in ("pandas", "pandas", "xarray")]
    assert done.stdout.splitlines() == ["True 80 1", *advice], done.stderr
