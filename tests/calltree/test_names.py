import pytest

import prv
from stacks import labels, with_stacks
from stored import derived
from traceprism.calltree.names import Names
from traceprism.model.symbols import short_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("foo._omp_fn.0", "foo"),
        ("y_solve_._omp_fn.12", "y_solve"),
        ("foo.constprop.0.isra.0", "foo"),
        ("__particles_MOD_push_particles", "push_particles"),
        ("fields_mp_update_", "update"),
        ("MAIN__", "main"),
        ("__omp_offloading_fd02_1a2b_saxpy_l12", "saxpy"),
        ("ns::f(int) [clone ._omp_fn.1]", "ns::f"),
        ("a::tmp [a::tmp<a::F<b, c> > a::grad<b>::apply(a::F<b> const&) const]", "a::grad::apply"),
        ("move(float (*) [3], a::Ref [move(float (*) [3], a::Ref<b>)]", "move"),
        ("std::string a::b::c::name[abi:cxx11]()", "b::c::name"),
        ("void (anonymous namespace)::run<3>(int)", "run"),
        ("a::S& a::operator>>(a::S&, int&)", "a::operator>>"),
        ("a::F::operator()(int) const", "a::F::operator()"),
        ("a::f(int)::{lambda(int)#1}::operator()(int) const", "a::f"),
        ("Parallel (OMP): REGION (open)", "Parallel (OMP): REGION (open)"),
        ("MPI_Allreduce", "MPI_Allreduce"),
        ("__init__", "__init__"),
        ("aten::add_", "aten::add_"),
        ("", ""),
    ],
)
def test_symbols_become_the_names_that_programmers_wrote(symbol, name):
    assert short_name(symbol) == name


def described(tmp_path, *stacks):
    _, activity = derived(tmp_path, with_stacks(tmp_path / "t.prv", [[(10, 5, stack) for stack in stacks]]))
    return [Names(activity).describe(site) for site in activity.calls.read(["site"])["site"].tolist()]


@pytest.mark.parametrize(
    ("stack", "text"),
    [
        ("main:3 solve:12", "MPI_Allreduce in solve (app.c:12)"),
        ("main:3 solve:12 my_allreduce:40", "MPI_Allreduce in solve (app.c:12)"),
        ("main:3 solve_:12 ompi_allreduce_f:0@libmpi_mpifh.so.40", "MPI_Allreduce in solve (app.c:12)"),
        ("main:3 exchange_ghosts:12", "MPI_Allreduce in exchange_ghosts (app.c:12)"),
        ("__libc_start_main:3 global_reduce:4", "MPI_Allreduce in global_reduce (app.c:4)"),
        ("solve:0", "MPI_Allreduce in solve"),
        ("solve:0@libx.so hidden:0@libx.so hidden:0@libx.so", "MPI_Allreduce near solve"),
        ("", "MPI_Allreduce"),
    ],
)
def test_a_call_is_described_by_the_users_function(tmp_path, stack, text):
    assert described(tmp_path, stack) == [text]


def test_a_library_of_wrappers_is_skipped_and_the_programs_own_library_is_not(tmp_path):
    wrapped = [f"main:1 f{at}:2 w{at}:0@libw.so" for at in range(4)]
    layered = [f"main:1 outer{at}:0@libapp.so inner{at}:0@libapp.so" for at in range(4)]
    functions = [text.split()[2] for text in described(tmp_path, *wrapped, *layered)]
    assert functions == [f"{name}{at}" for name in ("f", "inner") for at in range(4)]


def test_instrumented_functions_name_the_calls_and_regions_within_them(tmp_path):
    parallel, outlined = 60000001, 60000018
    records = [prv.state(0, 0, 100), prv.event(0, 0, prv.FUNCTION, 1), prv.event(0, 100, prv.FUNCTION, 0)]
    records += [prv.event(0, 10, parallel, 1), prv.event(0, 50, parallel, 0)]
    records += [prv.event(0, 20, outlined, 1), prv.event(0, 40, outlined, 0)]
    records += [prv.event(0, 60, prv.COLLECTIVE, 10), prv.event(0, 70, prv.COLLECTIVE, 0)]
    (tmp_path / "t.pcf").write_text(labels([([prv.FUNCTION], {"step_": 1}), ([outlined], {"flux_._omp_fn.0": 1})]))
    _, activity = derived(tmp_path, prv.write(tmp_path / "t.prv", records))
    calls, names = activity.calls.read(), Names(activity)
    for column in ("context", "site"):
        found = dict(zip(calls["begin_ns"].tolist(), map(names.function, calls[column].tolist()), strict=True))
        assert found == {0: "step", 10: "step", 20: "flux", 60: "step"}


def test_a_site_that_several_functions_call_is_named_only_in_each_context(tmp_path):
    records = [prv.state(0, 0, 100)]
    for begin, function in ((0, 1), (50, 2)):
        records += [prv.event(0, begin, prv.FUNCTION, function), prv.event(0, begin + 40, prv.FUNCTION, 0)]
        records += [prv.event(0, begin + 10, prv.COLLECTIVE, 10), prv.event(0, begin + 20, prv.COLLECTIVE, 0)]
    (tmp_path / "t.pcf").write_text(labels([([prv.FUNCTION], {"dot": 1, "norm": 2})]))
    _, activity = derived(tmp_path, prv.write(tmp_path / "t.prv", records))
    calls, names = activity.calls.read(), Names(activity)
    reductions = calls["depth"] == 1
    assert list(map(names.function, calls["context"][reductions].tolist())) == ["dot", "norm"]
    assert list(map(names.function, calls["site"][reductions].tolist())) == [None, None]
