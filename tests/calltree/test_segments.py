import itertools

import numpy as np
import pytest

import prv
from stacks import with_stacks
from stored import derived, rows
from traceprism.calltree.names import Names
from traceprism.calltree.segments import read_segments
from traceprism.model.contexts import ROOT
from traceprism.model.window import EVERYTHING, Window


def instants(segments):
    columns = (segments[name].tolist() for name in ("thread", "begin_ns", "end_ns", "context", "useful"))
    found = [((thread, t), rest) for thread, begin, end, *rest in zip(*columns, strict=True) for t in range(begin, end)]
    assert [key for key, _ in found] == sorted({key for key, _ in found})
    return dict(found)


def painted(activity):
    """Paint each instant with the bursts, and then with the calls from the first entered to the last."""
    found = {}
    for thread, begin, end in rows(activity.bursts.read(["thread", "begin_ns", "end_ns"])):
        found |= {(thread, time): [ROOT, True] for time in range(begin, end)}
    calls = rows(activity.calls.read(["thread", "begin_ns", "end_ns", "depth", "context"]))
    for thread, begin, end, _, context in sorted(calls, key=lambda call: (call[1], -call[2], *call[3:])):
        for time in range(begin, end):
            found.setdefault((thread, time), [ROOT, False])[0] = context
    return found


@pytest.mark.parametrize("seed", range(6))
def test_segments_are_those_of_painting_each_instant_wherever_windows_fall(tmp_path, seed):
    _, activity = derived(tmp_path, prv.messy_run(seed, faults=seed % 2), window_rows=60)
    expected = painted(activity)
    assert instants(read_segments(activity, EVERYTHING)) == expected
    edges = [0, *sorted(np.random.default_rng(seed).integers(1, 6000, 7).tolist()), 2**62]
    pieces = {}
    for (begin, end), threads in itertools.product(itertools.pairwise(edges), [(0, 1), (1, 3)]):
        piece = instants(read_segments(activity, Window(begin, end, *threads)))
        assert all(begin <= time < end for _, time in piece)
        pieces |= piece
    assert pieces == expected


@pytest.mark.parametrize(
    ("before", "after", "function"),
    [
        ("main:1 step:5 norm:9", "main:1 step:7 couple:20", "step"),
        ("main:1 step:5 couple:20", "main:1 step:5 couple:22", "couple"),
        ("main:1 step:5 couple:22", "main:1 step:5 couple:20", "step"),  # called again, perhaps
        ("main:1 step:5 dot:9", "main:1 step:5 dot:9", "step"),
        ("main:1 step:5 dot:9", "main:1 step:8 dot:9", "step"),
        ("step:5 update_halo:7 pass_x:9", "step:5 update_halo:6 pass_x:9", "step"),
        ("main:1 step:5 a:7 b:9", "main:1 step:8", "step"),  # stacks cut at different depths
        ("main:1 fields:2 edges:3 go:4", "main:2 push:5 edges:6 go:4", "push"),
        ("main:1 smooth:2 edges:3 go:4", "main:2 halo_update:5 pack:6 go:4", "smooth"),
        ("_start:1 limit:2 edges:3", "_start:1 main:7", "main"),  # `limit` is inlined
        ("hidden:0 hidden:0 dot:0", "hidden:0 norm:0 add:0", None),  # in a stripped file
        ("norm:9", "couple:20", None),
        ("hidden:0 hidden:0", "hidden:0 hidden:0", None),
    ],
)
def test_a_burst_goes_to_the_function_that_the_stacks_around_it_point_to(tmp_path, before, after, function):
    _, activity = derived(tmp_path, with_stacks(tmp_path / "t.prv", [[(10, 5, before), (100, 5, after)]]))
    segments = read_segments(activity, Window(20, 30))
    assert [Names(activity).function(context) for context in segments["context"].tolist()] == [function]
