import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import stored
from prv import CYC, INS, P2P, event, state

BURST = ["thread", "begin_ns", "end_ns", "instructions", "cycles"]


def bursts_of(activity):
    return [tuple(None if value < 0 else value for value in row) for row in stored.rows(activity.bursts.read(BURST))]


def calls_of(activity):
    rows = stored.rows(activity.calls.read(["thread", "begin_ns", "end_ns", "site"]))
    return sorted((*row[:3], *activity.sites[row[3]].event) for row in rows)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6), st.integers(700, 9000), st.integers(15, 200), st.sampled_from(["time", "thread", "blocks"])
)
def test_bursts_and_calls_equal_the_slow_reading_wherever_edges_fall(tmp_path_factory, seed, shard, window, order):
    folder, records = tmp_path_factory.mktemp("derive"), prv.messy_run(seed, faults=True)
    keys = {"time": lambda r: r[5], "thread": lambda r: (r[3], r[5]), "blocks": lambda r: (-(r[5] // 700), r[5])}
    trace = prv.write(folder / "t.prv", sorted(records, key=keys[order]), in_order=False)
    store, activity = stored.derived(folder, trace, shard_size=shard, window_rows=window)
    assert bursts_of(activity) == prv.bursts(records)
    assert calls_of(activity) == prv.calls(records, store.span.end)

    _, whole = stored.derived(folder, records)
    assert stored.rows(activity.bursts.read()) == stored.rows(whole.bursts.read())
    assert stored.rows(activity.thread_totals) == stored.rows(whole.thread_totals)
    del activity.index.set_aside["records_out_of_order"], whole.index.set_aside["records_out_of_order"]
    assert vars(activity.index) | {"parts": None} == vars(whole.index) | {"parts": None}


def test_a_real_trace_equals_the_slow_reading(example, tmp_path):
    store, activity = stored.derived(tmp_path, example, shard_size=700_000, window_rows=9000)
    task_clock = next(counter for counter in store.manifest.counters if "TASK" in counter.label)
    rows = stored.rows(activity.bursts.read([*BURST[:3], task_clock.column]))
    records = prv.read(example)
    first_rank = [record for record in records if record[3] == 1 and record[5] < 4e8]
    expected = [
        (*burst[:3], -1 if burst[3] is None else burst[3]) for burst in prv.bursts(first_rank, [task_clock.type])
    ][:-1]
    assert rows[: len(expected)] == expected
    assert len(rows) == sum(record[0] == 1 and record[7] == 1 for record in records)


def test_a_burst_knows_the_calls_around_it(tmp_path):
    records = [state(0, 0, 10), event(0, 10, P2P, 1, prv.LINE, 7), state(0, 10, 12, 4), event(0, 12, P2P, 0)]
    records += [
        state(0, 12, 20),
        event(0, 20, P2P, 1),
        event(0, 20, prv.LINE, 8),
        event(0, 22, P2P, 0),
        state(0, 22, 30),
    ]
    (tmp_path / "t.pcf").write_text(f"EVENT_TYPE\n0 {prv.LINE} Line\nVALUES\n7 7 (a.c)\n8 8 (b.c)\n")
    _, activity = stored.derived(tmp_path, prv.write(tmp_path / "t.prv", records), shard_size=64, window_rows=1)
    where = {0: None} | {site.site: f"{site.name} {site.location}" for site in activity.index.sites}
    rows = stored.rows(activity.bursts.read(["begin_ns", "site_before", "site_after"]))
    first, second = "MPI_Send 7 (a.c)", "MPI_Send 8 (b.c)"
    assert [(where[before], where[after]) for _, before, after in rows] == [
        (None, first),
        (first, second),
        (second, None),
    ]


def test_what_is_set_aside_is_counted(tmp_path):
    records = [
        state(0, 0, 100),
        state(0, 60, 130),
        state(0, 70, 80),
        state(0, 200, 150),
        event(0, 90, INS, -4, CYC, 5, P2P, 1),
    ]
    _, activity = stored.derived(tmp_path, records)
    assert bursts_of(activity) == [(0, 0, 100, None, 5), (0, 100, 130, None, None)]
    assert {name: count for name, count in activity.index.set_aside.items() if count} == {
        "backward_states": 1,
        "sends_without_message": 1,
        "overlapping_states": 2,
        "overlap_ns": 50,
        "bad_counter_readings": 1,
        "calls_never_left": 1,
    }


def test_the_baselines_of_a_new_counter_set_are_not_readings(tmp_path):
    _, activity = stored.derived(tmp_path, [state(0, 0, 9), event(0, 9, INS, 4, 41999999, 2, CYC, 0)])
    assert bursts_of(activity) == [(0, 0, 9, 4, None)]
    assert activity.index.counter_totals == {"instructions": 4, "cycles": None}


def test_totals_pass_64_bits(tmp_path):
    records = [record for at in range(5) for record in (state(0, 9 * at, 9 * at + 5), event(0, 9 * at + 5, INS, 2**62))]
    assert stored.derived(tmp_path, records)[1].index.counter_totals["instructions"] == 5 * 2**62


@pytest.mark.parametrize("window_rows", [1, 100])
def test_states_stand_in_for_calls_when_none_are_recorded(tmp_path, window_rows):
    records = [state(0, 0, 10), state(0, 10, 14, 13), state(0, 14, 15, 13), state(0, 15, 20, 3), state(0, 20, 30)]
    _, activity = stored.derived(tmp_path, records, shard_size=64, window_rows=window_rows)
    profile = [(call["name"], call["calls"], call["total_ns"]) for call in activity.index.profile()]
    assert profile == [("Group Communication", 2, 5), ("Waiting a message", 1, 5)]
