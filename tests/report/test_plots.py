from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from traceprism.report import plots
from traceprism.report.periodicity import scalogram
from traceprism.report.reducing import Envelope, block_means, extremes

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "usual": np.eye(3),
    "protan": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deutan": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
    "tritan": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
}
VALUES = st.lists(st.integers(-99, 99) | st.just(np.nan), min_size=1, max_size=60).map(lambda own: np.array(own, float))


def lab(colour, vision):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = (np.array(VISION[vision]) @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)).clip(
        0, 1
    )
    xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]) @ linear
    x, y, z = np.cbrt(xyz / [0.9505, 1, 1.089])
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def least_distance(colours, vision):
    return min(np.linalg.norm(lab(a, vision) - lab(b, vision)) for a, b in combinations(colours, 2))


@pytest.mark.parametrize("vision", VISION)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    assert least_distance([*plots.COLOURS, plots.SOFT, plots.GREY], vision) > 12
    assert least_distance(plots.GRADES.values(), vision) > 12
    for scale in (plots.BLUES, plots.LIGHT_BLUES, plots.ORANGES):
        assert (np.diff([lab(colour, vision)[0] for _, colour in scale]) < -10).all()


def test_the_measure_of_colours_rejects_plain_red_and_green():
    assert least_distance(["#d62728", "#2ca02c"], "deutan") < 12 < least_distance(["#d62728", "#2ca02c"], "usual")


@given(VALUES, st.integers(1, 70))
def test_block_means(values, size):
    blocks = [values[at : at + size] for at in range(0, len(values), size)]
    expected = [np.nan if np.isnan(block).all() else np.nanmean(block) for block in blocks]
    np.testing.assert_allclose(block_means(values, size), expected)
    np.testing.assert_allclose(block_means(np.column_stack([values, values]), size, axis=0)[:, 1], expected)


@given(VALUES, st.integers(2, 20))
def test_extremes_are_few_and_hold_the_least_and_greatest(values, most):
    kept = extremes(values, most)
    assert len(kept) <= most
    assert (np.diff(kept) > 0).all()
    known = values[~np.isnan(values)]
    assert not len(known) or {known.min(), known.max()} <= set(values[kept])


def test_the_scalogram_follows_a_period_that_changes():
    time = np.arange(4096)
    periods, amplitudes = scalogram(5 + np.sin(2 * np.pi * time / np.where(time < 2048, 12, 150)), 64)
    assert periods[amplitudes[:, [16, 48]].argmax(axis=0)] == pytest.approx([12, 150], rel=0.08)
    assert amplitudes[:, 16].max() == pytest.approx(amplitudes[:, 48].max(), rel=0.25)


@pytest.mark.parametrize(("size", "piece"), [(1, 7), (10, 7), (10, 25), (200, 30)])
def test_an_envelope_does_not_depend_on_its_pieces(size, piece):
    values = np.random.default_rng(0).random(101)
    values[20:43] = np.nan
    envelope = Envelope(len(values), size)
    for first in range(0, len(values), piece):
        envelope.add(first, values[first : first + piece])
    blocks = [own[~np.isnan(own)] for own in np.split(values, range(size, len(values), size))]
    for found, reduce in ((envelope.means, np.mean), (envelope.low, np.min), (envelope.high, np.max)):
        assert found == pytest.approx([reduce(own) if len(own) else np.nan for own in blocks], nan_ok=True)
