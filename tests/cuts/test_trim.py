import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import traceprism
from prv import CYC, INS, event, state
from traceprism import InputError
from traceprism.store import stream

CLUSTER, ITERATION = 90000001, 91000001


def ingested(folder, records, *overrides):
    traceprism.ingest(prv.write(folder / "t.prv", records), folder / "store", traceprism.load_settings(None, overrides))
    return folder / "store"


def clipped(intervals, begin, end):
    inside = (row for row in intervals if max(row[1], begin) < min(row[2], end))
    return sorted((row[0], max(row[1], begin) - begin, min(row[2], end) - begin, *row[3:]) for row in inside)


@settings(max_examples=30)
@given(st.integers(0, 999), st.data())
def test_a_cut_is_the_window_of_the_original(tmp_path_factory, seed, data):
    folder, records = tmp_path_factory.mktemp("cut"), prv.messy_run(seed)
    edges = sorted({time for record in records if record[0] == 1 for time in record[5:7]})
    times = st.sampled_from(edges) | st.integers(edges[0], edges[-1])
    begin, end = sorted(data.draw(st.sets(times, min_size=2, max_size=2)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "_WINDOW_ROWS", 40)
        traceprism.trim(ingested(folder, records, "ingest.shard_size=2000"), folder / "cut.prv", begin=begin, end=end)
    cut = prv.read(folder / "cut.prv")

    def states(own):
        return [(record[3], *record[5:]) for record in own if record[0] == 1]

    assert sorted(states(cut)) == clipped(states(records), begin, end)
    assert clipped(prv.calls(cut, 10**9), 0, 10**9) == clipped(prv.calls(records, edges[-1]), begin, end)
    for events in prv.events_by_thread(cut).values():
        balance = Counter()
        for _, kind, value in events:
            balance[kind] += 1 if value else -1
            assert kind in (INS, CYC, prv.LINE) or balance[kind] >= 0
        assert not any(balance[kind] for kind in (prv.P2P, prv.COLLECTIVE, prv.FUNCTION))
    sent = [record for record in records if record[0] == 3 and begin <= record[5] and record[12] <= end]
    assert sorted(r[5] for r in cut if r[0] == 3) == sorted(r[5] - begin for r in sent)
    assert all(0 <= r[at] <= end - begin for r in cut if r[0] == 3 for at in (5, 6, 11, 12))
    whole = [(b[0], b[1] - begin, b[2] - begin, *b[3:]) for b in prv.bursts(records) if begin <= b[1] and b[2] <= end]
    assert set(whole) <= set(prv.bursts(cut))
    assert [record[5] for record in cut] == sorted(record[5] for record in cut)

    first, cutter = (folder / "cut.prv").read_text().splitlines()[:2]
    assert f"):{end - begin}_ns:" in first
    assert cutter.endswith(f':CUTTER:RUNAPP:"t.prv":{begin}:{begin}:{end}')


def test_bursts_on_the_edges_keep_their_share_of_the_counters(tmp_path):
    records = [state(0, 0, 100), event(0, 100, INS, 1000, CYC, 500), state(0, 110, 210), event(0, 210, INS, 4000)]
    records += [state(1, 0, 1000), event(1, 1000, INS, 100, CYC, 200)]
    records += [state(2, 0, 200), *(event(2, time, INS, 40) for time in range(40, 201, 40))]
    traceprism.trim(ingested(tmp_path, records), tmp_path / "cut.prv", begin=60, end=160)
    expected = [(0, 0, 40, 400, 200), (0, 50, 100, 2000, None), (1, 0, 100, 10, 20), (2, 0, 100, 100, None)]
    assert prv.bursts(prv.read(tmp_path / "cut.prv")) == expected


@pytest.mark.parametrize("switches", [0, 1, 7])
def test_tracing_may_be_switched_off_any_number_of_times(tmp_path, switches):
    records, time = [], 0
    for step in range(80):
        for rank in range(2):
            records += [
                state(rank, time, time + 900),
                event(rank, time + 900, prv.P2P, 1),
                event(rank, time + 950, prv.P2P, 0),
            ]
            records += [
                state(rank, time + 950, time + 1200),
                event(rank, time + 1200, prv.COLLECTIVE, 10),
                event(rank, time + 1300, prv.COLLECTIVE, 0),
            ]
        time += 1300
        if step % 10 == 9 and step // 10 < switches:
            for rank in range(2):
                records += [
                    event(rank, time, 40000012, 0),
                    state(rank, time, time + 900, 14),
                    event(rank, time + 900, 40000012, 1),
                ]
            time += 900
    summary = traceprism.analyze(prv.write(tmp_path / "t.prv", records), tmp_path / "out")
    (region,) = summary["regions"]
    assert (region["iterations"], region["perturbed_iterations"]["untraced"]) == (80, switches)
    traceprism.trim(tmp_path / "out", tmp_path / "cut.prv", begin=13_400, end=time - 100)
    untraced = sum(
        record[6] - record[5] for record in prv.read(tmp_path / "cut.prv") if record[0] == 1 and record[7] == 14
    )
    assert untraced == max(0, 2 * (900 * switches - 400))


def test_the_representative_cut_matches_its_loop_and_shows_its_iterations(analysed_example, tmp_path):
    folder, summary = analysed_example
    (cut,), (region,) = summary["trimmed"], summary["regions"]
    again = traceprism.analyze(folder / cut["path"], tmp_path / "again")["efficiency"]
    for name in ("parallel_efficiency", "load_balance", "communication_efficiency"):
        assert again[name] - region["efficiency"][name] == pytest.approx(cut["error"][name], abs=1e-12)
    assert abs(cut["error"]["parallel_efficiency"]) <= 0.005
    assert cut["reduction"] == summary["trace"]["text_bytes"] / (folder / cut["path"]).stat().st_size > 5

    records = prv.read(folder / cut["path"])
    events = prv.events_by_thread(records)[1, 3, 1]
    numbers = range(cut["first_iteration"], cut["first_iteration"] + cut["iterations"])
    assert [value for _, kind, value in events if kind == ITERATION] == [*numbers, 0]
    begins = [record[5] for record in records if record[:1] + record[3:4] + record[7:] == (1, 3, 1)]
    assert [time for time, kind, value in events if kind == CLUSTER and value] == begins
    labels = (folder / cut["path"]).with_suffix(".pcf").read_text()
    assert all(text in labels for text in ("MPI_Allreduce", "6    Cluster 1", f"{ITERATION}    Iteration"))
    assert f"evt_type 1 {ITERATION}" in (folder / cut["path"]).with_suffix(".iterations.cfg").read_text()


def test_trim_by_iterations_and_by_size(analysed_example, tmp_path):
    folder, _ = analysed_example
    five = traceprism.trim(folder, tmp_path / "cut.prv", iterations=5)
    assert five["iterations"] == 5
    sized = traceprism.trim(folder, tmp_path / "cut.prv", max_size="2MB")
    assert 2e6 - 1.5 * five["bytes"] / 5 < (tmp_path / "cut.prv").stat().st_size == sized["bytes"] <= 2e6
    part = traceprism.trim(folder, tmp_path / "cut.prv", max_size="20kB")
    assert part["bytes"] <= 20_000 and "iterations" not in part and prv.read(tmp_path / "cut.prv")
    with pytest.raises(InputError, match="no cut fits in 100 B"):
        traceprism.trim(folder, tmp_path / "cut.prv", max_size=100)


def test_filters_keep_only_what_is_asked_for(analysed_example, tmp_path):
    window = {"begin": "0.5s", "end": "600ms"}
    traceprism.trim(analysed_example[0], tmp_path / "all.prv", **window)
    traceprism.trim(
        analysed_example[0],
        tmp_path / "some.prv",
        **window,
        ranks="0,2-3",
        event_types="50000001-50000002",
        min_burst="100us",
    )

    def wanted(record):
        if record[3] not in (1, 3, 4) or (record[0] == 3 and record[9] not in (1, 3, 4)):
            return False
        if record[0] == 2:
            return record[6] in (50000001, 50000002, ITERATION) or record[6] == CLUSTER
        return record[0] == 3 or record[7] != 1 or record[6] - record[5] >= 100_000

    def inner(path):
        atoms = prv.atoms(prv.read(path))
        return {atom for atom in atoms if atom[5] > 0 and atom[6] not in (10**8, CLUSTER)}

    assert inner(tmp_path / "some.prv") == set(filter(wanted, inner(tmp_path / "all.prv")))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"begin": "5s"}, "the window holds nothing"),
        ({"begin": "1.5"}, "needs a unit"),
        ({"begin": 0, "iterations": 2}, "choose one"),
        ({"iterations": 0}, "greater than or equal to 1"),
        ({"region": 9}, "no region 9"),
        ({"ranks": "8"}, "no rank 8"),
        ({"ranks": "3-1"}, "not a list"),
    ],
)
def test_bad_requests_are_refused(analysed_example, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        traceprism.trim(analysed_example[0], tmp_path / "cut.prv", **options)
    assert not list(tmp_path.iterdir())


def test_no_other_trace_or_companion_is_overwritten(tmp_path):
    store = ingested(tmp_path, prv.messy_run(0))
    prv.write(tmp_path / "other.prv", [state(0, 0, 5)])
    (tmp_path / "packed.pcf").write_text("labels of packed.prv.gz")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    for name in ("t.prv", "other.prv", "packed.prv", "notes.txt", "store/store/x.prv"):
        with pytest.raises(InputError):
            traceprism.trim(store, tmp_path / name, end=900)
    with pytest.raises(InputError, match="was made from"):
        traceprism.export(store, tmp_path / "t.prv")
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_a_cut_reads_only_its_part_of_the_store(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=4, iterations=400)
    traceprism.analyze(tmp_path / "t.prv", tmp_path / "out", traceprism.load_settings(None, ["ingest.shard_size=50kB"]))
    traceprism.trim(tmp_path / "out", tmp_path / "before.prv", begin="2s", end="2.05s")
    parts = json.loads((tmp_path / "out/store/manifest.json").read_text())["parts"]
    far = [
        (name, part[0])
        for name in ("states", "events", "messages")
        for part in parts[name]
        if part[3] < 2e9 or part[2] > 2.05e9
    ]
    assert len(far) > 40
    for name, file in far:
        (tmp_path / "out/store" / name / file).unlink()
    traceprism.trim(tmp_path / "out", tmp_path / "after.prv", begin="2s", end="2.05s")
    assert (tmp_path / "after.prv").read_bytes() == (tmp_path / "before.prv").read_bytes()


def test_export_adds_the_clusters_unless_told_not_to(analysed_example, example, tmp_path):
    traceprism.export(analysed_example[0], tmp_path / "plain.prv", clusters=False)
    traceprism.export(analysed_example[0], tmp_path / "labelled.prv")
    original = prv.atoms(prv.read(example))
    assert prv.atoms(prv.read(tmp_path / "plain.prv")) == original
    added = prv.atoms(prv.read(tmp_path / "labelled.prv")) - original
    assert {atom[6] for atom in added} == {CLUSTER}
    assert (
        sum(count for atom, count in added.items() if atom[7] == 6)
        == analysed_example[1]["clustering"]["clusters"][0]["bursts"]
    )
