"""What the summary says of each loop."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest

import prv
import shapes
import traceprism
from shapes import MS
from traceprism import InputError, load_settings
from traceprism.model.results.structure import main_loop
from traceprism.structure.sampling import sampling_plan

BODY = [(3 * MS, 0), (0.4 * MS, 1), (1.2 * MS, 2)]


def analysed(folder, records, *overrides):
    summary = traceprism.analyze(prv.write(folder / "t.prv", records), folder / "out", load_settings(None, overrides))
    return summary, pq.read_table(folder / "out/iterations.parquet").to_pydict()


def as_call(records, times, step, kind, state):
    """Turns rank 0's burst in `step` into a flush or an I/O call."""
    burst = next(record for record in records if record[:6] == prv.state(0, times[step], 0)[:6])
    records.remove(burst)
    records += [prv.state(0, *burst[5:7], state), prv.event(0, burst[5], kind, 1), prv.event(0, burst[6], kind, 0)]


def test_perturbed_iterations_are_flagged_and_kept_out_of_the_cut(tmp_path):
    steps = [(2 * MS, 0), (0.5 * MS, 1), (1 * MS, 2)] * 1000 + [(90 * MS, 8)]
    for iteration in (100, 300, 700):
        steps[3 * iteration + 1] = (9 * MS, 1)
    records, times = shapes.records(steps, 0, "callers")
    held_up = next(record for record in records if record[:6] == prv.state(1, times[2101], 0)[:6])
    records[records.index(held_up)] = prv.state(1, times[2101], times[2101] + int(0.5 * MS))
    as_call(records, times, 301, 40000003, 12)
    as_call(records, times, 901, 40000004, 12)
    as_call(records, times, 3000, 40000004, 12)
    summary, rows = analysed(tmp_path, records)
    (region,), (cut,) = summary["regions"], summary["trimmed"]
    assert {at: cause for at, cause in enumerate(rows["perturbation"]) if cause} == {
        100: "flush",
        300: "io",
        700: "noise",
    }
    assert (region["iterations"], region["drifts"], cut["perturbed_iterations"]) == (1000, False, 0)
    assert min(cut["reduction"], cut["time_reduction"]) >= 100
    assert [phase["kind"] for phase in summary["phases"]] == ["loop", "output"]
    assert {"call sequence", "autocorrelation of burst_length", "2 of 2 threads read"} <= set(region["evidence"])
    assert region["confidence"] > 0.95


