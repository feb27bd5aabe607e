"""A rerun redoes what changed, and nothing else."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import traceprism
from runtime.launching import assert_same_results
from traceprism.formats import protocol
from traceprism.support.code_key import imported_by

STAGES = ("store", "bursts", "signals.zarr", "structure", "clusters", "trimmed")


@pytest.fixture
def rerun(trace, local, tmp_path, caplog):
    """Analyses a copy of the results again. Returns the stages that it built."""
    shutil.copytree(local, folder := tmp_path / "result")

    def analyze(*overrides, source=trace):
        caplog.clear()
        with caplog.at_level("INFO", "traceprism"):
            traceprism.analyze(source, folder, traceprism.load_settings(None, overrides))
        return [name for name in STAGES if f"{name}: up to date" not in caplog.messages]

    return analyze


def test_where_it_runs_changes_no_stage(rerun):
    assert rerun("run.threads=1", "run.timeout=5s") == []


def test_a_setting_redoes_its_stage_and_those_built_on_it(rerun):
    assert rerun("clustering.min_duration=1us") == ["clusters", "trimmed"]


def test_a_missing_stage_is_made_again(rerun, local, tmp_path):
    shutil.rmtree(tmp_path / "result" / "signals.zarr")
    assert rerun() == ["signals.zarr"]
    assert_same_results(tmp_path / "result", local)


@pytest.mark.parametrize(
    ("file", "stage"), [("trimmed/region-1.prv", "trimmed"), ("store/states/000000.parquet", "store")]
)
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)], ids=["deleted", "cut off"])
def test_a_lost_file_is_made_again(rerun, local, tmp_path, file, stage, damage):
    damage(tmp_path / "result" / file)
    assert rerun() == [stage]
    assert (tmp_path / "result" / file).read_bytes() == (local / file).read_bytes()


def test_a_store_that_has_lost_a_file_is_not_analysed_without_its_trace(rerun, tmp_path):
    (tmp_path / "result/store/messages/000000.parquet").unlink()
    with pytest.raises(traceprism.InputError, match=r"000000.parquet: missing or changed; analyse .*\.prv to repair"):
        rerun(source=tmp_path / "result")


@pytest.mark.parametrize("large", [False, True])
def test_an_edit_that_keeps_the_size_and_time_redoes_everything(rerun, trace, tmp_path, monkeypatch, large):
    for path in trace.parent.iterdir():
        shutil.copy2(path, tmp_path)
    copy, text = tmp_path / trace.name, trace.read_bytes()
    assert rerun(source=copy) == []
    if large:
        monkeypatch.setattr(protocol, "CHECKSUM_LIMIT", 0)
        monkeypatch.setattr(protocol.Trace, "checksum", None)  # it is never read whole
        rerun(source=copy)
        assert rerun(source=copy) == []
    half = len(text) // 2
    assert half > 1 << 20  # past what identifies the run
    copy.write_bytes(text[:half] + text[half:].replace(b":1\n", b":2\n", 1))
    shutil.copystat(trace, copy)
    assert rerun(source=copy) == list(STAGES)


def test_a_change_of_code_redoes_the_stages_that_it_makes(rerun, trace, tmp_path):
    package = tmp_path / "code/traceprism"
    shutil.copytree(Path(traceprism.__file__).parent, package)
    assert rerun() == []

    def after_editing(file, source=trace):
        with (package / file).open("a") as text:
            text.write("# edited\n")
        command = [sys.executable, "-m", "traceprism", "analyze", source, "-o", tmp_path / "result"]
        log = subprocess.run(command, cwd=package.parent, capture_output=True, text=True, check=True).stderr
        return [name for name in STAGES if f"{name}: up to date" not in log]

    assert after_editing("report/overview.py") == []
    assert after_editing("structure/criterion.py") == ["structure", "clusters", "trimmed"]
    assert after_editing("formats/paraver/parser.py") == list(STAGES)
    key = (tmp_path / "result/traceprism-records/store.json").read_bytes()
    after_editing("store/tables.py", source=tmp_path / "result")  # as if the trace were gone
    assert (tmp_path / "result/traceprism-records/store.json").read_bytes() == key


def test_the_key_of_the_code_follows_every_import():
    root = Path(traceprism.__file__).parent
    for file in root.rglob("*.py"):
        module = ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        if module.startswith(("traceprism.runtime.", "traceprism.cli.")):
            continue
        followed = imported_by(module)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("traceprism") for alias in node.names), file
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, file
                for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                    is_ours = root.parent.joinpath(*name.split(".")).with_suffix(".py").exists()
                    assert name in followed or not is_ours or name.startswith("traceprism.runtime."), (file, name)
