"""Planted shapes through the whole detector."""

import numpy as np
import pytest

import prv
import shapes
import stored
from shapes import MS
from traceprism.model.results.structure import SURE
from traceprism.settings.model import StructureSettings
from traceprism.structure import detect
from traceprism.structure.loops import Evidence

USER_FUNCTION, FILE_IO = 60000019, 40000004
DETAILS = ["callers", "calls", "states", "bursts"]
BODY = [(3 * MS, 0), (0.4 * MS, 1), (1.2 * MS, 2)]


def loops_in(folder, records, **settings):
    (program,) = detect.detect_loops(*stored.derived(folder, records), StructureSettings(**settings))
    return program.loops


def found(folder, steps, detail, seed=0, **settings):
    records, times = shapes.records(steps, seed, detail)
    return loops_in(folder, records, **settings), times


def repeated(body, paces, seed=0, jitter=0.03):
    rng = np.random.default_rng(seed)
    return [(work * pace * rng.lognormal(0, jitter), site) for pace in paces for work, site in body]


def outline(loops):
    return [(len(loop), outline(loop.children)) if loop.children else len(loop) for loop in loops]


def setup(count=6, scale=3 * MS, seed=5):
    return shapes.unstructured(np.random.default_rng(seed), count, scale)


def test_runs_without_a_loop_are_reported_as_such(tmp_path):
    alarms = [seed for seed in range(200) if found(tmp_path, shapes.aperiodic(seed), DETAILS[seed % 4], seed)[0]]
    assert len(alarms) <= 2, alarms


@pytest.mark.parametrize("detail", DETAILS[:3])
def test_boundaries_follow_jitter_and_drift(tmp_path, detail):
    hits = []
    for seed in range(40):
        steps, firsts = shapes.planted(seed, jitter=0.1, drift=0.2)
        loops, times = found(tmp_path, steps, detail, seed)
        hits.append(
            max((shapes.boundary_hits(times[firsts], np.r_[own.begin, own.end[-1]]) for own in loops), default=0)
        )
    assert np.mean(hits) >= 0.95


@pytest.mark.parametrize("detail", DETAILS)
class TestShapes:
    def test_five_iterations(self, tmp_path, detail):
        loops, _ = found(tmp_path, setup(2, 9 * MS) + repeated(BODY, [1] * 5, jitter=0.01) + setup(1), detail)
        assert outline(loops) == [pytest.approx(5, abs=int(detail == "calls"))]  # the set-up has the same few calls

    @pytest.mark.parametrize("scale", [1e-2, 1e5])
    def test_microseconds_or_minutes(self, tmp_path, detail, scale):
        loops, _ = found(tmp_path, setup(scale=3 * MS * scale) + repeated(BODY, [scale] * 50), detail)
        assert outline(loops) == [50]

    def test_a_loop_in_the_last_hundredth(self, tmp_path, detail):
        loops, times = found(tmp_path, setup(500, 28 * MS) + repeated(BODY, [1] * 50), detail)
        assert outline(loops) == [pytest.approx(50, abs=int(detail != "callers"))]
        assert loops[0].begin[0] == pytest.approx(times[500], abs=5 * MS * (detail != "callers"))
        assert times[500] > 0.985 * times[-1]

    def test_a_shrinking_period(self, tmp_path, detail):
        loops, _ = found(tmp_path, setup() + repeated(BODY, np.linspace(3, 0.3, 60) ** 2), detail)
        assert outline(loops) == [pytest.approx(60, abs=int(detail in ("states", "bursts")))]

    def test_two_loops_in_a_row(self, tmp_path, detail):
        second = [(5 * MS, 3), (0.2 * MS, 4), (9 * MS, 5), (0.9 * MS, 6), (2 * MS, 7)]
        loops, _ = found(
            tmp_path, setup() + repeated(BODY, [1] * 70) + setup(5, seed=8) + repeated(second, [1] * 30), detail
        )
        assert outline(loops) == [pytest.approx(70, abs=int(detail in ("states", "bursts"))), 30]

    def test_a_solver_nested_in_a_time_step(self, tmp_path, detail):
        step = [(30 * MS, 3), (7 * MS, 4), *BODY * 12]
        loops, _ = found(tmp_path, setup() + repeated(step, [1] * 20), detail)
        assert outline(loops) == [(20, [240])]

    def test_a_solver_whose_trip_count_varies(self, tmp_path, detail):
        trips = np.random.default_rng(2).integers(12, 21, 20).tolist()
        steps = [step for count in trips for step in [(30 * MS, 3), (7 * MS, 4), *BODY * count]]
        loops, _ = found(tmp_path, setup() + repeated(steps, [1]), detail)
        assert outline(loops) == [(20, [sum(trips)])]


