"""The devices' times and factors, why they idle, and who is late, on runs with planted answers."""

import json
import random

import numpy as np
import pytest

import gpu
import prv
import traceprism
from declared import check
from gpu import TIMES, Rank, analysed, rows, training, write_ranks
from traceprism.cli.text import summary_lines
from traceprism.devices import collectives, work
from traceprism.model.results.summary import Summary


def random_rank(rng):
    rank = Rank()
    rank.span("main", 0, 5000, "user_annotation")
    for _ in range(120):
        name, cat = rng.choice(
            [("k", "kernel"), (gpu.NCCL, "kernel"), ("Memcpy HtoD", "gpu_memcpy"), ("Memset", "gpu_memset")]
        )
        begin, place = rng.randrange(10, 4000), {"device": rng.randrange(2), "stream": rng.randrange(3)}
        rank.work(name, begin, rng.choice([0, 1, 9, 40, 300]), launched=rng.choice([None, False, 5]), cat=cat, **place)
    return rank


def slow_times(rank, device):
    """Microsecond by microsecond, as the first of compute, communication and memory that runs."""
    events = [event for event in rank.events if event["args"].get("device") == device]
    doing = np.full(6000, 3)
    for event in events:
        part = doing[event["ts"] : event["ts"] + event["dur"]]
        part[:] = part.clip(max=2 if event["cat"] != "kernel" else int(event["name"] == gpu.NCCL))
    span = slice(min(event["ts"] for event in events), max(event["ts"] + event["dur"] for event in events))
    return (1000 * np.bincount(doing[span], minlength=4)).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_times_equal_a_slow_count_whatever_the_windows(tmp_path, monkeypatch, seed):
    ranks = [random_rank(random.Random(10 * seed + number)) for number in range(2)]
    whole = analysed(folder := write_ranks(tmp_path / "run", ranks))
    expected = [(number, device, *slow_times(rank, device)) for number, rank in enumerate(ranks) for device in (0, 1)]
    assert rows(whole.devices(), "rank", "device", *TIMES) == expected
    compute, busy = (np.array([sum(row[2:end]) for row in expected]) for end in (3, 5))
    factors = whole["efficiency"]["device"]
    assert factors["load_balance"] == pytest.approx(compute.mean() / compute.max())
    assert factors["communication_efficiency"] == pytest.approx(compute.max() / busy.max())
    assert factors["parallel_efficiency"] == pytest.approx(compute.mean() / factors["runtime_ns"])
    assert sum(whole["devices"]["idle"].values()) == pytest.approx(whole["devices"]["idle_ns"], abs=6)

    monkeypatch.setattr("traceprism.formats.slices.ingest.WINDOW_ROWS", 40)
    monkeypatch.setattr(work, "tile", lambda parts, span, rows: list(small_windows(span)))
    monkeypatch.setattr(collectives, "TASK_CELLS", 6)
    cut_up = analysed(folder, "ingest.shard_size=3kB")
    assert rows(cut_up.devices(), "rank", "device", *TIMES) == expected
    assert (cut_up["devices"]["idle"], cut_up["collectives"]) == (whole["devices"]["idle"], whole["collectives"])


def small_windows(span):
    for rank in range(span.end_thread):
        for begin in range(span.begin, span.end, 777_001):
            yield type(span)(begin, min(begin + 777_001, span.end), rank, rank + 1)


def test_a_device_waits_for_the_data_loader(tmp_path):
    result = analysed(training(load=2000).write(tmp_path / "t.json"))
    check(json.loads((result.path / "summary.json").read_text()), Summary)
    top = result["findings"][0]
    assert (top["kind"], top["function"]) == ("data_loading", gpu.LOADER)
    assert top["title"].startswith("The device waits for the data loader") and top["share"] == pytest.approx(
        0.62, abs=0.07
    )
    assert "Device efficiency" in "\n".join(summary_lines(result.summary, "out")) and "device efficiency" in repr(
        result
    )
    assert "Why the devices idle" in (result.path / "report.html").read_text()


