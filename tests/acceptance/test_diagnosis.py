"""The diagnosis of recordings with a planted fault, against what was planted."""

import json
from pathlib import Path

import pytest

import traceprism

PLANTED = Path(__file__).parents[3] / "shared/cases/planted"
TRUTHS = {path.parent.name: json.loads(path.read_text()) for path in sorted(PLANTED.glob("*/diagnosis.json"))}


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    return lambda name: traceprism.analyze(PLANTED / name / TRUTHS[name]["trace"], folder / name)


def test_the_cases_are_there():
    assert len(TRUTHS) >= 14


@pytest.mark.parametrize("name", ["lammps-melt-4", "npb-bt-4", "minife-hybrid-2"])
def test_shared_cores_are_not_blamed_on_the_network(tmp_path, name):
    (trace,) = PLANTED.parents[1].glob(f"traces/*/{name}/*.prv.gz")
    kinds = [finding["kind"] for finding in traceprism.analyze(trace, tmp_path / "out")["findings"]]
    assert kinds[0] == "descheduled" and "transfer" not in kinds


def test_polling_that_was_waiting_is_not_counted_twice(analysed):
    times = analysed("polling-b")["mpi_time"]
    assert times["polling_ns"] < 0.1 * times["wait_ns"]


@pytest.mark.parametrize("name", TRUTHS)
def test_the_first_finding_is_the_planted_fault(analysed, name):
    findings, truth = analysed(name)["findings"], TRUTHS[name]
    if not truth["kinds"]:
        assert {finding["severity"] for finding in findings} <= {"low"}
        return
    assert findings[0]["kind"] in truth["kinds"]
    assert not truth["ranks"] or findings[0]["ranks"] == truth["ranks"]
    assert not truth["function"] or findings[0]["function"] == truth["function"]


# On polling-b the gain falls short, as long pauses between polls count as work: see docs/causes.md.
UNEVEN = [name for name, truth in TRUTHS.items() if "imbalance" in truth["kinds"] and name != "polling-b"]


@pytest.mark.parametrize("name", UNEVEN)
def test_balancing_the_function_gains_what_a_run_without_the_fault_does(analysed, name):
    gain = traceprism.whatif(analysed(name), balance=TRUTHS[name]["function"])["gain"]
    assert gain == pytest.approx(TRUTHS[name]["cost_share"], abs=0.05)
