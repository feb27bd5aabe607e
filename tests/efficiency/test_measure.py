import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prv
import stored
from prv import event, state
from traceprism.efficiency import measure as measuring
from traceprism.efficiency.factors import run_usage


@settings(max_examples=20)
@given(
    st.integers(0, 999),
    st.lists(st.sets(st.integers(0, 9000), min_size=2, max_size=20), min_size=1, max_size=3),
    st.integers(3, 300),
)
def test_stretches_get_their_share_however_they_are_bundled(tmp_path_factory, seed, cuts, cells):
    records = prv.messy_run(seed)
    store, activity = stored.derived(tmp_path_factory.mktemp("measure"), records, shard_size=3000, window_rows=60)
    series = [np.array(sorted(own)[: len(own) // 2 * 2]).reshape(-1, 2) for own in cuts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "MAX_CELLS", cells)
        results = measuring.measure(activity, series, "test")
    bursts, calls = (
        prv.bursts(records),
        [call for call in prv.calls(records, store.span.end) if call[3] != prv.FUNCTION],
    )
    for edges, measured in zip(series, results, strict=True):
        useful, instructions = np.zeros((len(edges), 3)), np.zeros(len(edges))
        for row, (since, until) in enumerate(edges):
            for rank, begin, end, count, cycles in bursts:
                useful[row, rank] += (overlap := max(0, min(end, until) - max(begin, since)))
                plausible = count and cycles and (count - 100_000) // 12 <= cycles
                instructions[row] += round((count if plausible else 0) * (overlap / (end - begin)))
            assert measured.rows["mpi_ns"][row] == sum(max(0, min(c[2], until) - max(c[1], since)) for c in calls)
        assert measured.rows["useful_total_ns"].tolist() == useful.sum(axis=1).tolist()
        assert measured.rows["useful_max_ns"].tolist() == useful.max(axis=1).tolist()
        assert np.nan_to_num(measured.rows["useful_instructions"]).tolist() == instructions.tolist()
        assert measured.usage.useful_ns.tolist() == useful.sum(axis=0).tolist()


def test_factors_count_only_threads_with_a_state_and_leave_the_unmeasured_null(tmp_path):
    records = [state(0, 100, 180), state(0, 180, 200, 13), state(1, 100, 140), state(2, 120, 130, 2), event(3, 5, 1, 1)]
    store, activity = stored.derived(tmp_path, records)
    found = run_usage(activity, store.span).efficiency()
    assert {name: value for name, value in found.items() if value is not None} == {
        "runtime_ns": 100,
        "useful_total_ns": 120,
        "useful_max_ns": 80,
        "load_balance": 0.5,
        "communication_efficiency": 0.8,
        "parallel_efficiency": 0.4,
    }
