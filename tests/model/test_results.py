import copy
import gzip
import json
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_overloads, get_type_hints

import pytest
from pydantic import ValidationError

import traceprism
from declared import check
from traceprism.model.results.commands import Exported, Planted, TraceInfo
from traceprism.model.results.cuts import LoopCut, WindowCut
from traceprism.model.results.reference import with_reference
from traceprism.model.results.summary import Summary
from traceprism.model.results.trace import StoredTrace

RELEASED = Path(__file__).with_name("released")  # summaries that release 0.1.0 wrote


def released_folder(name, root):
    (root / name).mkdir()
    (root / name / "summary.json").write_bytes(gzip.decompress((RELEASED / f"{name}.json.gz").read_bytes()))
    return root / name


def test_the_manual_has_the_current_reference():
    page = (Path(__file__).parents[2] / "docs" / "outputs.md").read_text()
    assert page == with_reference(page), "run: python -m traceprism.model.results.reference docs/outputs.md"


def test_a_real_summary_is_as_declared(analysed_example):
    folder, result = analysed_example
    check(result.summary, Summary)
    check(json.loads((folder / "summary.json").read_text()), Summary)


@pytest.mark.parametrize(
    "spoil",
    [lambda busiest: busiest.pop("count"), lambda busiest: busiest.update(more=1), lambda b: b.update(rank="0")],
)
def test_the_check_notices_a_missing_an_extra_and_a_mistyped_field(analysed_example, spoil):
    summary = copy.deepcopy(analysed_example[1].summary)
    spoil(summary["regions"][0]["efficiency"]["busiest"])
    with pytest.raises(ValidationError):
        check(summary, Summary)


@pytest.mark.parametrize(
    ("name", "program", "settings"),
    [
        ("t.otf2", {"inner": 5, "slow_rank": 0.5}, {"metrics": {"power": ["PAPI_TOT_CYC"]}}),
        ("t.prv", {"calls": False}, {"clustering": {"eps": 0.05}}),
    ],
)
def test_every_command_returns_what_is_declared(tmp_path, name, program, settings):
    trace, folder = tmp_path / name, tmp_path / "out"
    check(traceprism.synthesize(trace, ranks=4, iterations=30, **program), Planted)
    check(traceprism.ingest(trace, folder), StoredTrace)
    check(traceprism.analyze(trace, folder, traceprism.Settings(**settings)).summary, Summary)
    check(traceprism.info(folder), TraceInfo)
    check(traceprism.export(folder, tmp_path / "whole.prv"), Exported)
    check(traceprism.trim(folder, tmp_path / "loop.prv", iterations=2), LoopCut)
    check(traceprism.trim(folder, tmp_path / "window.prv", end="5ms"), WindowCut)


def test_result_is_typed_by_every_key_of_the_summary():
    signatures = map(get_type_hints, get_overloads(traceprism.Result.__getitem__))
    typed = {key: hints["return"] for hints in signatures for key in get_args(hints["field"])}
    assert typed == get_type_hints(Summary)


@pytest.mark.parametrize("name", sorted(path.name.removesuffix(".json.gz") for path in RELEASED.iterdir()))
def test_a_released_summary_opens_complete_and_keeps_its_values(tmp_path, name):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old, strict=True)) if isinstance(old, list) else new == old

    folder = released_folder(name, tmp_path)
    result = traceprism.open_result(folder)
    check(result.summary, Summary)
    assert holds(result.summary, json.loads((folder / "summary.json").read_text()))


def test_the_busiest_ranks_of_a_released_summary_become_numbers(tmp_path):
    busiest = traceprism.open_result(released_folder("lulesh-8", tmp_path))["regions"][0]["efficiency"]["busiest"]
    assert (busiest["ranks"], busiest["rank_list"]) == ("0-1", [0, 1])


def test_released_summaries_serve_the_studies(tmp_path):
    runs = [released_folder(name, tmp_path) for name in ("minife-1", "minife-4", "minife-hybrid-2")]
    one, four = (traceprism.open_result(run)["efficiency"]["runtime_ns"] for run in runs[:2])
    study = traceprism.scaling(runs[:2], tmp_path / "scaling", kind="strong", scope="run")
    assert study["runs"][1]["speedup"] == pytest.approx(one / four)
    assert traceprism.compare(runs[:2], tmp_path / "pair", scope="run")["difference"]["change_ns"] == four - one
    assert len(traceprism.compare(runs, tmp_path / "groups")["grouping"]["points"]) == 3


def test_opening_a_result_loads_no_numerical_library(analysed_example):
    program = f"import sys, traceprism; traceprism.open_result({str(analysed_example[0])!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow", "dask", "pydantic"} & set(loaded)
