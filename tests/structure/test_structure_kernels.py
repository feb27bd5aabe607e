import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from traceprism.structure import kernels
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
    assert cost(kernels.align(series, template, weight, 0.7)) == pytest.approx(cheapest)


@given(st.lists(st.integers(0, 3), min_size=4, max_size=300), st.data())
def test_segments_are_described_by_their_content(tokens, data):
    time = np.arange(len(tokens))
    sequence = Sequence.of_calls(np.array(tokens), time, time, 0)
    marker = np.array(sorted(data.draw(st.sets(st.integers(0, len(tokens) - 1), min_size=2, max_size=12))))
    hashes, sets = np.empty(len(marker) - 1, np.uint64), np.empty((len(marker) - 1, 4), np.uint64)
    kernels.describe_segments(marker, sequence.prefix_hash, sequence.edges, hashes, sets)
    segments = [tokens[first:end] for first, end in itertools.pairwise(marker)]
    assert [[a == b for a in segments] for b in segments] == (hashes == hashes[:, None]).tolist()
    edges = set(itertools.pairwise(tokens[marker[0] : marker[1] + 1]))
    assert sum(int(word).bit_count() for word in sets[0]) == len(edges)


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
