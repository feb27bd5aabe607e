"""Real traces of GPU runs, against exact sums and what is known of each."""

import gzip
import json
from functools import cache
from pathlib import Path

import pytest

import traceprism
from traceprism.model.results.structure import main_loop

SHARED = Path(__file__).resolve().parents[3] / "shared"
CASES = SHARED / "cases/gpu"
REFERENCES = {
    path.name.partition(".")[0]: json.loads(path.read_text()) for path in sorted(CASES.glob("*.reference.json"))
}
RUNS = [name for name in REFERENCES if name not in ("nsys-nccl-2", "gloo-ddp-4")]
RUNS += ["nsys-nccl-2/before.sqlite.gz", "nsys-nccl-2/after.sqlite.gz"]
COLUMNS = {name: name for name in ("operations", "span_ns", "compute_ns", "exposed_memory_ns", "idle_ns")}
COLUMNS["exposed_communication_ns"] = "exposed_comm_ns"


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    return cache(lambda name: traceprism.analyze(CASES / name, tmp_path_factory.mktemp("gpu") / "out"))


@pytest.mark.parametrize("name", RUNS)
def test_devices_equal_the_exact_sums(analysed, name):
    case, _, file = name.partition("/")
    reference, run = REFERENCES[case], file.partition(".")[0]
    expected = [rank["exact"] for key, rank in reference["ranks"].items() if key.startswith(run)]
    found = analysed(name).devices().to_arrow().to_pylist()
    assert sorted([row[name] for name in COLUMNS] for row in found) == sorted(
        [row[name] for name in COLUMNS.values()] for row in expected
    )
    factors = reference["device_pop"][run] if run else reference["device_pop"]
    assert {key: analysed(name)["efficiency"]["device"][key] for key in factors} == pytest.approx(factors, rel=1e-12)


def test_the_rank_that_sleeps_is_named(analysed):
    (late,) = (finding for finding in analysed("gloo-ddp-4")["findings"] if finding["ranks"])
    assert (late["kind"], late["ranks"], late["function"]) == ("late_rank", [2], "load")
    assert late["cost_ns"] == pytest.approx(40 * 30e6, rel=0.25)


def test_a_starved_device_waits_for_the_data_loader(analysed):
    top = analysed("resnet50-2021")["findings"][0]
    assert "waits for the data loader" in top["title"] and "DataLoader" in top["function"]


@pytest.mark.parametrize(("name", "share"), [("dlrm-8", 0.96), ("resnet-ddp-4", 0.91), (RUNS[-2], 0.54)])
def test_waiting_is_each_duration_less_the_shortest(tmp_path, name, share):
    found = traceprism.analyze(CASES / name, tmp_path, traceprism.load_settings(None, ["focus.begin=0"]))["collectives"]
    assert found["waiting_ns"] / (found["waiting_ns"] + found["transfer_ns"]) == pytest.approx(share, abs=0.02)


def test_two_ranks_of_128_name_nobody(analysed):
    result = analysed("sampled-2-of-128")
    assert result["trace"]["set_aside"]["missing_ranks"] == 126 and not result["collectives"]["late_ranks"]


def test_extraes_streams_are_devices(analysed):
    result = analysed("../faults/cuda/t.prv")
    assert result["efficiency"]["parallel_efficiency"] == pytest.approx(0.10)
    assert result["efficiency"]["device"]["parallel_efficiency"] == pytest.approx(0.89, abs=0.005)
    assert "stencil_kernel" in [call["name"] for call in result["profile"]]


def test_waiting_for_a_device_is_not_serialisation(analysed):
    findings = analysed("../faults/gpu-wait-as-serialisation")["findings"]
    assert [(finding["kind"], finding["function"]) for finding in findings] == [
        ("synchronisation", "cuStreamSynchronize")
    ]


STEPS = {
    name: reference["ranks"]["0"]["steps"]
    for name, reference in REFERENCES.items()
    if reference["ranks"].get("0", {}).get("steps")
}
UNMARKED = {
    "nsys-saxpy-mpi": 5,
    "otf2-cloverleaf-openacc-2": 25,
    "otf2-jacobi-cuda-gpu-2": 1000,
    "otf2-cuda-simple-2": 10,
}


@pytest.mark.parametrize(("name", "steps"), (STEPS | UNMARKED).items())
def test_the_steps_are_the_main_loop(analysed, name, steps):
    assert main_loop(analysed(name)["regions"])["iterations"] == steps


@pytest.mark.parametrize("name", [name for name, steps in STEPS.items() if steps >= 5])
def test_steps_are_found_without_their_marks(tmp_path, name):
    (tmp_path / "run").mkdir()
    for file in (CASES / name).iterdir():
        trace = json.loads(gzip.decompress(file.read_bytes()))
        trace["traceEvents"] = [event for event in trace["traceEvents"] if "ProfilerStep" not in event.get("name", "")]
        (tmp_path / "run" / file.stem).write_text(json.dumps(trace))
    regions = traceprism.analyze(tmp_path / "run", tmp_path / "out")["regions"]
    assert main_loop(regions)["iterations"] == STEPS[name]
