"""Planted shapes through the whole detector."""

import numpy as np
import pytest

import prv
import shapes
import stored
from shapes import MS
from traceprism.settings.model import StructureSettings
from traceprism.structure import detect
from traceprism.structure.loops import Evidence

DETAILS = ["callers", "calls", "states", "bursts"]
BODY = [(3 * MS, 0), (0.4 * MS, 1), (1.2 * MS, 2)]


def found(folder, steps, detail, seed=0, **settings):
    records, times = shapes.records(steps, seed, detail)
    return detect.detect_loops(*stored.derived(folder, records), StructureSettings(**settings)).loops, times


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
        assert outline(loops) == [5]

    @pytest.mark.parametrize("scale", [1e-2, 1e5])
    def test_microseconds_or_minutes(self, tmp_path, detail, scale):
        loops, _ = found(tmp_path, setup(scale=3 * MS * scale) + repeated(BODY, [scale] * 50), detail)
        assert outline(loops) == [50]

    def test_a_loop_in_the_last_hundredth(self, tmp_path, detail):
        loops, times = found(tmp_path, setup(500, 28 * MS) + repeated(BODY, [1] * 50), detail)
        assert outline(loops) == [50]
        assert loops[0].begin[0] == times[500] > 0.985 * times[-1]

    def test_a_shrinking_period(self, tmp_path, detail):
        loops, _ = found(tmp_path, setup() + repeated(BODY, np.linspace(3, 0.3, 60) ** 2), detail)
        assert outline(loops) == [60]

    def test_two_loops_in_a_row(self, tmp_path, detail):
        second = [(5 * MS, 3), (0.2 * MS, 4), (9 * MS, 5), (0.9 * MS, 6), (2 * MS, 7)]
        loops, _ = found(
            tmp_path, setup() + repeated(BODY, [1] * 70) + setup(5, seed=8) + repeated(second, [1] * 30), detail
        )
        assert outline(loops) == [70, 30]

    def test_a_solver_nested_in_a_time_step(self, tmp_path, detail):
        step = [(30 * MS, 3), (7 * MS, 4), *BODY * 12]
        loops, _ = found(tmp_path, setup() + repeated(step, [1] * 20), detail)
        assert outline(loops) == [(20, [240])]

    def test_a_solver_whose_trip_count_varies(self, tmp_path, detail):
        trips = np.random.default_rng(2).integers(12, 21, 20).tolist()
        steps = [step for count in trips for step in [(30 * MS, 3), (7 * MS, 4), *BODY * count]]
        loops, _ = found(tmp_path, setup() + repeated(steps, [1]), detail)
        assert outline(loops) == [(20, [sum(trips)])]


def test_a_check_every_so_many_steps_is_not_a_loop_level(tmp_path):
    loops, _ = found(tmp_path, setup() + repeated([*BODY * 50, (0.01 * MS, 9)], [1] * 10), "callers")
    assert outline(loops) == [500]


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
    (loop,) = detect.detect_loops(*stored.derived(tmp_path, records), StructureSettings()).loops
    assert loop.evidence == Evidence.SIGNAL
    assert len(loop) >= 38 and (np.diff(np.searchsorted(starts, loop.middle)) == 1).all()
    assert (
        shapes.boundary_hits(np.array(starts), np.r_[loop.begin, loop.end[-1]]) >= 0.8
    )  # a noisy waveform times them less well


def test_the_first_rank_need_not_take_part(tmp_path):
    records, times = shapes.records(repeated(BODY, [1] * 30), 0, "callers", ranks=3)
    master = [prv.state(0, begin, begin + 5) for begin in np.random.default_rng(0).integers(0, times[-1], 50).tolist()]
    records = [record for record in records if record[3] != 1] + master
    assert outline(detect.detect_loops(*stored.derived(tmp_path, records), StructureSettings()).loops) == [30]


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


@pytest.mark.parametrize("costs", [(0.001, 10), (10, 0.001)])
def test_a_level_that_only_one_window_accepts_spans_both(tmp_path, monkeypatch, costs):
    """A check after every 20 steps is a level only where it takes some time."""
    cheap, dear = ([*BODY * 20, (cost * MS, 3)] for cost in sorted(costs))
    assert outline(found(tmp_path, repeated(cheap, [1] * 20), "callers")[0]) == [400]
    halves = (cheap, dear) if costs[0] < costs[1] else (dear, cheap)
    steps = [step for half in halves for step in repeated(half, [1] * 20)]
    monkeypatch.setattr(detect, "WINDOW_TOKENS", len(steps) // 2)
    (loop,), _ = found(tmp_path, steps, "callers")
    assert (len(loop), *map(len, loop.children)) == pytest.approx((40, 800), abs=2)
