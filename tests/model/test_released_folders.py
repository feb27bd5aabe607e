"""Folders that release 0.1.0 wrote still serve, with their traces gone.

`released_sweep.tar.xz` holds two small made-up `traces`, a Paraver trace and an OTF2 archive; the `results` of that
release's sweep over them, less the HTML pages; and in `held.json` what that release's `Result` gave for each.
"""

import json
import os
import tarfile
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import prv
import traceprism
from declared import check
from traceprism.cli.text import summary_lines
from traceprism.formats.numbering import CLUSTER
from traceprism.model.results.summary import Summary

TRACES = {"prv": "run.prv", "otf2": "archive/traces.otf2"}
ITERATIONS = {"prv": 10, "otf2": 12}


@pytest.fixture
def unpacked(tmp_path):
    with tarfile.open(Path(__file__).with_name("released_sweep.tar.xz")) as bundle:
        bundle.extractall(tmp_path)
    return tmp_path


def folder_of(unpacked, kind):
    (folder,) = unpacked.glob(f"results/runs/*-{Path(TRACES[kind]).parts[0].removesuffix('.prv')}-*")
    return folder


@pytest.fixture(params=TRACES)
def kind(request):
    return request.param


@pytest.fixture
def folder(unpacked, kind):
    """It knows its trace under /data, where it is not."""
    return folder_of(unpacked, kind)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_table_holds_what_it_held(unpacked, folder, kind):
    before, result = contents(folder), traceprism.open_result(folder)
    check(result.summary, Summary)
    held = json.loads((unpacked / "held.json").read_text())[kind]
    assert len(held) == {"prv": 13, "otf2": 15}[kind]  # only the archive has a sensor
    for name, columns in held.items():
        table = getattr(result, name)()
        if name.endswith("signals"):
            assert {signal: float(table[signal].sum()) for signal in columns} == pytest.approx(columns), name
        else:
            assert table.to_arrow().select(list(columns)).to_pydict() == columns, name
    assert contents(folder) == before


def test_what_it_never_held_is_null_or_says_what_to_run(folder):
    result = traceprism.open_result(folder)
    assert [result[key] for key in ("call_tree", "traffic", "root_causes", "critical_path", "devices")] == [None] * 5
    assert result.devices().to_arrow().num_rows == 0
    for ask in (result.call_tree, result.traffic):
        with pytest.raises(traceprism.InputError, match="analyse it again"):
            ask()
    with pytest.raises(traceprism.InputError, match="run `traceprism analyze`"):
        traceprism.whatif(folder, latency="1us")


def test_info_counts_the_same_calls(folder):
    profile = json.loads((folder / "summary.json").read_text())["profile"]
    assert traceprism.info(folder)["profile"] == profile


@pytest.mark.parametrize("suffix", [".prv", ".prv.gz", ".otf2", ".json"])
def test_it_is_exported_and_trimmed(folder, kind, tmp_path, suffix):
    result = traceprism.open_result(folder)
    calls, bursts = Counter(result.calls().to_arrow()["call"].to_pylist()), result.bursts().to_arrow()
    traceprism.export(folder, whole := tmp_path / f"whole{suffix}")
    cut = traceprism.trim(folder, part := tmp_path / f"part{suffix}", iterations=2)
    assert cut["iterations"] == 2 and part.stat().st_size
    if suffix == ".json":
        names = Counter(event.get("name") for event in json.loads(whole.read_text())["traceEvents"])
        assert all(names[name] == count for name, count in calls.items())
    else:
        assert {row["name"]: row["calls"] for row in traceprism.info(whole)["profile"]} == calls
    assert result.bursts().to_arrow() == bursts


def test_an_export_has_the_records_of_the_original(unpacked):
    folder, original = folder_of(unpacked, "prv"), prv.atoms(prv.read(unpacked / "traces/run.prv"))
    traceprism.export(folder, unpacked / "again.prv", clusters=False)
    assert prv.atoms(prv.read(unpacked / "again.prv")) == original
    traceprism.export(folder, unpacked / "labelled.prv")
    assert {record[6] for record in prv.atoms(prv.read(unpacked / "labelled.prv")) - original} == {CLUSTER}


@pytest.mark.parametrize("again", [traceprism.cluster, lambda folder: traceprism.analyze(folder, folder)])
def test_it_is_analysed_again_from_its_unchanged_store(folder, kind, again):
    old, store = traceprism.open_result(folder), contents(folder / "store")
    new = again(folder)
    check(new.summary, Summary)
    assert new["efficiency"]["parallel_efficiency"] == pytest.approx(old["efficiency"]["parallel_efficiency"])
    assert new["regions"][0]["iterations"] == ITERATIONS[kind]
    assert new.call_tree().to_arrow().num_rows
    assert contents(folder / "store") == store


def test_only_an_old_store_of_an_archive_advises_a_new_ingest(unpacked, folder, kind):
    result = traceprism.analyze(folder, folder)
    advice = result["trace"]["outdated"]
    assert traceprism.info(folder)["trace"]["outdated"] == advice
    if kind == "otf2":
        assert all(word in advice for word in ("requests", "roots", "ingest")) and "teams" not in advice
        assert any(advice in line for line in summary_lines(result.summary, "out"))
    else:
        assert advice is None
    assert traceprism.analyze(unpacked / "traces" / TRACES[kind], folder)["trace"]["outdated"] is None


def test_it_is_compared_with_a_new_analysis(unpacked, folder, kind):
    new = traceprism.analyze(unpacked / "traces" / TRACES[kind], unpacked / "new")
    assert traceprism.compare([folder, new], unpacked / "change", scope="run")["difference"]["change_ns"] == 0
    assert traceprism.compare([folder, new], unpacked / "loops")["difference"]


def test_a_sweep_goes_on_from_its_catalogue(unpacked):
    traces, results = unpacked.resolve() / "traces", unpacked / "results"
    catalogue = results / "catalogue.parquet"
    table = pq.read_table(catalogue)
    moved = [name.replace("/data/traces", str(traces)) for name in table["trace"].to_pylist()]
    pq.write_table(table.set_column(0, "trace", [moved]), catalogue)
    old = pq.read_table(catalogue).to_pylist()

    traceprism.synthesize(traces / "run-2.prv", ranks=3, iterations=10, period="20ms")
    for path in traces.glob("run-2.*"):
        os.utime(path, (old[0]["modified_ns"] // 10**9 + 60,) * 2)
    (new,) = traceprism.sweep(traces, results)["runs"]
    assert (Path(new["trace"]).name, new["baseline_runs"], new["regression"]) == ("run-2.prv", 1, True)
    assert pq.read_table(catalogue, columns=table.column_names).to_pylist()[:2] == old
    assert "run-2" in (results / "index.html").read_text()
