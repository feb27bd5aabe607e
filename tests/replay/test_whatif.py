import json

import pytest

import traceprism
from simulation import Run, random_program, slow_calls
from traceprism import InputError

WHOLE_RUN = traceprism.load_settings(None, ["focus.begin=0", "signals.bins=64"])


@pytest.fixture(scope="module", params=[0, 1])
def recorded(request, tmp_path_factory):
    seed, folder = request.param, tmp_path_factory.mktemp("whatif")
    trace = random_program(seed, Run(4, slow_calls(seed)), 150).write_paraver(folder / "trace")
    return seed, traceprism.analyze(trace, folder / "out", WHOLE_RUN)


@pytest.mark.parametrize(("latency", "bandwidth"), [(0, 10**10), (5000, 10**9), (80_000, 10**11)])
def test_another_network_takes_as_long_as_its_simulation(recorded, latency, bandwidth):
    seed, result = recorded
    simulated = random_program(seed, Run(4, cost=lambda size: int(latency + size * 1e9 / bandwidth)), 150)
    found = traceprism.whatif(result, latency=latency, bandwidth=bandwidth)
    assert found["predicted_ns"] == pytest.approx(max(simulated.clock), rel=0.02)


@pytest.mark.parametrize("factor", [0.5, 4])
def test_a_faster_function_gains_what_its_simulation_does(recorded, factor):
    seed, result = recorded
    simulated = random_program(seed, Run(4, slow_calls(seed), scale={"solve": 1 / factor}), 150)
    found = traceprism.whatif(result, speed_up={"solve": factor})
    assert found["predicted_ns"] == pytest.approx(max(simulated.clock), rel=0.001)
    assert (found["gain"] > 0) == (factor > 1)


def test_the_command_prints_the_same(recorded, command):
    result = recorded[1]
    done = command(
        "whatif", result.path, "--latency", "2us", "--bandwidth", "10GB/s", "--speed-up", "solve=2", "--json"
    )
    assert json.loads(done.stdout) == traceprism.whatif(result, latency=2000, bandwidth=10**10, speed_up={"solve": 2})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "give a change"),
        ({"balance": "solver"}, "no function 'solver'; the nearest are solve"),
        ({"speed_up": {"solve": 0}}, "not a speed-up"),
        ({"bandwidth": "fast"}, "not a size"),
        ({"latency": "1h"}, "at most 1s"),
    ],
)
def test_a_bad_change_is_refused(recorded, change, message):
    with pytest.raises(InputError, match=message):
        traceprism.whatif(recorded[1], **change)


def test_a_run_that_cannot_be_replayed_says_why(tmp_path):
    trace = random_program(0, Run(3, slow_calls(0))).write_paraver(tmp_path / "trace", messages=False)
    with pytest.raises(InputError, match="no message records"):
        traceprism.whatif(traceprism.analyze(trace, tmp_path / "out"), latency="1us")
