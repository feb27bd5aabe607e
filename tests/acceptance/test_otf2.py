"""Real OTF2 archives, against otf2-print and their known loops."""

import json
import random
import re
import shutil
import subprocess

import pytest

import archives
import traceprism
from acceptance.test_shared_traces import SHARED, tool
from traceprism.formats.otf2.originals import LOCATIONS, stored_facts
from traceprism.model.vocabulary import Role
from traceprism.store.store import Store

ANCHORS = {path.parent.name: path for path in sorted(SHARED.glob("traces/*/otf2-*/*.otf2"))}
WITHOUT_MPI = ("otf2-apex-hpx", "otf2-mi300-gpu-metrics")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for name, anchor in ANCHORS.items():
        traceprism.analyze(anchor.parent, folder / name)
    assert len(ANCHORS) == 10
    return folder


@pytest.mark.parametrize("name", ANCHORS)
def test_counts_and_times_agree_with_otf2_print(name, results):
    archives.assert_agrees_with_otf2_print(ANCHORS[name], store := Store(results / name / "store"))
    assert store.manifest.faults["messages_received_before_sent"] == 0


@pytest.mark.parametrize("name", ANCHORS)
def test_cuts_are_whole_and_an_export_is_the_same_run(name, results, tmp_path):
    summary = json.loads((results / name / "summary.json").read_text())
    traceprism.export(results / name, again := tmp_path / "again.otf2")
    for anchor in [again, *(results / name / cut["path"] for cut in summary["trimmed"])]:
        assert archives.is_accepted(anchor) or not archives.is_accepted(ANCHORS[name])
        assert archives.halves(anchor) <= archives.halves(ANCHORS[name])
    assert traceprism.analyze(again, tmp_path / "result")["efficiency"] == summary["efficiency"]


@pytest.mark.parametrize("original", sorted(SHARED.glob("*/*/*/*.otf2")), ids=lambda path: path.parent.name)
def test_every_archive_comes_back_record_for_record_and_can_be_cut_anywhere(original, tmp_path):
    copy = shutil.copytree(original.parent, tmp_path / "copy", copy_function=shutil.copyfile) / original.name
    traceprism.ingest(copy, result := tmp_path / "result")
    shutil.rmtree(copy.parent)
    traceprism.export(result, again := tmp_path / "again.otf2")
    store = Store(result / "store")
    archives.assert_same_records(original, again, aligned=store.table(LOCATIONS).read()["offset_ns"].any())

    faulty, draw = archives.halves(original), random.Random(0)
    calls = sorted({time for _, time, _, _ in archives.pairs(store) if store.span.begin <= time <= store.span.end})
    for ranks in (None, None, None, "0"):
        begin = draw.randrange(len(calls) - 1)
        end = calls[min(begin + draw.randrange(2, 3000), len(calls) - 1)]
        traceprism.trim(result, cut := tmp_path / "cut.otf2", begin=calls[begin], end=end, ranks=ranks)
        assert archives.halves(cut) <= faulty, (calls[begin], end)
        assert archives.is_accepted(cut) or not archives.is_accepted(original)


@pytest.mark.parametrize("name", [name for name in ANCHORS if name not in WITHOUT_MPI])
def test_the_ideal_run_lies_between_the_useful_time_and_the_real_run(name, results):
    own = json.loads((results / name / "summary.json").read_text())["efficiency"]
    kinds = stored_facts(Store(results / name / "store"))["records"]
    if "MPI_IRECV_REQUEST" in kinds and "MPI_IRECV" not in kinds:  # EZTrace recorded no receive's completion
        assert own["ideal_runtime_ns"] is None and own["not_measured"]["ideal_runtime_ns"]
        assert 0 < own["useful_max_ns"] <= own["runtime_ns"]
    else:
        assert 0 < own["useful_max_ns"] <= own["ideal_runtime_ns"] <= own["runtime_ns"]


def test_the_known_loops_are_found(results):
    cases = [anchor.parent for anchor in ANCHORS.values() if anchor.with_name("truth.json").exists()]
    assert tool("score_structure.py", *cases, "--results", results)["found"] == len(cases) == 3


def test_sensor_values_equal_otf2_print_s(results):
    name = "otf2-mi300-gpu-metrics"
    text = subprocess.run(["otf2-print", ANCHORS[name]], capture_output=True, text=True, check=True).stdout
    shown = sorted(
        (label, int(value)) for label, value in re.findall(r'(?m)^METRIC .*\("([^"]*)" <\d+>; UINT64; (\d+)\)', text)
    )
    store = Store(results / name / "store")
    labels = {event.type: event.label for event in store.manifest.event_types if event.role == Role.METRIC}
    found = sorted((labels[row[2]], row[3] % 2**64) for row in archives.pairs(store) if row[2] in labels)
    assert found == shown and len(found) == 72_584
