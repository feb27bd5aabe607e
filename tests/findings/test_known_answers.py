"""Small made-up traces whose right values are known. Each stands for a kind of fault."""

import functools
from pathlib import Path

import pytest

import prv
import traceprism
from prv import P2P, event, state

CASES = Path(__file__).with_name("cases")
MS = 10**6


def near(value):
    return pytest.approx(value, abs=0.01)


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    @functools.cache
    def analyse(name):
        (trace,) = (path for path in (CASES / name).iterdir() if path.suffix in (".prv", ".otf2"))
        result = traceprism.analyze(trace, tmp_path_factory.mktemp(name) / "out", few_bins())
        assert result["violations"] == []
        return result

    return analyse


def few_bins(*overrides):
    return traceprism.load_settings(None, ["signals.bins=64", *overrides])


def kinds(result):
    return [finding["kind"] for finding in result["findings"]]


@pytest.mark.parametrize(
    ("name", "factors"),
    [
        ("isend-wait", {"serialization_efficiency": 0.5, "transfer_efficiency": 0.99}),
        ("iallreduce", {"serialization_efficiency": 0.55, "transfer_efficiency": 1}),
        ("unmatched-messages-blame-network", {"serialization_efficiency": None, "transfer_efficiency": None}),
        ("neighbour", {"serialization_efficiency": None, "transfer_efficiency": None}),
        ("polling", {"load_balance": 0.55}),
        ("burst-mode", {"parallel_efficiency": 0.7, "serialization_efficiency": None, "transfer_efficiency": None}),
        ("events-without-states", {"parallel_efficiency": 0.857}),
        ("tau-function-named-mpi", {"parallel_efficiency": 0.857}),
        ("task-runtime-always-running", {"parallel_efficiency": 0.2}),
        ("sampled-thread-off-cpu", {"parallel_efficiency": 0.26, "load_balance": 1}),
        ("ipc-with-bad-readings", {"ipc": 2}),
        ("ipc-with-outliers", {"ipc": 2}),
    ],
)
def test_the_factors(analysed, name, factors):
    efficiency = analysed(name)["efficiency"]
    assert {factor: efficiency[factor] for factor in factors} == near(factors)
    assert all(efficiency["not_measured"][factor] for factor, share in factors.items() if share is None)


@pytest.mark.parametrize(
    ("name", "kind", "time_ms"),
    [
        ("isend-wait", "late_receiver", 20),
        ("otf2-large-count", "late_receiver", 20),
        ("probe", "late_sender", 20),
        ("otf2-probe", "late_sender", 20),
        ("mpiio-collective", "collective", 18),
        ("neighbour", "collective", 0),
        ("bcast-root", "collective", 0),
    ],
)
def test_the_waits(analysed, name, kind, time_ms):
    assert analysed(name)["waits"]["total_ns"][kind] == pytest.approx(time_ms * MS, rel=0.01)


@pytest.mark.parametrize("name", ["unmatched-messages-blame-network", "neighbour"])
def test_what_the_trace_does_not_show_is_not_blamed_on_the_network(analysed, name):
    assert kinds(analysed(name))[0] == "unexplained"
    assert "transfer" not in kinds(analysed(name))


def test_waiting_in_collective_io_is_not_io(analysed):
    assert kinds(analysed("mpiio-collective")) == ["serialization"]


def test_running_time_includes_the_failed_polls(analysed):
    efficiency = analysed("polling")["efficiency"]
    assert efficiency["running_total_ns"] == sum(
        r[6] - r[5] for r in prv.read(CASES / "polling/t.prv") if r[::7] == (1, 1)
    )
    assert efficiency["running_total_ns"] - efficiency["useful_total_ns"] == pytest.approx(18 * MS, rel=0.01)


def test_a_label_that_times_what_lies_between_polls_takes_nothing_out(tmp_path):
    records = [state(rank, 0, MS) for rank in (0, 1)] + [event(1, MS, 50000301, MS // 2, P2P, 2), event(1, MS, P2P, 0)]
    (tmp_path / "t.pcf").write_text("EVENT_TYPE\n0 50000301 Elapsed time outside MPI_Iprobe\n")
    result = traceprism.analyze(prv.write(tmp_path / "t.prv", records), tmp_path / "out", few_bins())
    assert result["efficiency"]["useful_total_ns"] == 2 * MS


def test_untraced_time_is_outside_the_focus(analysed):
    result = analysed("tracing-off-counted")
    assert result["focus"]["efficiency"]["parallel_efficiency"] == near(0.857)
    assert kinds(result)[0] == "imbalance"


def test_a_late_start_is_not_an_imbalance(analysed):
    (finding,) = analysed("late-start-called-imbalance")["findings"]
    assert (finding["kind"], finding["ranks"]) == ("late_start", [1])


def test_outliers_are_set_aside(analysed):
    result = analysed("ipc-with-outliers")
    assert result["trace"]["set_aside"]["bad_counter_readings"] == 5
    assert "differ from the others' by +25%" in result["findings"][0]["evidence"]


@pytest.mark.parametrize("name", ["mpiio-bytes", "mpiio-flush"])
def test_io_is_counted_once_in_a_run_and_in_its_cut(analysed, tmp_path, name):
    result = analysed(name)
    io, (finding,) = result["metrics"]["io"], result["findings"]
    assert (io["calls"], io["bytes"]) == (40, 41_943_040)
    assert sum(call["total_ns"] for call in result["profile"] if call["kind"].endswith("io")) == 7.6 * MS
    cut = traceprism.analyze(result.path / result["trimmed"][0]["path"], tmp_path, few_bins())
    assert (cut["findings"][0]["kind"], cut["findings"][0]["share"]) == ("io", near(finding["share"]))
    assert cut["metrics"]["io"]["bytes"] == cut["metrics"]["io"]["calls"] << 20


def test_a_metric_may_hold_for_the_interval_just_past(analysed):
    metrics = analysed("otf2-energy-last")["metrics"]
    assert [sensor["energy"] for sensor in metrics["energy"]] == [pytest.approx(200)]
    assert sorted(signal["mean"] for signal in metrics["signals"]) == pytest.approx([90, 100])
