import json
import os
import subprocess
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq
import pytest

import prv
import traceprism
from report.pages import Parsed, array, levels
from traceprism.report import loops, run, timeline
from traceprism.report.provenance import shell_line
from traceprism.structure import iterations


def analysed(tmp_path, *settings, **program):
    traceprism.synthesize(tmp_path / "app.prv", **program)
    result = traceprism.analyze(tmp_path / "app.prv", tmp_path / "out", traceprism.load_settings(None, settings))
    return result, Parsed(tmp_path / "out" / "report.html")


def test_the_page_says_what_the_summary_does(analysed_example):
    folder, summary = analysed_example
    page = Parsed(folder / "report.html")
    assert (folder / "report.html").stat().st_size < 10e6
    assert "one loop: 80 iterations of 16 ms" in page.text
    assert 0 < page.text.index(summary["findings"][0]["title"]) < page.text.index("Phases, loops and cuts")
    assert f"{summary['efficiency']['transfer_efficiency']:.1%}" in page.text
    assert summary["waits"]["sites"][0]["location"] == "186 (lulesh.cc, lulesh_mpi)"
    assert "MPI_Allreduce in main (lulesh.cc:186)" in page.text
    assert [(folder / unquote(link)).is_file() for link in page.links] == [True]

    assert levels(page.trace("timeline", "Computing")).mean() == pytest.approx(
        100 * summary["efficiency"]["parallel_efficiency"], abs=0.2
    )
    assert levels(page.trace("ranks")).mean(axis=1) == pytest.approx(array(page.trace("useful-time")["y"]), abs=0.2)
    times = pq.read_table(folder / "iterations.parquet")["runtime_ns"].to_numpy()
    assert array(page.trace("iterations", "Time")["y"]) == pytest.approx(times / 1e6)


def test_time_in_io_is_not_shown_as_serialisation(tmp_path):
    stretches = (0, 400, 1), (400, 900, 12), (900, 1000, 5)  # running, in I/O and in a collective
    records = [prv.state(rank, begin, end, state) for begin, end, state in stretches for rank in range(2)]
    traceprism.analyze(prv.write(tmp_path / "io.prv", records), tmp_path / "out")
    text = Parsed(tmp_path / "out" / "report.html").text
    assert "40.0% useful computation 0.0% load imbalance 50.0% idling, I/O and other time outside MPI" in text


def test_the_matrix_sums_the_messages(example, analysed_example):
    sent = np.zeros((8, 8))
    for record in prv.read(example):
        if record[0] == 3:
            sent[record[3] - 1, record[9] - 1] += record[13]
    drawn = array(Parsed(analysed_example[0] / "report.html").trace("matrix")["customdata"])
    assert np.nan_to_num(drawn) == pytest.approx(sent)


@pytest.mark.parametrize("bins", [65536, 256], ids=["stored signal", "excerpt"])
def test_the_spectra_peak_at_the_planted_period(tmp_path, bins):
    result, page = analysed(tmp_path, f"signals.bins={bins}", ranks=4, iterations=200, phases=1, imbalance=0.9)
    period = result["regions"][0]["period_ns"]
    scalogram, spectrum = page.trace("spectrum"), page.trace("spectrum", "Spectrum")
    assert 10 ** scalogram["y"][array(scalogram["z"]).mean(axis=1).argmax()] == pytest.approx(period, rel=0.12)
    assert 10 ** array(spectrum["y"])[array(spectrum["x"]).argmax()] == pytest.approx(period, rel=0.03)
    assert ("too long to show whole" in page.text) == (bins == 256)


def test_a_long_loop_keeps_its_outliers(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "_POINTS", 40)
    monkeypatch.setattr(iterations, "_GROUP_ROWS", 77)
    _, page = analysed(tmp_path, ranks=2, iterations=600, noise=0.01)
    table = pq.read_table(tmp_path / "out" / "iterations.parquet")
    times, line = table["runtime_ns"].to_numpy(), page.trace("iterations", "Time")
    assert len(array(line["x"])) <= 40
    low, high = (array(edge["y"]) * 1e6 for edge in page.figures["iterations"][0]["data"][:2])
    assert (low.min(), high.max()) == pytest.approx((times.min(), times.max()))
    marked = array(page.trace("iterations", "Slow or perturbed")["x"]).astype(int) - 1
    assert times.argmax() in marked
    assert marked.tolist() == np.flatnonzero(table["perturbed"].to_numpy()).tolist()
    assert set(page.trace("iterations", "Slow or perturbed")["text"]) == {"one rank held up"}


