from traceprism.model.clocks import is_clock


def test_clocks_are_told_from_counters_of_events():
    clocks = "cycles PAPI_REF_CYC perf_TASK_CLOCK perf::PERF_COUNT_SW_CPU_CLOCK ref-cycles cpu-cycles:u ru_utime"
    events = "instructions PAPI_RES_STL PAPI_STL_CCY CYCLE_ACTIVITY:STALLS_L2_MISS stalled-cycles-backend ru_minflt"
    assert [name for name in clocks.split() if not is_clock(name)] == []
    assert [name for name in events.split() if is_clock(name)] == []