def test_drift_is_measured(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", drift=0.4, ranks=2)
    (region,) = traceprism.analyze(tmp_path / "t.prv", tmp_path / "out")["regions"]
    assert (region["drifts"], region["drift"]) == (True, pytest.approx(1.2 / 0.8 - 1, abs=0.03))


def test_a_period_that_collapses_drifts_by_less_than_all_of_it(tmp_path):
    steps = [(work * pace, site) for pace in np.geomspace(50, 1, 40) for work, site in BODY]
    (region,) = analysed(tmp_path, shapes.records(steps, 0, "callers")[0])[0]["regions"]
    assert (region["drifts"], region["drift"]) == (True, pytest.approx(1 / 50 - 1, abs=0.005))


def test_each_slow_iteration_has_its_cause(tmp_path):
    def step(trips=6, extra=(), pace=1):
        return [(2 * MS * pace, 3), (MS * pace, 4), *[(MS * pace, 5), (0.2 * MS * pace, 6)] * trips, *extra]

    iterations = [step() for _ in range(60)]
    iterations[10], iterations[45] = step(trips=17), step(pace=2)
    iterations[30] = step(extra=[(MS, site) for site in range(10, 22)])
    summary, rows = analysed(tmp_path, shapes.records([part for one in iterations for part in one], 0, "callers")[0])
    causes = {at: cause for at, cause in enumerate(rows["slow_because"][:60]) if cause}
    assert causes == {10: "inner_iterations", 30: "calls", 45: "computation"}
    assert (rows["inner_iterations"][9:11], rows["calls"][9:11], any(rows["perturbed"])) == ([6, 17], [14, 36], False)
    assert rows["excess_ns"][10] == pytest.approx(11 * 1.2 * MS, rel=0.05)
    assert summary["findings"][0]["kind"] == "extra_work"


def test_nothing_rests_on_a_doubtful_cycle(tmp_path):
    summary, _ = analysed(tmp_path, shapes.records([*BODY * 50, (0.01 * MS, 9)] * 10, 0, "callers")[0])
    assert [(region["iterations"], region["doubtful"]) for region in summary["regions"]] == [(10, True), (500, False)]
    assert main_loop(summary["regions"])["id"] == 2
    assert [cut["region"] for cut in summary["trimmed"]] == [2]


def side_by_side(*programs):
    """Records of programs of (steps, ranks), each on the next ranks."""
    records, first = [], 0
    for steps, ranks in programs:
        found = shapes.records(steps, first, "callers", ranks)[0]
        records += [(record[0], record[1] + first, record[2], record[3] + first, *record[4:]) for record in found]
        first += ranks
    return records


@pytest.mark.parametrize("sites", [(10, 11), (0, 1)])
def test_coupled_programs_have_a_loop_each_with_its_ranks(tmp_path, sites):
    ocean = [(9 * MS, sites[0]), (2.5 * MS, sites[1]), (0.001 * MS, sites[0] + 2)] * 40
    summary, _ = analysed(tmp_path, side_by_side((BODY * 100, 4), (ocean, 2)))
    found = [(region["iterations"], region["ranks"], region["parent"]) for region in summary["regions"]]
    assert found == [(100, "0-3", None), (40, "4-5", None)]
    assert all(region["efficiency"]["parallel_efficiency"] > 0.95 for region in summary["regions"])
    assert main_loop(summary["regions"])["ranks"] == "0-3"
    assert [cut["region"] for cut in summary["trimmed"]] == [1, 2]
    assert all(a["end_ns"] == b["begin_ns"] for a, b in itertools.pairwise(summary["phases"]))


def test_ranks_with_other_code_in_the_same_step_share_its_loop(tmp_path):
    records, times = shapes.records(BODY * 100, 0, "callers", 3)
    for begin, end in itertools.pairwise(times[::3].tolist()):
        third = (end - begin) // 3
        records += [prv.state(3, begin, begin + third)]
        for time, line in ((begin + third, 50), (begin + 2 * third, 51)):
            records += [prv.event(3, time, prv.P2P, 2, prv.LINE, line), prv.event(3, time + third - 1, prv.P2P, 0)]
    (region,) = analysed(tmp_path, records)[0]["regions"]
    groups = {group["ranks"]: group["efficiency"]["parallel_efficiency"] for group in region["groups"]}
    assert (region["ranks"], groups) == (
        None,
        {"0-2": pytest.approx(0.98, abs=0.02), "3": pytest.approx(1 / 3, abs=0.01)},
    )


def test_a_marker_event_overrules_the_detector_and_keeps_the_loops_inside(tmp_path):
    records, times = shapes.records([(2 * MS, 0), (0.5 * MS, 1)] * 60, 0, "callers")
    marks = times[[4, 30, 44, 80, 110]].tolist()
    records += [prv.event(1, time, 1000, number) for time, number in zip(marks, [1, 2, 3, 4, 0], strict=True)]
    summary, rows = analysed(tmp_path, records, "structure.marker=1000")
    outer, inner = summary["regions"]
    assert [*rows["begin_ns"][:4], outer["end_ns"]] == marks
    assert (outer["evidence"][0], outer["iterations"], inner["iterations"]) == ("marker event", 4, 53)
    with pytest.raises(InputError, match="no event of type 1001"):
        analysed(tmp_path, records, "structure.marker=1001")


def measured(instructions, length):
    each = np.full(len(instructions), float(length))
    times = {"runtime_ns": each, "useful_total_ns": each, "mpi_ns": 0 * each, "io_ns": 0 * each}
    return times | {"useful_instructions": instructions, "useful_cycles": each}


def test_sampling_whole_periods_beats_intervals_that_fall_in_step_with_them():
    waveform = np.tile(np.r_[np.full(64, 30.0), np.full(64, 10.0)], 32)
    plan = sampling_plan(measured(waveform.reshape(32, -1).sum(axis=1), 1280), measured(waveform, 10), None)
    assert (plan["metric"], plan["every_iterations"], plan["error"]) == ("ipc", 32, 0)
    assert plan["frequency_hz"] == pytest.approx(1e9 / (32 * 1280))
    assert plan["systematic_error"] == pytest.approx(0.5)


def test_a_loop_that_varies_more_is_sampled_more_often():
    rng = np.random.default_rng(0)
    runs = [measured(rng.normal(20, 20 * variation, 4096), 10) for variation in (0.02, 0.06)]
    calm, wild = (sampling_plan(run, run, None) for run in runs)
    assert 4096 / calm["every_iterations"] == pytest.approx((1.96 * 2) ** 2, rel=0.1)
    assert 4096 / wild["every_iterations"] == pytest.approx((1.96 * 6) ** 2, rel=0.1)
    assert max(calm["error"], wild["error"]) < 0.01


def test_a_loop_longer_than_a_batch_gives_the_same_table_and_a_true_cut(tmp_path, monkeypatch):
    traceprism.synthesize(tmp_path / "t.prv", ranks=3, iterations=400, inner=5, drift=0.3)
    whole = traceprism.analyze(tmp_path / "t.prv", tmp_path / "whole")
    monkeypatch.setattr("traceprism.efficiency.measure.BATCH_ROWS", 150)
    monkeypatch.setattr("traceprism.structure.iterations._GROUP_ROWS", 64)
    monkeypatch.setattr("traceprism.cuts.cutter._SEARCHED", 100)
    batched = traceprism.analyze(tmp_path / "t.prv", tmp_path / "batched")
    assert [own["efficiency"] for own in batched["regions"]] == [own["efficiency"] for own in whole["regions"]]
    rows, expected = (pq.read_table(tmp_path / name / "iterations.parquet") for name in ("batched", "whole"))
    assert rows.equals(expected)
    cut = batched["trimmed"][0]
    assert 150 < cut["first_iteration"] <= 250
    assert rows["begin_ns"][cut["first_iteration"] - 1].as_py() == cut["begin_ns"]