@pytest.mark.parametrize("windows", ["one", "many"])
def test_each_step_of_each_device_adds_up(tmp_path, monkeypatch, windows):
    if windows == "many":
        monkeypatch.setattr(work, "tile", lambda parts, span, rows: list(small_windows(span)))
    result = analysed(write_ranks(tmp_path / "run", [training(12, load=500), training(12, others_load=500)]))
    steps = rows(result.device_steps(), "iteration", "rank", *TIMES)
    assert len(steps) == 2 * result["regions"][0]["iterations"] >= 22
    assert {row[1:] for row in steps[2:-2]} == {(0, 1_000_000, 100_000, 0, 520_000), (1, 1_000_000, 600_000, 0, 20_000)}


@pytest.mark.parametrize(
    ("kind", "function", "gap", "filler"),
    [
        ("small_launches", None, 20, None),
        ("synchronisation", "cudaDeviceSynchronize", 20, "cudaDeviceSynchronize"),
        ("host_late", "tokenise", 500, "tokenise"),
        ("unexplained", None, 500, "queued"),
    ],
)
def test_why_a_device_idles(tmp_path, kind, function, gap, filler):
    rank = Rank()
    for begin in range(1000, 1000 + 40 * (gap + 10), gap + 10):
        rank.work("k", begin, 10, launched=begin // 100 if filler == "queued" else None)
        if filler == "tokenise":
            rank.span(filler, begin + 10, gap - 10, "user_annotation")
            for offset, name in enumerate(["aten::a", "aten::b", "aten::c"]):
                rank.span(name, begin + 20 + 150 * offset, 140)
        elif filler == "cudaDeviceSynchronize":
            rank.span(filler, begin, 12, "cuda_runtime")
    top = analysed(rank.write(tmp_path / "t.json"))["findings"][0]
    assert (top["kind"], top["function"]) == (kind, function) and top["share"] > 0.6


def test_the_backward_thread_is_blamed_while_the_main_thread_waits_for_it(tmp_path):
    rank = Rank()
    for begin in range(1000, 9000, 1000):
        rank.work("forward", begin, 50)
        rank.span("backward", begin + 50, 900, "user_annotation")
        rank.span("SlowBackward", begin + 60, 800, tid=9)
        rank.work("gradient", begin + 850, 100, tid=9)
    assert analysed(rank.write(tmp_path / "t.json"))["findings"][0]["function"] == "SlowBackward"


@pytest.mark.parametrize("flaw", [None, "clock", "starts later", "no groups"])
def test_the_late_rank_is_named(tmp_path, flaw):
    ranks = [training(12, others_load=800) for _ in range(4)]
    ranks[2] = training(12, load=800)
    if flaw == "clock":  # rank 0 would seem the latest
        ranks[0] = training(12, others_load=800, start=1900)
    elif flaw == "starts later":
        ranks[1].events = [event for event in ranks[1].events if event["ts"] >= 1000 + 2 * 1920]
    for event in (event for rank in ranks for event in rank.events if flaw == "no groups"):
        event["args"].pop("Process Group Name", None)
    result = analysed(write_ranks(tmp_path / "run", ranks))
    top, found = result["findings"][0], result["collectives"]
    assert (top["kind"], top["ranks"], top["function"]) == ("late_rank", [2], gpu.LOADER)
    assert found["matched"] == found["count"] and found["late_share"] == 1
    assert found["waiting_ns"] / found["transfer_ns"] == pytest.approx(0.75 * 800 / 100, rel=0.06)


def test_groups_are_matched_apart(tmp_path):
    ranks = [training(load=300), training(others_load=300), training(others_load=300), training(others_load=300)]
    for event in ranks[2].events + ranks[3].events:
        if "Process Group Name" in event["args"]:
            event["args"]["Process Group Name"] = "1"
    found = analysed(write_ranks(tmp_path / "run", ranks))["collectives"]
    assert found["late_ranks"] == [0]
    assert found["waiting_ns"] / (found["waiting_ns"] + found["transfer_ns"]) == pytest.approx(300 / 1300, rel=0.05)


def test_nobody_is_named_when_ranks_take_turns_or_are_missing(tmp_path):
    ranks = [Rank(), Rank()]
    for step in range(12):
        for number, rank in enumerate(ranks):
            begin, length = 1000 * (step + 1), 800 if step % 2 == number else 200
            rank.work("k", begin, length)
            rank.work(gpu.NCCL, begin + length, 990 - length, launched=begin, stream=20)
    result = analysed(write_ranks(tmp_path / "run", ranks))
    assert result["collectives"]["late_ranks"] == [] and result["findings"][0]["kind"] == "collective_waiting"
    alone = analysed(ranks[0].write(tmp_path / "one.json", 5, 8))
    assert alone["trace"]["set_aside"]["missing_ranks"] == 7 and rows(alone.devices(), "rank") == [(5,)]
    assert alone["collectives"]["waiting_ns"] is None and "lacks 7 ranks" in alone["findings"][0]["evidence"]


def test_gloo_has_a_late_rank_and_no_device(tmp_path):
    ranks = [Rank() for _ in range(3)]
    for number, rank in enumerate(ranks):
        for begin in range(1000, 13000, 1000):
            ready = begin + (800 if number == 1 else 200)
            rank.span("aten::mm", begin, 200)
            if number == 1:
                rank.span("augment", begin + 200, 600, "user_annotation")
            rank.span("gloo:all_reduce", ready, begin + 900 - ready, "user_annotation", tid=9)
            rank.span("aten::add_", begin + 900, 100)
    result = analysed(write_ranks(tmp_path / "run", ranks))
    top = result["findings"][0]
    assert (top["ranks"], top["function"]) == ([1], "augment") and top["share"] == pytest.approx(0.4, abs=0.04)
    assert result["efficiency"]["device"] is None and not rows(result.devices(), "rank")
    assert result["efficiency"]["parallel_efficiency"] == pytest.approx(0.5)


def extrae_run(folder, kernel_type, stream_name, kernel_us=(890, 890)):
    """Two ranks compute for 100 µs, launch, wait for their kernel, and meet in an all-reduce."""
    records = []
    for begin in range(0, 20_000_000, 1_000_000):
        for rank, length in enumerate(kernel_us):
            launch, start, done, end = (begin + 1000 * time for time in (100, 105, 105 + length, 1000))
            on_stream = [
                prv.state(rank, start, done),
                prv.event(rank, start, kernel_type, 3),
                prv.event(rank, done, kernel_type, 0),
            ]
            records += [(*record[:4], 2, *record[5:]) for record in on_stream]
            records += [
                prv.state(rank, begin, launch),
                prv.state(rank, launch, done, 5),
                prv.state(rank, done, end, 13),
            ]
            records += [prv.event(rank, launch, 63000000, 1), prv.event(rank, start, 63000000, 4)]
            records += [prv.event(rank, done, 63000000, 0, prv.COLLECTIVE, 10), prv.event(rank, end, prv.COLLECTIVE, 0)]
    header = "#Paraver (01/02/2020 at 10:30):20000000_ns:1(4):1:2(2:1,2:1)\n"
    (folder / "t.prv").write_text(header + prv.text(sorted(records, key=lambda record: record[5])))
    (folder / "t.row").write_text(f"LEVEL THREAD SIZE 4\nTHREAD 1.1.1\n{stream_name}\nTHREAD 1.2.1\n{stream_name}\n")
    calls = "EVENT_TYPE\n0 63000000 CUDA library call\nVALUES\n1 cudaLaunch\n4 cudaDeviceSynchronize\n\n"
    (folder / "t.pcf").write_text(f"{calls}EVENT_TYPE\n0 {kernel_type} Kernel\nVALUES\n3 stencil_kernel\n")
    return folder / "t.prv"


@pytest.mark.parametrize(
    ("kernel_type", "name"), [(63000006, "GPU-D1.S1"), (63500006, "GPU-D1.S2-n1"), (63000006, "CUDA-D0.S7")]
)
def test_the_streams_of_a_paraver_trace_are_devices(tmp_path, kernel_type, name):
    result = analysed(extrae_run(tmp_path, kernel_type, name))
    assert result["efficiency"]["device"]["parallel_efficiency"] == pytest.approx(0.89, abs=0.006)
    assert result["efficiency"]["parallel_efficiency"] == pytest.approx(0.10) and not result["efficiency"]["hybrid"]
    assert "stencil_kernel" in [call["name"] for call in result["profile"]]
    assert [finding["kind"] for finding in result["findings"]] == ["host_late"]
    assert "cudaDeviceSynchronize" in result["findings"][0]["evidence"]


def test_waiting_in_mpi_for_a_busier_device_is_imbalance(tmp_path):
    top, *others = analysed(extrae_run(tmp_path, 63000006, "GPU-D1.S1", (290, 890)))["findings"]
    assert (top["kind"], top["ranks"]) == ("device_imbalance", [1]) and top["share"] == pytest.approx(0.3, abs=0.02)
    assert "host_in_mpi" not in [finding["kind"] for finding in others]


def test_the_hosts_keep_the_headline_where_devices_do_little(tmp_path):
    result = analysed(extrae_run(tmp_path, 63000006, "GPU-D1.S1", (10, 10)))
    assert not result["devices"]["do_the_work"] and "parallel efficiency" in repr(result)


def test_a_run_without_devices_has_none(analysed_example):
    result = traceprism.open_result(analysed_example[0])
    assert result["devices"] is result["collectives"] is result["efficiency"]["device"] is None
    assert result.devices().to_arrow().num_rows == 0


def test_kernels_have_their_own_signal_and_clusters(tmp_path):
    result = analysed(training(12, load=880).write(tmp_path / "t.json"))
    signals = result.rank_signals()
    assert float(signals["devices_computing"].mean()) == pytest.approx(0.5, abs=0.01)
    assert float(signals["computing"].mean()) == pytest.approx(0.46, abs=0.02)
    power = signals["device_spectrum"][0]
    assert float(power.idxmax("frequency_hz")) == pytest.approx(1 / 0.002, rel=0.05)
    clusters = {cluster["function"]: cluster["mean_duration_ns"] for cluster in result["clustering"]["clusters"]}
    assert (clusters["gemm_kernel"], clusters["gemm_backward_kernel"]) == (600_000, 300_000)


def test_studies_are_about_the_devices(tmp_path):
    runs = [
        analysed(write_ranks(tmp_path / f"run-{ranks}", [training(12, load=load) for _ in range(ranks)]))
        for ranks, load in [(1, 130), (2, 880)]
    ]
    study = traceprism.scaling(runs, tmp_path / "scaling", kind="weak", scope="run")
    assert [(run["threads"], round(run["parallel_efficiency"], 9)) for run in study["runs"]] == [(1, 0.8), (2, 0.5)]
    assert study["runs"][1]["computation_scalability"] == pytest.approx(1) and "devices" in study["notes"][-1]
    parts = traceprism.compare(runs, tmp_path / "pair", scope="run")["difference"]["changes"]
    assert parts and all(min(part["time_ns"]) >= 0 for part in parts)


def test_marked_steps_are_on_the_time_of_a_device_that_runs_behind(tmp_path):
    rank = Rank()
    rank.work("before recording", 1000, 1000, launched=False)
    for step in range(3):
        rank.span(f"ProfilerStep#{step}", 1000 + 100 * step, 100, "user_annotation")
        rank.work("k", 2000 + 1000 * step, 1000, launched=1010 + 100 * step)
    rank.work("after recording", 5000, 500, launched=False)
    result = analysed(rank.write(tmp_path / "t.json"))
    steps = rows(result.device_steps(), "begin_ns", "end_ns", "compute_ns")
    assert steps == [(10**6 * step, 10**6 * (step + 1), 10**6) for step in (1, 2, 3)]


def test_steps_are_found_in_the_kernels_where_the_host_only_launches(tmp_path):
    rank = Rank()
    for number, name in enumerate(9 * ["flux", "halo", "advect", "halo", "viscosity", "timestep"]):
        rank.work(name, 1000 + 100 * number, 90)
    assert [loop["iterations"] for loop in analysed(rank.write(tmp_path / "t.json"))["regions"]] == [9]


@pytest.mark.parametrize("others", [[], [training(6)]])
def test_a_rank_may_have_no_host_thread(tmp_path, others):
    rank = Rank()
    for begin in range(1000, 7000, 300):
        rank.work("alone", begin, 250, launched=False)
    result = analysed(write_ranks(tmp_path / "run", [rank, *others]))
    assert rows(result.devices(), "rank", "compute_ns", "idle_ns")[0] == (0, 20 * 250_000, 19 * 50_000)