def test_a_check_every_so_many_steps_is_a_doubtful_level(tmp_path):
    (cycle,), _ = found(tmp_path, setup() + repeated([*BODY * 50, (0.01 * MS, 9)], [1] * 10), "callers")
    assert outline([cycle]) == [(10, [500])]
    assert cycle.confidence < SURE <= cycle.children[0].confidence


def test_a_branch_taken_at_random_is_no_level(tmp_path):
    rng = np.random.default_rng(1)
    steps = [step for _ in range(300) for step in BODY + [(0.3 * MS, 7), (0.1 * MS, 8)] * (rng.random() < 0.04)]
    assert outline(found(tmp_path, setup() + repeated(steps, [1]), "callers")[0]) == [300]


def test_a_report_that_cuts_across_a_cycle_is_no_level(tmp_path):
    rebuild, report = [(9 * MS, 5), (MS, 6), (MS, 7)], [(0.01 * MS, 8), (0.01 * MS, 9)]
    steps = [step for at in range(1, 601) for step in BODY + rebuild * (at % 20 == 0) + report * (at % 50 == 0)]
    loops, _ = found(tmp_path, repeated(steps, [1]), "callers")
    assert [len(loop) for top in loops for loop in top.walk() if loop.confidence >= SURE] == [30, 600]


@pytest.mark.parametrize("ripple", [1.003, 3])
def test_timing_adds_no_level_around_steps_that_compute(tmp_path, ripple):
    steps = repeated(BODY, ([1] * 19 + [ripple]) * 10, jitter=0)
    assert outline(found(tmp_path, steps, "callers")[0]) == [200]


def test_the_same_calls_at_very_uneven_times_are_one_loop(tmp_path):
    paces = np.random.default_rng(0).lognormal(0, 1.2, 400) * np.repeat([1, 8, 0.5, 3], 100)
    assert outline(found(tmp_path, setup() + repeated(BODY, paces), "callers")[0]) == [400]


def test_one_long_checkpoint_does_not_split_a_loop(tmp_path):
    checkpoint = [(10 * MS, site) for site in range(20, 32)]
    steps = repeated(BODY, [1] * 40) + checkpoint + repeated(BODY, [1] * 60, seed=1)
    assert outline(found(tmp_path, steps, "callers")[0]) == [100]


def test_loops_in_a_row_are_told_apart_by_their_sites(tmp_path):
    wrong = 0
    for seed in range(20):
        steps, counts = shapes.in_a_row(seed)
        wrong += outline(found(tmp_path, steps, "callers", seed)[0]) != counts
    assert wrong <= 1


def test_two_loops_that_call_one_function_are_two_loops(tmp_path):
    halo = [(MS, site) for site in range(10, 18)]
    steps = repeated([*halo, (MS, 1), (MS, 2)], [1] * 40) + repeated([*halo, (MS, 3), (MS, 4)], [1] * 60)
    assert outline(found(tmp_path, steps, "callers")[0]) == [40, 60]


def test_solves_back_to_back_are_told_apart_without_call_sites(tmp_path):
    exchange = [(0.01 * MS, 0), (0.01 * MS, 1), (0.01 * MS, 3)]
    solve = [(2 * MS, 0), *exchange[1:], *exchange * 3] * 25 + exchange
    (solves,), _ = found(tmp_path, repeated(solve, [1] * 12), "calls")
    assert (len(solves), len(solves.children[0])) == (12, 300)


