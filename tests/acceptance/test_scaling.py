"""Scaling studies of other people's traces, against BasicAnalysis; and the accuracy of predictions."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import traceprism

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
ROWS = {  # BasicAnalysis's rows that need no simulator: our field, and the factor to its unit
    "Number of processes": ("ranks", 1),
    "Parallel efficiency": ("parallel_efficiency", 100),
    "Load balance": ("load_balance", 100),
    "Communication efficiency": ("communication_efficiency", 100),
    "Computation scalability": ("computation_scalability", 100),
    "Global efficiency": ("global_efficiency", 100),
    "IPC scalability": ("ipc_scalability", 100),
    "Instruction scalability": ("instruction_scalability", 100),
    "Frequency scalability": ("frequency_scalability", 100),
    "Speedup": ("speedup", 1),
    "Average IPC": ("ipc", 1),
    "Average frequency (GHz)": ("frequency_ghz", 1),
    "#Runtime (us)": ("runtime_ns", 1e-3),
    "#Useful duration (average)": ("useful_mean_ns", 1e-3),
    "#Useful duration (maximum)": ("useful_max_ns", 1e-3),
    "#Useful duration (total)": ("useful_total_ns", 1e-3),
    "#Useful instructions (total)": ("useful_instructions", 1),
    "#Useful cycles (total)": ("useful_cycles", 1),
}


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """The study of the traces in some folders, and its analysed runs."""
    output = tmp_path_factory.mktemp("studies")

    def study(pattern, **options):
        document = traceprism.scaling(sorted(SHARED.glob(f"traces/*/{pattern}/*.prv.gz")), output, **options)
        return document, [output / run["folder"] for run in document["runs"]]

    return study


def test_epoch_matches_basicanalysis_to_its_printed_digits(studied):
    runs = [run | {"useful_mean_ns": run["useful_total_ns"] / run["threads"]} for run in studied("epoch-*")[0]["runs"]]
    lines = (SHARED / "reference" / "epoch-modelfactors.csv").read_text().splitlines()
    reference = {name: cells for name, *cells in (line.split(";") for line in lines)}
    for name, (field, scale) in ROWS.items():
        digits = len(reference[name][0].partition(".")[2])
        assert [f"{run[field] * scale:.{digits}f}" for run in runs] == reference[name], name


@pytest.mark.parametrize("pattern", ["epoch-*", "imagemagick-*", "minife-*", "npb-cg-*", "lammps-melt-*"])
def test_the_factors_multiply_back_to_the_speedup(studied, pattern):
    study, _ = studied(pattern, kind="strong", scope="run")
    rows = study["runs"]
    first, names = rows[study["reference"]], ["load_balance", "communication_efficiency", "computation_scalability"]
    for at, run in enumerate(rows):
        kept = math.prod(run[name] / first[name] for name in names)
        assert run["threads"] / first["threads"] * kept == pytest.approx(first["runtime_ns"] / run["runtime_ns"])
        assert sum(part["loss"][at] for part in study["losses"]) == pytest.approx(1 - kept, abs=1e-9)


@pytest.mark.parametrize(("pattern", "axis"), [("epoch-*", "ranks"), ("imagemagick-*", "threads")])
def test_the_largest_run_is_predicted_from_the_others(studied, tmp_path, pattern, axis):
    whole, folders = studied(pattern)
    largest = whole["runs"][-1]
    assert (whole["kind"], whole["scope"], whole["axis"]) == ("strong", "run", axis)
    (predicted,) = traceprism.scaling(folders[:-1], tmp_path, predict=largest["size"])["predictions"]
    assert predicted["speedup"] == pytest.approx(largest["speedup"], rel=0.1)
    assert predicted["speedup_low"] < largest["speedup"] < predicted["speedup_high"]


def test_epochs_interval_is_narrow(studied, tmp_path):
    (predicted,) = traceprism.scaling(studied("epoch-*")[1][:-1], tmp_path, predict=16)["predictions"]
    assert predicted["speedup_high"] - predicted["speedup_low"] <= 0.3 * 9.36


def test_epoch_loses_its_time_before_mpi_init_and_its_loop_in_exchanges(studied):
    assert studied("epoch-*")[0]["losses"][0]["name"].endswith("before MPI_Init")
    assert studied("epoch-*", scope="loop")[0]["losses"][0]["name"] == "MPI_Sendrecv"


def test_epochs_limit_is_its_start_up_and_its_loop_scales_fifteenfold(studied):
    study, _ = studied("epoch-*")
    assert (study["limit"]["factor"], study["limit"]["share"] > 0.75) == ("outside_loops", True)
    assert study["runs"][-1]["loop_speedup"] == pytest.approx(15, abs=0.1)


def production(*names):
    return [SHARED / "cases" / "production" / name / f"{name}.prv.gz" for name in names]


def test_petscs_loop_has_the_speedup_that_its_markers_gave(tmp_path):
    study = traceprism.scaling(production("petsc-1", "petsc-2"), tmp_path, kind="strong")
    assert study["runs"][1]["loop_speedup"] == pytest.approx(0.64, abs=0.02)


def test_meep_with_an_imbalance_is_slower_in_its_loop(tmp_path):
    study = traceprism.compare(production("meep-even-4", "meep-imb-4"), tmp_path)
    assert study["scope"] == "loop"
    assert study["difference"]["ratio"] == pytest.approx(1.32, abs=0.2)  # by the markers; the first step has no call
    assert study["difference"]["whole_ratio"] == pytest.approx(1.915, abs=0.001)


def test_synthetic_series_are_covered_and_halve_amdahls_error():
    argv = [sys.executable, "-B", ROOT / "benchmarks" / "scaling.py", "--series", "40"]
    text = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=300).stdout
    found = re.search(r"^All: median error (.*)%, Amdahl's (\S*)% .*, covered (.*)%", text, re.MULTILINE)
    error, amdahl, covered = map(float, found.groups())
    assert covered >= 80
    assert error <= amdahl / 2
