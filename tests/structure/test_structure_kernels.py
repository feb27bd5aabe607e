import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from traceprism.structure import criterion
from traceprism.structure.alignment import align
from traceprism.structure.markers import in_rhythm
from traceprism.structure.sequence import ProgramClock, Sequence
from traceprism.structure.spectral import active_stretches, closing, main_period, signal_loops


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_alignment_finds_the_cheapest_path(seed):
    rng = np.random.default_rng(seed)
    series, template, weight = rng.normal(size=6), rng.normal(size=4), rng.uniform(0.5, 3, 4)

    def cost(path):
        steps = np.diff(path) % 4
        errors = np.minimum((series - template[path]) ** 2 * weight[path], 6).sum()
        return np.inf if (steps == 3).any() else errors + 0.7 * (steps != 1).sum()

    cheapest = min(cost(np.array(path)) for path in itertools.product(range(4), repeat=6))
    assert cost(align(series, template, weight, 0.7)) == pytest.approx(cheapest)


@given(st.lists(st.integers(0, 3), min_size=4, max_size=300), st.data())
def test_a_link_counts_the_edges_taken_once_in_both_segments(tokens, data):
    time = np.arange(len(tokens))
    sequence = Sequence.of_calls(np.array(tokens), time, time, 0)
    marks = np.array(sorted(data.draw(st.sets(st.integers(0, len(tokens) - 1), min_size=3, max_size=12))), np.int32)
    edges = [Counter(itertools.pairwise(tokens[first : end + 1])) for first, end in itertools.pairwise(marks)]
    expected = [
        criterion.SHARED_EDGE_BITS * max(sum(a[edge] == b[edge] == 1 for edge in a) - 1, 0) - len(a.keys() ^ b.keys())
        for a, b in itertools.pairwise(edges)
    ]
    assert criterion.flow_bits(marks, sequence.edges, 1)[1:] == pytest.approx(expected, abs=1e-4)
    prints = sequence.fingerprints(marks)
    assert (prints == prints[:, None]).tolist() == [[a == b for a in edges] for b in edges]


def test_chance_saves_no_bits():
    """Under the null the odds average at most 1, so no run of links can be expected to gain."""
    rng = np.random.default_rng(0)
    for mean in (2, 5, 50):
        assert np.mean(2.0 ** criterion.size_bits(rng.geometric(1 / mean, 50_000).astype(np.int32))) < 1.15
    assert np.mean(2.0 ** criterion.duration_bits(rng.integers(500, 1500, 50_000))) < 1


def test_a_run_bridges_a_small_loss_and_not_a_large_one():
    bits = np.array([0, -4, 9, 9, -4, 9, *[-4] * 7, 30, 30, -1], np.float32)
    assert criterion.gaining_runs(bits).tolist() == [-1, *[0] * 5, *[-1] * 6, 1, 1, 1, -1]


def test_a_rhythm_is_carried_over_a_false_mark_and_a_missing_one():
    marks, mended = in_rhythm(np.array([0, 4, 8, 9, 12, 16, 24, 28, 32], np.int32))
    assert (marks.tolist(), marks[mended].tolist()) == (list(range(0, 33, 4)), [12, 20])


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 6))
def test_closing_equals_dilation_then_erosion(mask, width):
    expected = ndimage.binary_closing(np.pad(mask, 8), np.ones(width + 1))[8:-8]
    assert closing(np.array(mask), width).tolist() == expected.tolist()


def test_the_program_clock_stops_during_pauses():
    clock = ProgramClock.without(np.array([10, 12, 30]), np.array([15, 14, 40]))
    assert clock.from_trace(np.array([5, 10, 13, 15, 20, 45])).tolist() == [5, 10, 10, 10, 15, 30]
    assert clock.to_trace(np.array([5, 10, 15, 30])).tolist() == [5, 15, 20, 45]


def test_wavelet_and_autocorrelation_find_the_phase_and_its_period():
    signal = np.r_[np.ones(3000), np.tile(np.r_[np.ones(31), np.zeros(20)], 40), np.zeros(2000)]
    ((first, end),) = active_stretches(signal)
    assert abs(first - 3000) < 102 and abs(end - 5040) < 102
    assert main_period(signal[first:end], 8)[0] == 51
    assert main_period(np.random.default_rng(0).normal(size=4000).cumsum(), 8) is None


def test_a_flush_does_not_break_a_loop_in_a_signal():
    signal = np.insert(np.tile(np.r_[np.ones(31), np.zeros(20)], 40), 1000, np.full(700, np.inf))
    (loop,) = signal_loops(signal, np.isinf(signal), np.arange(len(signal) + 1), 8)
    assert len(loop) in (38, 39)  # between like edges
    assert sorted(loop.duration)[-2:] == pytest.approx([51, 751], abs=1)
