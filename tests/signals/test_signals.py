import dask
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import stored
from traceprism.settings.model import SignalSettings
from traceprism.signals import stage
from traceprism.signals.binning import Grid, signal_graph
from traceprism.signals.spectra import autocorrelation, group_ranks, power_spectrum, signatures


def slow_signals(records, end):
    """Each signal at every nanosecond, by rank."""
    found = {
        name: np.zeros((3, end + 100))
        for name in ("computing", "burst_length", "in_mpi", "bytes_in_flight", "ins", "cyc")
    }
    for rank, begin, stop, instructions, cycles in prv.bursts(records):
        found["computing"][rank, begin:stop] += 1
        found["burst_length"][rank, begin:stop] += stop - begin
        if instructions and cycles:
            found["ins"][rank, begin:stop] += instructions / (stop - begin)
            found["cyc"][rank, begin:stop] += cycles / (stop - begin)
    for rank, begin, stop, kind, _ in prv.calls(records, end):
        found["in_mpi"][rank, begin:stop] += kind != prv.FUNCTION
    for record in (record for record in records if record[0] == 3):
        found["bytes_in_flight"][record[3] - 1, record[5] : record[12]] += record[13]
    return found


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 700), st.integers(0, 300), st.sampled_from([None, range(3), range(1, 2)]))
def test_bins_hold_the_exact_mean_of_each_signal(tmp_path_factory, seed, bins, skip, ranks):
    records = prv.messy_run(seed)
    store, activity = stored.derived(tmp_path_factory.mktemp("signals"), records, shard_size=3000, window_rows=60)
    grid = Grid.over(skip, store.span.end - skip, bins, ranks)
    (found,) = dask.compute(*signal_graph(store, activity, [grid]))
    expected = {}
    for name, each_ns in slow_signals(records, store.span.end).items():
        rows = each_ns[list(ranks)] if ranks else each_ns.sum(axis=0, keepdims=True)
        expected[name] = np.add.reduceat(rows, grid.edges, axis=1)[:, :-1] / np.diff(grid.edges)
    instructions, cycles = expected.pop("ins"), expected.pop("cyc")
    expected["ipc"] = instructions / np.where(cycles > 0, cycles, np.nan)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-9, err_msg=name)


def test_the_zarr_group_is_the_same_in_one_band_or_many(example, tmp_path, monkeypatch):
    store, activity = stored.derived(tmp_path, example)
    one = stage.write_signals(store, activity, tmp_path / "one", SignalSettings())
    monkeypatch.setattr(stage, "BAND_CELLS", 3 * 4096)
    assert stage.write_signals(store, activity, tmp_path / "many", SignalSettings()) == one
    one, many = (zarr.open_group(tmp_path / name, mode="r") for name in ("one", "many"))
    assert many["ranks/computing"].chunks[0] == 3
    for name, array in one["ranks"].arrays():
        np.testing.assert_array_equal(many["ranks"][name][:], array[:])

    widths = np.diff(one["ranks/time_ns"][:], append=store.span.end)
    np.testing.assert_allclose(one["ranks/computing"][:] @ widths, activity.thread_totals["useful_ns"], rtol=1e-6)
    frequencies, power = one["ranks/frequency_hz"][:], one["ranks/spectrum"][:].sum(axis=0)
    assert frequencies[20:][power[20:].argmax()] == pytest.approx(1 / 0.016, rel=0.05)  # LULESH's time step


@pytest.mark.parametrize("size", [9, 64])
def test_spectrum_and_autocorrelation_match_their_definitions(size):
    signal = np.random.default_rng(0).random(size)
    centred = signal - signal.mean()
    assert power_spectrum(signal).sum() == pytest.approx(signal.var())
    np.testing.assert_allclose(
        autocorrelation(signal), np.correlate(centred, centred, "full")[size - 1 :] / (centred @ centred), atol=1e-12
    )


def test_ranks_with_another_rhythm_or_load_are_named_but_not_those_out_of_phase():
    rng, time = np.random.default_rng(1), np.arange(2048)
    signal = ((time + rng.integers(0, 64, (40, 1))) % 64 < 48 + rng.integers(-2, 3, (40, 1))).astype(float)
    assert not len(group_ranks(signatures(signal)).unusual)
    signal[7], signal[31] = time % 400 < 300, time % 64 < 10
    groups = group_ranks(signatures(signal))
    assert groups.unusual.tolist() == [7, 31]
    assert np.bincount(groups.group).tolist() == [38, 1, 1]
