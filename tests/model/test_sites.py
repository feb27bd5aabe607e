import pytest

from traceprism.model.results.sites import source_line


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("186 (lulesh.cc, lulesh_mpi)", "lulesh.cc:186"),
        ("30 (main (old).c)", "main (old).c:30"),
        ("0 (x_solve.f, bt-mz.A.x)", "x_solve.f"),
        ("solve (main.c:12)", "solve (main.c:12)"),
        (None, None),
    ],
)
def test_a_source_line_is_shown_file_first(label, shown):
    assert source_line(label) == shown


def test_a_call_without_debugging_information_is_placed_in_its_binary():
    assert source_line("??:0 [??:0, /usr/lib/libmeep.so.30]") == "libmeep.so.30"
