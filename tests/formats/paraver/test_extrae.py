import pytest

from traceprism.formats.paraver.extrae import describe_events, value_labels
from traceprism.formats.paraver.pcf import parse_pcf
from traceprism.formats.paraver.vocabulary import parse_line
from traceprism.model.contexts import Frame


def columns(pcf, *types):
    return [event.column for event in describe_events(dict.fromkeys(types, 1), parse_pcf(pcf.encode()))]


@pytest.mark.parametrize(
    "label", ["(PAPI_TOT_CYC) Cycles", "PAPI_TOT_CYC [Total cycles]", "Total cycles (Total cycles)", "perf::CYCLES [x]"]
)
def test_counters_are_found_by_label_under_any_number(label):
    assert columns(f"EVENT_TYPE\n7 42000060 {label}\n", 42000060) == ["cycles"]


def test_the_usual_numbers_serve_when_there_are_no_labels():
    assert columns("", 42000050, 42000059, 42000007, 50000001) == ["counter_42000007", "instructions", "cycles", None]


def test_a_label_overrules_the_usual_number():
    assert columns("EVENT_TYPE\n7 42000059 PAPI_RES_STL [Stalls]\n", 42000059) == ["PAPI_RES_STL"]


def test_running_totals_are_not_added_up_as_counters():
    assert columns("EVENT_TYPE\n7 43000050 Absolute PAPI_TOT_INS\n", 43000050) == [None]


def test_values_apply_to_every_type_of_their_block():
    labels = parse_pcf(b"EVENT_TYPE\n0 1 one: a\n0\t-2 two\nPRECISION 2\nVALUES\n3 x (y)\nEVENT_TYPE\n0 4 four\n")
    assert labels.types == {1: "one: a", 2**32 - 2: "two", 4: "four"}
    assert labels.values == {1: {3: "x (y)"}, 2**32 - 2: {3: "x (y)"}}


@pytest.mark.parametrize(("old", "new"), [("\n", "\r"), (" ", "\N{NO-BREAK SPACE}")])
def test_labels_with_other_line_ends_and_blanks(old, new):
    text = "STATES\n1 Running\nEVENT_TYPE\n0 1 one\nVALUES\n3 x\n"
    assert parse_pcf(text.replace(old, new).encode()) == parse_pcf(text.encode())


def test_source_lines_are_given_in_full_or_not_at_all():
    labels = parse_pcf(b"EVENT_TYPE\n0 80000001 x\nVALUES\n1 0 (Unresolved)\n3 5 (a..z.c) [5 (abz.c)]\n4 7 (b.c) [x]")
    (event,) = describe_events({80000001: 1}, labels)
    assert value_labels(event, labels) == {3: "5 (abz.c)", 4: "7 (b.c) [x]"}


@pytest.mark.parametrize(
    ("label", "place"),
    [
        ("12 (solve.c, app)", ("solve.c", 12, "app")),
        ("12 (solve.c)", ("solve.c", 12, None)),
        ("12 (my (old) solver.f90, lib a, b.so)", ("my (old) solver.f90", 12, "lib a, b.so")),
        ("solve.c:12 [src/solve.c:12, app]", ("src/solve.c", 12, "app")),
        ("src/solve.c:12", ("src/solve.c", 12, None)),
        ("0 (??, libm.so.6)", (None, None, "libm.so.6")),
        ("0 (Unresolved)", (None, None, None)),
        ("_NOT_Found", (None, None, None)),
        ("", (None, None, None)),
        ("some other text", ("some other text", None, None)),
    ],
)
def test_every_form_of_a_source_line_gives_its_file_line_and_module(label, place):
    assert parse_line(label) == Frame(None, *place)
