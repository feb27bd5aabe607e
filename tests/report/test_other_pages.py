"""The pages of studies and sweeps, without a browser."""

from urllib.parse import unquote

import pytest

import traceprism
from report.pages import Parsed
from traceprism.batch import catalogue
from traceprism.report import index
from traceprism.settings.batch import SweepSettings

DAY = 86400 * 10**9


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    for ranks in (2, 4, 8):
        period = f"{24 // ranks}ms"
        traceprism.synthesize(
            folder / f"app #{ranks}.prv", ranks=ranks, iterations=10, period=period, imbalance=ranks / 20
        )
    return sorted(folder.glob("*.prv"))


def leads_to_reports(page, folder):
    return [(folder / unquote(link)).is_file() for link in page.links if link.endswith("report.html")]


def test_a_scaling_page_draws_the_study_and_leads_to_its_runs(traces, tmp_path):
    study = traceprism.scaling(traces, tmp_path, predict=16)
    page = Parsed(tmp_path / "scaling.html")
    assert study["limit"]["text"] in page.text
    assert page.trace("speedup", "Measured")["y"] == [run["speedup"] for run in study["runs"]]
    assert page.trace("speedup", "Predicted")["y"] == [study["predictions"][0]["speedup"]]
    assert page.trace("factors", "Load balance")["y"] == [run["load_balance"] for run in study["runs"]]
    assert leads_to_reports(page, tmp_path) == [True] * 3
    assert "--predict=16" in page.commands[0]


def test_a_comparison_shows_what_changed(traces, tmp_path):
    difference = traceprism.compare(traces[:2], tmp_path)["difference"]
    page = Parsed(tmp_path / "compare.html")
    assert difference["text"] in page.text
    bars = page.trace("changes", view=1)["x"]
    assert sum(bars) * 1e6 == pytest.approx(difference["change_ns"])
    assert leads_to_reports(page, tmp_path) == [True] * 2


def row(day, period_ms=10, **fields):
    figures = {"ranks": 4, "threads": 4, "runtime_ns": 10**9, "period_ns": period_ms * 1e6, "parallel_efficiency": 0.9}
    names = {"trace": f"/t/app-{day}.prv", "program": "app", "folder": f"runs/{day}", "status": catalogue.DONE}
    return dict.fromkeys(catalogue.SCHEMA.names) | {"modified_ns": day * DAY} | figures | names | fields


def index_page(folder, runs):
    catalogue.flag_regressions(runs, SweepSettings())
    catalogue.write_catalogue(folder, runs)
    index.write_index_page(folder / "index.html")
    return Parsed(folder / "index.html")


def test_the_index_shows_trends_regressions_and_failures(tmp_path):
    odd = [row(3, 99, salvaged="cut off at line 7"), row(4, status=catalogue.FAILED, error="not a trace")]
    page = index_page(tmp_path, [row(5, 13), row(1), row(2), *odd])
    assert "regression for app on 4 ranks (time per iteration up 30%)" in page.text
    assert "Partial: cut off at line 7" in page.text
    assert "not a trace" in page.text
    times, _, flagged, _ = page.figures["trend"][0]["data"]
    assert times["y"] == [10, 10, 13]
    assert (flagged["x"], flagged["y"]) == (["1970-01-06 00:00"], [13])
    assert "./runs/4/report.html" not in page.links


def test_the_index_of_an_empty_or_a_long_catalogue(tmp_path):
    assert "No finished trace" in index_page(tmp_path, []).text
    page = index_page(tmp_path, [row(day) for day in range(2000)])
    assert len(page.links) == index._LISTED
    assert page.links[0] == "./runs/1999/report.html"
    assert len(page.trace("trend")["x"]) == index._POINTS