def test_one_odd_rank_among_many_stays_visible(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "_MAP_ROWS", 8)
    monkeypatch.setattr(timeline, "_BAND_CELLS", 1)
    busy = [prv.state(rank, 0, 10**6 if rank == 77 else 10**5) for rank in range(150)]
    traceprism.analyze(prv.write(tmp_path / "wide.prv", busy), tmp_path / "out")
    page = Parsed(tmp_path / "out" / "report.html")
    means, outliers = (levels(page.trace("ranks", view=view))[:, -1] for view in (0, 1))
    assert means == pytest.approx([0, 0, 0, 0, 100 / 19, 0, 0, 0], abs=0.3)
    assert outliers.tolist() == [0, 0, 0, 0, 100, 0, 0, 0]
    assert "77" in page.figures["window"][0]["layout"]["yaxis"]["ticktext"]


@pytest.mark.parametrize(
    "records",
    [[prv.state(0, 5, 6)], [prv.state(0, 0, 10**6, 2)], [prv.state(2, 10**18, 10**18 + 10**6)]],
    ids=["one nanosecond", "no computation", "a late start and ranks with no state"],
)
def test_sections_with_no_data_say_why(tmp_path, records):
    traceprism.analyze(prv.write(tmp_path / "bare.prv", records), tmp_path / "out")
    text = Parsed(tmp_path / "out" / "report.html").text
    for reason in ("No loop was found", "no MPI calls", "no calls or functions", "no point-to-point", "no sensor"):
        assert reason in text
    assert "nan" not in text.lower()


def test_a_section_that_breaks_does_not_cost_the_results(tmp_path, monkeypatch):
    monkeypatch.setitem(run._SECTIONS, "Loops", lambda _: 1 / 0)
    with pytest.warns(RuntimeWarning, match="Loops"):
        _, page = analysed(tmp_path, ranks=2, iterations=8)
    assert "could not be drawn" in page.text
    assert (tmp_path / "out" / "summary.json").exists()


def test_a_salvaged_run_says_so_first(tmp_path):
    traceprism.synthesize(trace := tmp_path / "app.prv", ranks=2, iterations=30)
    trace.write_bytes(trace.read_bytes()[:20_001].rstrip(b"\n"))
    traceprism.analyze(trace, tmp_path / "out", traceprism.load_settings(None, ["ingest.salvage=true"]))
    text = Parsed(tmp_path / "out" / "report.html").text
    assert 0 < text.index("Partial result") < text.index("Parallel efficiency")


def test_figures_do_not_depend_on_the_shard_size(tmp_path):
    pages = [
        analysed(tmp_path / size, f"ingest.shard_size={size}", ranks=4, iterations=40)[1] for size in ("20kB", "9MB")
    ]
    assert pages[0].figures == pages[1].figures


def shell_words(line):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def test_the_command_gives_the_same_settings_in_a_shell(tmp_path):
    folder = tmp_path / "it's $HOME; `a` <b>"
    settings = ['clustering.features=["instructions", "ipc"]', "clustering.min_duration=1us", "trim.tolerance=0.01"]
    result, page = analysed(folder, *settings, ranks=2, iterations=8)
    words = shell_words(page.commands[-1])
    assert words[:5] == ["traceprism", "analyze", str(folder / "app.prv"), "-o", str(folder / "out")]
    assert words[5::2] == ["--set"] * 3
    assert json.loads(traceprism.load_settings(None, words[6::2]).model_dump_json()) == result["settings"]


def test_names_that_cannot_be_shown_are_quoted_by_their_bytes():
    words = ["a\nb'\\", os.fsdecode(b"caf\xe9"), "\u202egnp.prv", ""]
    assert shell_line(words).isascii()
    assert shell_words(shell_line(words)) == words
