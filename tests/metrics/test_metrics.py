"""Signals, energy and I/O, from traces with planted answers."""

import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

import prv
import traceprism
from prv import COLLECTIVE, INS, event, state
from traceprism.metrics import integrals, modes, readings, stage
from traceprism.metrics.periodicity import find_periodicity
from traceprism.metrics.series import Form, choose_series
from traceprism.model.vocabulary import EventType, Role
from traceprism.settings.metrics import MetricsSettings

MS, SECOND = 10**6, 10**9
LEVEL, POWER, ENERGY, IO_CALL, IO_SIZE = 7, 8, 9, 40000004, 40000011
LABELS = {LEVEL: "Queue", POWER: "Node power (mW)", ENERGY: "energy_count"}
ALL = f'metrics.signals=[{LEVEL}, "node POWER*", "energy_count", "instructions"]'


def analyse(parent, records, *overrides):
    folder = Path(tempfile.mkdtemp(dir=parent))
    trace = prv.write(folder / "t.prv", records)
    trace.with_suffix(".pcf").write_text("EVENT_TYPE\n" + "".join(f"0 {key} {own}\n" for key, own in LABELS.items()))
    return traceprism.analyze(trace, folder / "out", traceprism.load_settings(None, overrides)), folder / "out/metrics"


def arrays(folder):
    return {name: array[:] for name, array in zarr.open_group(folder / "signals.zarr").arrays()}


def test_signals_are_the_slow_integral_however_the_trace_is_divided(tmp_path, monkeypatch):
    rng, records, heights = np.random.default_rng(0), [], defaultdict(lambda: np.full((3, 3200), np.nan))
    for rank in range(3):
        records.append(state(rank, 0, 3200))
        for kind in (LEVEL, POWER, ENERGY, INS):
            times = np.sort(rng.choice(np.arange(200, 3000), 40, replace=False)).tolist()
            values = rng.integers(-50 * (kind == LEVEL), 1000, 40)
            values = (values.cumsum() % 15_000 if kind == ENERGY else values).tolist()
            records += [event(rank, time, kind, value) for time, value in zip(times, values, strict=True)]
            for (begin, a), (end, b) in pairwise(zip(times, values, strict=True)):
                rate = SECOND / (end - begin)
                options = {LEVEL: a, POWER: (a + b) / 2000, ENERGY: (b - a) * rate if b >= a else np.nan, INS: b * rate}
                heights[kind][rank, begin:end] = options[kind]
    summary, folder = analyse(tmp_path, records, ALL, "signals.bins=32", "metrics.modes=false")
    found = arrays(folder)
    for kind, name in {LEVEL: "Queue", POWER: "Node_power_mW", ENERGY: "energy_count", INS: "instructions"}.items():
        cells = np.ma.masked_invalid(heights[kind].T.reshape(32, -1))
        expected = cells.mean(axis=1) if kind == LEVEL else cells.sum(axis=1) / 100
        np.testing.assert_allclose(found[name], expected.filled(np.nan), rtol=1e-6)

    monkeypatch.setattr(readings, "WINDOW_ROWS", 20)
    monkeypatch.setattr(readings, "_FILE_ROWS", 10)
    monkeypatch.setattr(integrals, "_TASK_ROWS", 30)
    sharded, folder = analyse(tmp_path, records, ALL, "signals.bins=32", "metrics.modes=false", "ingest.shard_size=500")
    assert sharded["metrics"] == summary["metrics"]
    np.testing.assert_equal(arrays(folder), found)


def loop(iterations=20):
    """One rank: 500 ms of start-up, and then iterations of 100 ms."""
    records, time = [], 0
    for length in [500 * MS] + [100 * MS] * iterations:
        call, time = time + length - MS, time + length
        records += [state(0, time - length, call), state(0, call, time, 13)]
        records += [event(0, call, COLLECTIVE, 10 if length < 500 * MS else 7), event(0, time, COLLECTIVE, 0)]
    return records


