"""What the cuts of `analyze` say of themselves: their worst error, their kinds and their ranks."""

import numpy as np
import pytest

import prv
import shapes
import traceprism
from shapes import MS
from traceprism import load_settings
from traceprism.cli.text import cut_line

BODY = [(3 * MS, 0), (0.4 * MS, 1), (1.2 * MS, 2)]


def analysed(folder, steps):
    return traceprism.analyze(prv.write(folder / "t.prv", shapes.records(steps, 0, "callers")[0]), folder / "out")


def useful_by_rank(path):
    states = [line.split(":") for line in path.read_text().splitlines() if line.startswith("1:")]
    rank, begin, end = np.array([(int(s[3]) - 1, int(s[5]), int(s[6])) for s in states if s[7] == "1"]).T
    return np.bincount(rank, end - begin)


def test_a_cut_that_cannot_match_says_how_it_is_off(tmp_path):
    (cut,) = analysed(tmp_path, [(work * pace, site) for pace in (1, 1, 1, 1, 1, 9) for work, site in BODY])["trimmed"]
    assert (cut["matches"], cut["worst_error"]["of"]) == (False, "period")
    assert cut["worst_error"]["error"] == pytest.approx(6 / 14 - 1, abs=0.05)
    assert "NOT a close match: period off by 5" in cut_line(cut)


def test_each_kind_of_iteration_gets_a_cut_and_a_weight(tmp_path):
    trips = [20 if at in (3, 11, 12, 30, 41, 57) else 5 for at in range(60)]
    summary = analysed(tmp_path, [step for count in trips for step in [(5 * MS, 7), (MS, 8), *BODY * count]])
    (cut,) = summary["trimmed"]
    assert [(kind["iterations_like_it"], trips[kind["iteration"] - 1]) for kind in cut["kinds"]] == [(54, 5), (6, 20)]
    assert [kind["weight"] for kind in cut["kinds"]] == pytest.approx([54 * 29 / 2154, 6 * 98 / 2154], abs=0.01)
    weighted = 0
    for kind in cut["kinds"]:
        useful = useful_by_rank(tmp_path / "out" / kind["path"])
        weighted += kind["weight"] * useful.mean() / (kind["end_ns"] - kind["begin_ns"])
    assert weighted == pytest.approx(summary["regions"][0]["efficiency"]["parallel_efficiency"], abs=0.002)


def test_like_iterations_have_no_kinds(tmp_path):
    (cut,) = analysed(tmp_path, BODY * 40)["trimmed"]
    assert (cut["matches"], cut["kinds"], cut["kept_ranks"]) == (True, [], None)


def test_a_wide_run_keeps_weighted_ranks_the_culprit_and_its_partners(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=600, iterations=10, imbalance=0.4, slow_rank=1)
    summary = traceprism.analyze(tmp_path / "t.prv", tmp_path / "out", load_settings(None, ["trim.max_size=200kB"]))
    (cut,), loop = summary["trimmed"], summary["regions"][0]["efficiency"]
    kept, useful = cut["kept_ranks"], useful_by_rank(tmp_path / "out" / cut["path"])
    assert (tmp_path / "out" / cut["path"]).stat().st_size <= 200_000
    assert np.flatnonzero(useful).tolist() == kept["ranks"]
    assert sum(kept["weights"]) == 600 and 300 in kept["culprits"] and {299, 301} <= set(kept["ranks"])
    efficiency = np.average(useful[kept["ranks"]], weights=kept["weights"]) / (cut["end_ns"] - cut["begin_ns"])
    assert efficiency - loop["parallel_efficiency"] == pytest.approx(cut["error"]["parallel_efficiency"], abs=1e-6)
    assert abs(cut["error"]["parallel_efficiency"]) < 0.01


def test_a_few_ranks_that_are_too_large_are_cut_short(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=2, iterations=6, inner=400)
    summary = traceprism.analyze(tmp_path / "t.prv", tmp_path / "out", load_settings(None, ["trim.max_size=30kB"]))
    (cut,) = summary["trimmed"]
    assert cut["bytes"] <= 30_000 and (cut["kept_ranks"], cut["matches"]) == (None, False)
