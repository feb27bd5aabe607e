"""What the spans know beyond their times: contexts, depths, bytes, roots, and when a task runtime's threads work."""

import random

import pytest

import prv
import stored
from prv import COLLECTIVE, FUNCTION, P2P, event, state
from stacks import labels
from traceprism.model.contexts import ROOT
from traceprism.spans import nesting
from traceprism.spans.activity import UNKNOWN

SENT, RECEIVED, IS_ROOT, OMPSS = 50100001, 50100002, 50100003, 9000000
NANOS6 = {"NOT CREATED": 0, "IDLE": 5, "RUNNING": 7, "SYNCHRONIZATION": 8, "CREATION": 10}
WINDOWS = [7, 40, None]


def nested_run(seed, ranks=3):
    """Records of functions and calls that often begin or end together, and each one's (rank, begin, end, path)."""
    rng, records, spans = random.Random(seed), [], []

    def span(rank, begin, around):
        called = rng.choice([FUNCTION, FUNCTION, P2P]) if len(around) < 5 else P2P, rng.randrange(1, 3)
        records.append(event(rank, begin, *called))
        end, path = begin + rng.choice([0, 0, 4]), (*around, called)
        for _ in range(children := rng.randrange(4) * (called[0] == FUNCTION)):
            end = span(rank, end, path)
        end += rng.choice([0, 3]) if children > 1 else 1  # times alone cannot nest two spans that are equal
        records.append(event(rank, end, called[0], 0))
        spans.append((rank, begin, end, path))
        return end

    for rank in range(ranks):
        time = 0
        for _ in range(6):
            time = span(rank, time, ())
        records.append(state(rank, 0, time))
    return records, sorted(spans)


def paths_and_depths(activity):
    def path(context):
        node = activity.contexts[context]
        return (*(() if node.parent == ROOT else path(node.parent)), tuple(activity.sites[node.site].event))

    calls = stored.rows(activity.calls.read(["thread", "begin_ns", "end_ns", "context", "depth"]))
    return sorted((*interval, path(context), depth) for *interval, context, depth in calls)


@pytest.mark.parametrize("window_rows", WINDOWS)
@pytest.mark.parametrize("seed", range(3))
def test_contexts_and_depths_are_the_programs_wherever_windows_fall(tmp_path, seed, window_rows):
    records, spans = nested_run(seed)
    _, activity = stored.derived(tmp_path, records, shard_size=900, window_rows=window_rows)
    assert paths_and_depths(activity) == [(*span, len(span[3]) - 1) for span in spans]
    assert len(activity.contexts) == len({span[3] for span in spans})


def test_a_deep_recursion_keeps_its_depths_in_a_tree_of_bounded_height(tmp_path):
    deepest = nesting.MAX_TREE_DEPTH + 20
    records = [event(0, time, FUNCTION, int(time < deepest)) for time in range(2 * deepest)]
    found = paths_and_depths(stored.derived(tmp_path, [state(0, 0, 2 * deepest), *records])[1])
    expected = [(min(depth, nesting.MAX_TREE_DEPTH) + 1, depth) for depth in range(deepest)]
    assert [(len(path), depth) for *_, path, depth in found] == expected


@pytest.mark.parametrize("window_rows", [1, None])
def test_a_collective_has_its_larger_size_and_its_roots_call_has_the_root(tmp_path, window_rows):
    records = [state(rank, 0, 10) for rank in range(3)]
    records += [event(0, 10, COLLECTIVE, 7, SENT, 0, RECEIVED, 64), event(1, 10, COLLECTIVE, 7, IS_ROOT, 0)]
    records += [event(2, 10, COLLECTIVE, 7), event(2, 10, SENT, 2**33, RECEIVED, 8, IS_ROOT, 1)]
    records += [event(rank, 20, COLLECTIVE, 0) for rank in range(3)]
    records += [event(2, 20, COLLECTIVE, 8), event(2, 30, COLLECTIVE, 0), state(2, 30, 40)]
    _, activity = stored.derived(tmp_path, records, window_rows=window_rows)
    assert stored.rows(activity.calls.read(["thread", "begin_ns", "bytes", "root"])) == [
        (0, 10, 64, UNKNOWN),
        (1, 10, UNKNOWN, UNKNOWN),
        (2, 10, 2**33, 2),
        (2, 20, UNKNOWN, UNKNOWN),
    ]


def ompss_bursts(folder, names, changes, window_rows):
    """One thread, always Running, whose runtime records `changes` ten nanoseconds apart. `-` is the value 0."""
    records = [event(0, 10 * at, OMPSS, names.get(name, 0)) for at, name in enumerate(changes.split())]
    (folder / "t.pcf").write_text(labels([([OMPSS], names)]))
    trace = prv.write(folder / "t.prv", [state(0, 0, 10 * len(records)), *records])
    activity = stored.derived(folder, trace, shard_size=64, window_rows=window_rows)[1]
    return stored.rows(activity.bursts.read(["begin_ns", "end_ns"]))


@pytest.mark.parametrize("window_rows", [1, 3, None])
def test_nanos6_works_until_its_next_state(tmp_path, window_rows):
    changes = "IDLE RUNNING CREATION RUNNING RUNNING SYNCHRONIZATION RUNNING IDLE"
    assert ompss_bursts(tmp_path, NANOS6, changes, window_rows) == [(10, 20), (30, 50), (60, 70)]


@pytest.mark.parametrize("window_rows", [1, 3, None])
def test_nanos_plus_plus_works_while_running_is_on_top_of_its_stack(tmp_path, window_rows):
    changes = "IDLE RUNNING CREATION - SYNCHRONIZATION RUNNING - - - -"
    assert ompss_bursts(tmp_path, NANOS6 | {"YIELD": 18}, changes, window_rows) == [
        (10, 20),
        (30, 40),
        (50, 60),
        (70, 80),
    ]


def test_another_use_of_that_event_type_changes_nothing(tmp_path):
    assert ompss_bursts(tmp_path, {"SETUP": 5, "RUNNING": 7}, "SETUP RUNNING -", None) == [(0, 30)]