def test_recursion_is_no_loop(tmp_path):
    records, times = shapes.records(repeated([(5 * MS, 2)], [1] * 10), 0, "callers", ranks=1)
    for begin in times[:-1].tolist():
        records += [prv.event(0, begin + 10_000 * (depth + 1), USER_FUNCTION, 1) for depth in range(20)]
        records += [prv.event(0, begin + 10_000 * (depth + 300), USER_FUNCTION, 0) for depth in range(20)]
    assert outline(loops_in(tmp_path, records)) == [10]


def test_a_run_of_writes_is_no_loop(tmp_path):
    records, times = shapes.records(repeated(BODY, [1] * 30), 0, "callers", ranks=1)
    for begin in range(times[-1], times[-1] + 500 * 100_000, 100_000):
        records += [prv.state(0, begin, begin + 20_000), prv.event(0, begin + 20_000, FILE_IO, 5)]
        records += [prv.event(0, begin + 100_000, FILE_IO, 0)]
    assert outline(loops_in(tmp_path, records)) == [30]


def test_a_loop_that_only_the_signals_show(tmp_path):
    """Each iteration is a stretch of short bursts and one of waiting, both of a random number of pieces."""
    rng, records, starts = np.random.default_rng(0), [], [0]
    for pace in np.linspace(0.85, 1.15, 40) * rng.lognormal(0, 0.05, 40):
        for rank in range(6):
            cuts = np.sort(rng.integers(0, int(6 * MS * pace), 2 * rng.integers(10, 40))).reshape(-1, 2) + starts[-1]
            late = np.sort(rng.integers(int(6 * MS * pace), int(10 * MS * pace), rng.integers(10, 40))) + starts[-1]
            records += [
                prv.state(rank, begin, end)
                for begin, end in [*cuts.tolist(), *zip(late.tolist(), (late + 1).tolist(), strict=True)]
            ]
        starts.append(starts[-1] + int(10 * MS * pace) + 1)
    (loop,) = loops_in(tmp_path, records)
    assert loop.evidence == Evidence.SIGNAL
    assert len(loop) >= 38 and (np.diff(np.searchsorted(starts, loop.middle)) == 1).all()
    assert (
        shapes.boundary_hits(np.array(starts), np.r_[loop.begin, loop.end[-1]]) >= 0.8
    )  # a noisy waveform times them less well


def test_the_first_rank_need_not_take_part(tmp_path):
    records, times = shapes.records(repeated(BODY, [1] * 30), 0, "callers", ranks=3)
    master = [prv.state(0, begin, begin + 5) for begin in np.random.default_rng(0).integers(0, times[-1], 50).tolist()]
    records = [record for record in records if record[3] != 1] + master
    assert outline(loops_in(tmp_path, records)) == [30]


@pytest.mark.parametrize(
    ("detail", "step", "expected"),
    [("callers", BODY, [900]), ("states", BODY, [900]), ("callers", [(30 * MS, 3), *BODY * 9], [(900, [8100])])],
)
def test_a_long_sequence_is_read_in_windows(tmp_path, monkeypatch, detail, step, expected):
    steps = repeated(step, [1] * 900)
    monkeypatch.setattr(detect, "WINDOW_TOKENS", len(steps) // 6)
    loops, times = found(tmp_path, steps, detail)
    assert outline(loops) == expected
    assert shapes.boundary_hits(times[:: len(step)], loops[0].begin) >= 0.99


def test_a_loop_whose_pace_changes_at_a_window_edge_is_one_loop(tmp_path, monkeypatch):
    steps = repeated(BODY, [1] * 300 + [2] * 300)
    monkeypatch.setattr(detect, "WINDOW_TOKENS", len(steps) // 2)
    (loop,), _ = found(tmp_path, steps, "callers")
    assert len(loop) == pytest.approx(600, abs=1)


def test_a_cycle_that_only_one_window_shows_is_given_up(tmp_path, monkeypatch):
    steps = repeated([*BODY * 20, (10 * MS, 3)], [1] * 20) + repeated(BODY, [1] * 406)
    monkeypatch.setattr(detect, "WINDOW_TOKENS", len(steps) // 2 + 1)
    (loop,), _ = found(tmp_path, steps, "callers")
    assert (len(loop), loop.children) == (pytest.approx(806, abs=3), ())
