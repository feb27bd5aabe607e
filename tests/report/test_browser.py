import os
import shlex
import struct
import time
from xml.etree import ElementTree

import pytest

import prv
import traceprism
from report.pages import HOSTILE, HOSTILE_FILE, Parsed, array, draw_everything, hover_text, point_at, show


def test_every_figure_of_a_real_run_is_drawn_when_it_is_reached(visit, analysed_example):
    tab = visit(analysed_example[0] / "report.html")
    show(tab, "timeline")
    assert tab.locator("#figure-matrix svg").count() == 0
    drawn = draw_everything(tab)
    for title in ("loop 1: 80", "Threads (%)", "Iteration boundaries", "Detected period", "Cluster 2", "Sending rank"):
        assert title in drawn
    assert tab.locator("canvas").count() == 0  # no WebGL
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")

    hidden = tab.locator("#calls tr.folded").first
    assert not hidden.is_visible()
    tab.locator("#calls .more").click()
    assert hidden.is_visible()


def test_zoom_hover_and_saving(visit, analysed_example):
    folder, summary = analysed_example
    tab = visit(folder / "report.html")
    show(tab, "timeline")

    def state(name):
        return tab.locator(f"#figure-{name}").evaluate("plot => [plot.layout.xaxis.range, plot.data[0].dx]")

    assert hover_text(tab, "ranks", 0.25, 3).startswith("Rank 3 at 0.2")
    whole, coarse = state("ranks")
    point_at(tab, "ranks", 0.8, 3)
    tab.mouse.down()
    point_at(tab, "ranks", 1.0, 3)
    tab.mouse.up()
    tab.wait_for_selector("#figure-timeline .xtick:has-text('0.9')")
    zoomed, fine = state("ranks")
    assert zoomed == pytest.approx([0.8, 1.0], abs=0.01)
    assert state("timeline")[0] == zoomed
    assert fine == pytest.approx(summary["signals"]["rank_bin_ns"] / 1e9)
    assert fine < coarse / 2
    tab.mouse.dblclick(*point_at(tab, "ranks", 0.9, 3))
    tab.wait_for_selector("#figure-timeline .xtick:has-text('1.4')")
    assert state("ranks") == [whole, coarse]

    def saved(name, form):
        with tab.expect_download() as download:
            tab.locator(f".save[data-figure='{name}'] button[value={form}]").click()
        assert download.value.suggested_filename == f"{name}.{form}"
        return download.value.path().read_bytes()

    picture = saved("ranks", "png")
    assert picture[1:4] == b"PNG"
    assert struct.unpack(">I", picture[16:20])[0] > 2000
    assert "Time (s)" in "".join(ElementTree.fromstring(saved("timeline", "svg")).itertext())
    table = "".join(ElementTree.fromstring(saved("efficiency", "svg")).itertext())
    assert f"{summary['efficiency']['load_balance']:.1%}" in table


def test_the_policy_stops_foreign_script_and_requests(visit, analysed_example):
    tab = visit(analysed_example[0] / "report.html")
    tab.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert tab.evaluate("window.ran") is None
    assert tab.evaluate("fetch('data:,').then(() => 'fetched', () => 'refused')") == "refused"
    assert any("Content Security Policy" in complaint for complaint in visit.complaints)
    visit.complaints.clear()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A sweep over three runs whose file, call and source line names are all hostile, and studies of them."""
    root = tmp_path_factory.mktemp("hostile")
    for number, (ranks, period) in enumerate([(2, "10ms"), (4, "5ms"), (4, "8ms")]):
        trace = root / "traces" / str(number) / f"{HOSTILE_FILE}.prv"
        traceprism.synthesize(trace, ranks=ranks, iterations=12, period=period)
        labels = trace.with_suffix(".pcf")
        labels.write_text(labels.read_text().replace("MPI_", HOSTILE).replace(".c", HOSTILE))
        for path in trace.parent.iterdir():
            os.utime(path, (time.time() - (9 - number) * 86400,) * 2)
    runs = [root / "sweep" / run["folder"] for run in traceprism.sweep(root / "traces", root / "sweep")["runs"]]
    named = [run.rename(root / f"{HOSTILE_FILE}{number}") for number, run in enumerate(runs)]
    traceprism.scaling(named[:2], root / "scaling", predict=8)
    traceprism.compare(named[1:], root / "pair")
    traceprism.compare(named, root / "many")
    return root


@pytest.mark.parametrize(
    ("page", "in_figures"),
    [
        (f"{HOSTILE_FILE}0/report.html", None),
        ("sweep/index.html", None),
        ("scaling/scaling.html", None),
        ("pair/compare.html", HOSTILE[:18]),
        ("many/compare.html", None),
    ],
    ids=["run", "index", "scaling", "pair", "many"],
)
def test_names_stay_text(visit, hostile, page, in_figures):
    parsed, tab = Parsed(hostile / page), visit(hostile / page)
    assert parsed.tags.count("script") == 3
    assert "img" not in parsed.tags
    drawn = draw_everything(tab)
    assert in_figures is None or in_figures in drawn
    assert HOSTILE_FILE in tab.locator("main").inner_text()
    if "index" in page:
        point = parsed.trace("trend")
        assert hover_text(tab, "trend", point["x"][0], point["y"][0]).startswith(f"1/{HOSTILE_FILE}.prv")
    elif "many" not in page:
        assert HOSTILE in tab.locator("main").text_content()
    assert tab.evaluate("window.ran") is None
    assert tab.locator("img, .plot a").count() == 0


def test_sensors_and_periodic_io(visit, tmp_path):
    ms, power, io_call = 10**6, 8, 40000004
    records = [prv.state(0, 0, 1000 * ms)]
    records += [prv.event(0, at * ms, power, 100 + 20 * (at // 50 % 2)) for at in range(0, 1001, 5)]
    records += [
        prv.event(0, (at + late) * ms, io_call, 5 * (not late)) for at in range(50, 1000, 100) for late in (0, 8)
    ]
    trace = prv.write(tmp_path / "app.prv", records)
    trace.with_suffix(".pcf").write_text(f"EVENT_TYPE\n0 {power} <b>$a$%{{y}} power (W)\n")
    settings = traceprism.load_settings(None, [f"metrics.signals=[{power}]", 'metrics.scale={"*power*" = 2}'])
    (sensor,) = traceprism.analyze(trace, tmp_path / "out", settings)["metrics"]["energy"]

    page = Parsed(tmp_path / "out" / "report.html")
    assert "It comes every 100 ms" in page.text
    assert f"{sensor['energy']:.4g} J" in page.text
    assert array(page.trace("metrics", view=1)["y"]).max() == pytest.approx(240)
    assert traceprism.load_settings(None, shlex.split(page.commands[-1])[6::2]).metrics == settings.metrics
    drawn = draw_everything(visit(tmp_path / "out" / "report.html"))
    assert "<b>$a$%{y} power" in drawn
    assert "Frequency (Hz)" in drawn
