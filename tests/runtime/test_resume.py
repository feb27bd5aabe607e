"""A rerun redoes what changed, and nothing else."""

import shutil

import pytest

import traceprism
from runtime.launching import assert_same_results

STAGES = ("store", "bursts", "signals.zarr", "structure", "clusters", "trimmed")


@pytest.fixture
def rerun(trace, local, tmp_path):
    """Analyses a copy of the results again. Returns the stages that it built."""
    shutil.copytree(local, folder := tmp_path / "result")
    for name in STAGES:
        (folder / name / "mark").touch()

    def analyze(*overrides, source=trace):
        traceprism.analyze(source, folder, traceprism.load_settings(None, overrides))
        return [name for name in STAGES if not (folder / name / "mark").exists()]

    return analyze


def test_where_it_runs_changes_no_stage(rerun):
    assert rerun("run.threads=1", "run.timeout=5s") == []


def test_a_setting_redoes_its_stage_and_those_built_on_it(rerun):
    assert rerun("clustering.min_duration=1us") == ["clusters", "trimmed"]


def test_a_missing_stage_is_made_again(rerun, local, tmp_path):
    shutil.rmtree(tmp_path / "result" / "signals.zarr")
    assert rerun() == ["signals.zarr"]
    assert_same_results(tmp_path / "result", local)


def test_a_changed_trace_redoes_everything(rerun, trace, tmp_path):
    for path in trace.parent.iterdir():
        shutil.copy2(path, tmp_path)
    assert rerun(source=tmp_path / trace.name) == []
    (tmp_path / trace.name).with_suffix(".row").unlink()
    assert rerun(source=tmp_path / trace.name) == list(STAGES)
