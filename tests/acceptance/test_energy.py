"""Power samples of four real GPUs against their own energy counters."""

from pathlib import Path

import pytest

import traceprism

TRACE = Path(__file__).parents[3] / "shared/traces/public/otf2-mi300-gpu-metrics"


@pytest.mark.parametrize(("lag", "devices"), [("0", (0, 2, 3)), ("97ms", range(4))])
def test_energy_from_power_agrees_with_the_counter(tmp_path, lag, devices):
    """Device 1 ends under load, while its sensor's moving average still trails. The lag was fitted on device 0."""
    settings = traceprism.load_settings(None, ["metrics.scale=1e-6", f"metrics.power_lag={lag}"])
    energy = {own["label"]: own["energy"] for own in traceprism.analyze(TRACE, tmp_path, settings)["metrics"]["energy"]}
    for device in devices:
        counted = energy[f"A2rocm_smi:::energy_count:device={device}"]
        assert 800 < counted < 2300
        assert energy[f"A2rocm_smi:::current_socket_power:device={device}"] == pytest.approx(counted, rel=0.01)