def test_energy_of_the_run_its_phases_and_iterations(tmp_path):
    def joules(ns):  # at 100 W + 40 W/s
        return 100 * ns / SECOND + 20 * (ns / SECOND) ** 2

    times = range(0, 2500 * MS + 1, MS // 2)
    samples = [event(0, t, POWER, 100_000 + t // 25_000, ENERGY, 2**63 + round(joules(t) * 1e12)) for t in times]
    summary, folder = analyse(tmp_path, loop() + samples, ALL, "metrics.scale=1e-12", "metrics.modes=false")
    assert [phase["kind"] for phase in summary["phases"]][:2] == ["start-up", "loop"]
    assert summary["metrics"]["not_found"] == ["7", "instructions"]
    table, (region,) = pq.read_table(folder / "energy").to_pandas(), summary["regions"]
    assert len(table) == 2 * region["iterations"]
    np.testing.assert_allclose(table.energy, joules(table.end_ns) - joules(table.begin_ns), rtol=1e-6)
    assert len(summary["metrics"]["energy"]) == 2
    for sensor in summary["metrics"]["energy"]:
        assert (sensor["unit"], sensor["coverage"], sensor["trend"]) == ("J", 1, None)
        assert (sensor["energy"], sensor["mean_power"]) == pytest.approx((375, 150))
        phases = [joules(phase["end_ns"]) - joules(phase["begin_ns"]) for phase in summary["phases"]]
        assert sensor["phases"] == pytest.approx(phases)
        assert sensor["regions"][0]["per_iteration"] == pytest.approx(phases[1] / region["iterations"])


def test_a_stretch_without_readings_has_no_energy_and_an_undeclared_unit_no_name(tmp_path):
    increases = [event(0, time * MS, ENERGY, 5 + time % 3) for time in range(1000, 1301)]
    (sensor,) = analyse(tmp_path, loop() + increases, ALL, "metrics.modes=false")[0]["metrics"]["energy"]
    assert (sensor["unit"], sensor["phases"][0]) == (None, None)
    assert (sensor["energy"], sensor["coverage"]) == pytest.approx((1800, 0.12))


def test_the_lag_of_a_sensor_is_undone(tmp_path):
    """The power steps from 100 W to 600 W half a second before the end."""
    times = np.arange(0, 2501, 2)
    read = 100_000 + 500_000 * (1 - np.exp(-np.maximum(times - 2000, 0) / 100))
    records = loop() + [event(0, int(time) * MS, POWER, round(value)) for time, value in zip(times, read, strict=True)]
    for lag, energy in (("0", 450.3), ("100ms", 500)):
        summary, _ = analyse(tmp_path, records, ALL, f"metrics.power_lag={lag}", "metrics.modes=false")
        assert summary["metrics"]["energy"][0]["energy"] == pytest.approx(energy, abs=0.1)


def test_the_trend_and_the_frequency_of_a_ripple(tmp_path):
    seconds = np.arange(2501) / 1000
    watts = 200 + 30 * seconds + 20 * seconds**2 + 40 * np.sin(2 * np.pi * 10 * seconds)
    records = loop() + [event(0, at * MS, POWER, round(1000 * value)) for at, value in enumerate(watts)]
    summary, folder = analyse(tmp_path, records, ALL)
    (sensor,) = summary["metrics"]["energy"]
    assert sensor["trend"]["dominant_hz"] == pytest.approx(10, rel=0.07)  # half a band
    assert sensor["trend"]["quadratic"] == pytest.approx([200, 30, 20], abs=2)
    assert sensor["trend"]["energy"] == pytest.approx(sensor["energy"], rel=0.005)
    hilbert = zarr.open_array(folder / "signals.zarr/modes/Node_power_mW/hilbert")[:]
    assert np.median(hilbert.sum(axis=0)) == pytest.approx(40**2 / 2, rel=0.05)


@pytest.mark.parametrize("signal", [np.zeros(16), np.full(99, 7.0), np.arange(50.0), np.r_[np.zeros(40), np.ones(9)]])
def test_a_signal_that_does_not_oscillate_is_its_own_trend(signal):
    np.testing.assert_allclose(modes.decompose(signal).trend, signal)


@pytest.mark.parametrize(
    ("label", "unit", "settings", "expected"),
    [
        ("board", "1e-4 W", {"scale": 5}, (Form.POWER, "W", 1e-4)),
        ("board", "uJ", {"scale": {"b*": 5}}, (Form.TOTAL, "W", 5)),
        ("board [kWh]", None, {}, (Form.TOTAL, "W", 3.6e6)),
        ("hwmon:power1_input", None, {}, (Form.POWER, None, 1)),
        ("power_cap", "W", {}, (Form.LEVEL, "W", 1)),
        ("power use", "%", {}, (Form.LEVEL, "%", 1)),
        ("rail [2]", None, {"power": "rail [2]", "scale": 2}, (Form.POWER, "W", 2)),
        ("sent", "bytes", {"totals": 1, "scale": 2}, (Form.TOTAL, "bytes/s", 1)),
    ],
)
def test_what_a_metric_is_taken_for(label, unit, settings, expected):
    (series,) = choose_series([EventType(1, label, 9, Role.METRIC, unit=unit)], MetricsSettings(**settings))
    assert (series.form, series.unit, series.factor) == expected


def test_labels_become_distinct_and_safe_names():
    events = [EventType(at, own, 1, Role.METRIC) for at, own in enumerate(["../a", "A", "time_ns", "", "zarr.json"])]
    assert [own.name for own in choose_series(events, MetricsSettings())] == [
        "a",
        "A_1",
        "time_ns_2",
        "type",
        "zarr_json",
    ]


def writes(times, size, rng, ranks=3):
    records = []
    for rank in range(ranks):
        for time in (times * SECOND + rng.integers(0, 20 * MS, len(times))).astype(int).tolist():
            records += [event(rank, time, IO_CALL, 2, *(IO_SIZE, size) * bool(size))]
            records += [event(rank, time + int(rng.integers(1, 9) * MS), IO_CALL, 0)]
    return records


@pytest.mark.parametrize("sizes", [True, False])
def test_a_planted_period_of_io(tmp_path, sizes):
    rng, records = np.random.default_rng(1), [state(rank, 0, 100 * SECOND) for rank in range(3)]
    records += writes(4 + 7.3 * np.arange(13) + rng.normal(0, 0.1, 13), 10**9 * sizes, rng)
    records += writes(np.arange(0.3, 99, 0.5), 80, rng, ranks=1) if sizes else []  # a log
    io = analyse(tmp_path, records)[0]["metrics"]["io"]
    assert io["period_ns"] == pytest.approx(7.3 * SECOND, rel=0.02)
    assert (io["bursts"], io["signal"]) == (13, "io_bytes" if sizes else "in_io")
    assert io["bytes"] == (39 * 10**9 + 198 * 80 if sizes else None)
    assert io["confidence"] > 0.9


def test_random_io_has_no_period(tmp_path):
    rng, records = np.random.default_rng(1), [state(rank, 0, 100 * SECOND) for rank in range(3)]
    io = analyse(tmp_path, records + writes(np.sort(rng.uniform(0, 99, 30)), 10**6, rng))[0]["metrics"]["io"]
    assert (io["calls"], io["period_ns"], io["confidence"]) == (90, None, None)


def test_no_period_in_noise_a_constant_or_the_beat_of_io_faster_than_the_bins():
    rng = np.random.default_rng(2)
    signals = [rng.poisson(rate, 4096) for rate in np.geomspace(0.001, 5, 60)] + [np.zeros(16), np.ones(4096)]
    signals += [np.bincount(np.arange(0, 4096, period).astype(int)) for period in (0.97, 1.02, 2.05, 3.02)]
    assert [find_periodicity(signal.astype(float)) for signal in signals] == [None] * len(signals)


def test_with_nothing_to_measure_nothing_is_read_or_written(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "collect_readings", None)
    monkeypatch.setattr(stage, "compute", None)
    summary, folder = analyse(tmp_path, [*loop(), event(0, 5, POWER, 3, INS, 9)])
    assert (summary["metrics"], list(folder.iterdir())) == (None, [])
