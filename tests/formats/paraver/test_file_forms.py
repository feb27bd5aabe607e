"""Files as tracers write them and people save them: each gives the result of the clean file."""

import gzip
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

import prv
import stored
import traceprism
from prv import CYC, INS, P2P, event, message, state

RANKS, ITERATIONS, MS = 4, 20, 10**6
TIMES = {1: (5, 6), 2: (5,), 3: (5, 6, 11, 12)}  # the fields of each record that hold one
TASKS = {1: (3,), 2: (3,), 3: (3, 9)}


def changed(records, fields, change):
    return [tuple(change(value) if at in fields[own[0]] else value for at, value in enumerate(own)) for own in records]


@dataclass
class Run:
    folder: Path
    records: list
    pcf: bytes
    summary: dict | None = None

    def text(self, records=None, head=None):
        head = head or prv.header(RANKS, max(record[6] for record in self.records if record[0] == 1))
        return (head + prv.text(records or self.records)).encode()

    def analyse(self, text=None, name="t.prv", companions=None):
        (self.folder / name).write_bytes(text or self.text())
        for own, content in ({"t.pcf": self.pcf} if companions is None else companions).items():
            (self.folder / own).write_bytes(content)
        summary = dict(traceprism.analyze(self.folder / name, self.folder / "out"))
        summary["trace"] |= dict.fromkeys(("name", "text_bytes", "other_records"))
        summary["trimmed"] = [(cut["begin_ns"], cut["end_ns"]) for cut in summary["trimmed"]]
        return summary


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """All its times are whole milliseconds."""
    folder = tmp_path_factory.mktemp("clean")
    traceprism.synthesize(folder / "made.prv", ranks=RANKS, iterations=ITERATIONS, period="1ms")
    records = changed(prv.read(folder / "made.prv"), TIMES, lambda time: time // 100 * MS)
    run = Run(folder, records, (folder / "made.pcf").read_bytes().replace(b"MPI_Init", "MPI_Début".encode()))
    run.summary = run.analyse()
    assert [region["iterations"] for region in run.summary["regions"]] == [ITERATIONS]
    assert not any(run.summary["trace"]["set_aside"].values())
    return run


@pytest.fixture
def run(clean, tmp_path):
    return Run(tmp_path, clean.records, clean.pcf, clean.summary)


def findings(summary):
    """What does not depend on names or on the number of records."""
    regions = [
        {key: region[key] for key in ("begin_ns", "end_ns", "iterations", "efficiency")}
        for region in summary["regions"]
    ]
    clusters = [(own["bursts"], own["time_share"]) for own in summary["clustering"]["clusters"]]
    return summary["efficiency"], regions, summary["phases"], clusters


def counted(summary):
    return {name: count for name, count in summary["trace"]["set_aside"].items() if count}


FORMS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "no final newline": lambda text: text.rstrip(),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n\n"),
    "blanks around lines": lambda text: text.replace(b"\n", b" \t\n" + b" " * 70),
    "comments": lambda text: text.replace(b"\n", b"\n# 1:2:3 \xff\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(run, form):
    assert run.analyse(FORMS[form](run.text()), companions={"t.pcf": FORMS[form](run.pcf)}) == run.summary


@pytest.mark.parametrize(
    ("name", "pcf", "pack"),
    [
        ("T.PRV", "T.PCF", bytes),
        ("a b.c+d.chop1.Prv.GZ", "a b.c+d.chop1.pcf", gzip.compress),
        ("packed.prv", "packed.pcf", gzip.compress),
        ("plain.prv.gz", "plain.pcf", bytes),
        ("members.prv.gz", "members.pcf", lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:])),
    ],
)
def test_names_and_packing(run, name, pcf, pack):
    assert run.analyse(pack(run.text()), name, {pcf: run.pcf}) == run.summary


@pytest.mark.parametrize("row", [b"", "LEVEL NODE SIZE 9\nn\xe6ud\n".encode("latin-1")])
def test_an_empty_or_wrong_row_file(run, row):
    assert run.analyse(companions={"t.pcf": run.pcf, "t.row": row}) == run.summary


@pytest.mark.parametrize("companions", [{}, {"t.pcf": b""}])
def test_without_labels_only_names_differ(run, companions):
    assert findings(run.analyse(companions=companions)) == findings(run.summary)


def test_labels_in_another_encoding_lose_only_their_accents(run):
    summary = run.analyse(companions={"t.pcf": run.pcf.decode().encode("latin-1")})
    names = [call["name"].replace("\ufffd", "é") for call in summary["profile"]]
    assert names == [call["name"] for call in run.summary["profile"]]
    assert findings(summary) == findings(run.summary)


@pytest.mark.parametrize(("unit", "ns"), [("", 1000), ("_us", 1000), ("_ms", MS)])
def test_units(run, unit, ns):
    records = changed(run.records, TIMES, lambda time: time // ns)
    assert run.analyse(run.text(records, prv.header(RANKS, 1, unit))) == run.summary


@pytest.mark.parametrize("end", [1, 10**15])
def test_a_wrong_duration_in_the_header(run, end):
    assert run.analyse(run.text(head=prv.header(RANKS, end).replace("Paraver", "PARAVER"))) == run.summary


def test_ranks_in_several_applications(run):
    def moved(record):
        fields = list(record)
        for at in TASKS[record[0]]:
            fields[at - 1 : at + 1] = (own + 1 for own in divmod(record[at] - 1, 2))
        return fields

    head = "#Paraver (01/02/2020 at 10:30):0_ns:1(4):2:2(1:1,1:1),2(1:1,1:1),0\n"
    summary = run.analyse(run.text(list(map(moved, run.records)), head))
    waiting = dict.fromkeys(("waits", "mpi_time", "root_causes", "critical_path", "call_tree", "findings"))
    assert summary | waiting == run.summary | waiting  # each application has its own collectives


def test_a_helper_application_and_tasks_without_threads(run):
    head = prv.header(RANKS).replace(":1:4(", ":2:4(").rstrip() + ",3(0:0,1:1,0:0),0\n"
    summary = run.analyse(run.text([(2, 0, 2, 2, 1, 0, 7, 7), *run.records], head))
    assert (findings(summary), counted(summary)) == (findings(run.summary), {"tasks_without_threads": 2})


@pytest.mark.parametrize("order", ["by thread", "shuffled"])
def test_records_out_of_order(run, order):
    """Only the events of one thread at one time have to keep their order."""
    places = {(own[3], own[5]): random.Random(at).random() for at, own in enumerate(run.records)}
    records = sorted(run.records, key=lambda own: own[3] if order == "by thread" else places[own[3], own[5]])
    summary = run.analyse(run.text(records))
    assert counted(summary).keys() == {"records_out_of_order"}
    assert summary | {"trace": None} == run.summary | {"trace": None}


def test_extreme_types_and_values_are_kept_with_their_labels(run):
    extremes = [event(0, 0, 2**32 - 1, 2**64 - 2), event(0, 0, 2**32 - 2, -5), event(1, 0, 2**32 - 1, 2**63 + 1)]
    pcf = f"EVENT_TYPE\n0 {2**32 - 1} High\nVALUES\n{2**64 - 2} huge\n\nEVENT_TYPE\n0 -2 Low\nVALUES\n-5 minus\n"
    summary = run.analyse(run.text(extremes + run.records), companions={"t.pcf": run.pcf + pcf.encode()})
    assert summary | {"trace": None} == run.summary | {"trace": None}
    store = stored.Store(run.folder / "out" / "store")
    assert [own.label for own in store.manifest.event_types[-2:]] == ["Low", "High"]
    assert (store.value_labels[2**32 - 1, -2], store.value_labels[2**32 - 2, -5]) == ("huge", "minus")
    traceprism.export(run.folder / "out", run.folder / "back.prv")
    assert set(extremes) <= set(prv.read(run.folder / "back.prv"))


def test_a_sampled_trace(run):
    """A sample takes its share of the counters from the reading that ends its burst."""
    bursts = {(own[3], own[6]): own[5] for own in run.records if own[0] == 1 and own[7] == 1}
    records = []
    for own in run.records:
        if own[0] == 2 and (own[3], own[5]) in bursts:
            pairs = dict(zip(own[6::2], own[7::2], strict=True))
            taken = {counter: pairs[counter] // 3 for counter in (INS, CYC)}
            middle = (own[5] + bursts[own[3], own[5]]) // 2
            records.append(event(own[3] - 1, middle, 30000000, 5, 30000100, 9, *sum(taken.items(), ())))
            own = own[:6] + sum(((key, value - taken.get(key, 0)) for key, value in pairs.items()), ())
        records.append(own)
    summary = run.analyse(run.text(sorted(records, key=lambda own: own[5])))
    assert summary["trace"]["records"]["events"] > run.summary["trace"]["records"]["events"]
    assert findings(summary) == findings(run.summary)


def test_a_burst_mode_trace(run):
    """It has Running states and their counters, and nothing about what happens between them."""
    records = [event(rank, 0, 40000018, 2) for rank in range(RANKS)]
    for own in run.records:
        if own[0] == 2:
            records.append(own[:6] + own[own.index(INS, 6) :][:4])
        elif own[0] == 1 and own[7] == 1:
            records.append(own)
    summary = run.analyse(run.text(records, prv.header(RANKS)))
    for key in ("useful_total_ns", "useful_instructions", "load_balance"):
        assert summary["efficiency"][key] == run.summary["efficiency"][key]
    assert summary["efficiency"]["transfer_efficiency"] is None
    (loop,), (true,) = summary["regions"], run.summary["regions"]
    assert (loop["iterations"], loop["period_ns"]) == (ITERATIONS, pytest.approx(true["period_ns"], rel=0.01))
    assert loop["efficiency"]["parallel_efficiency"] == pytest.approx(true["efficiency"]["parallel_efficiency"], 0.01)
    assert findings(summary)[3] == findings(run.summary)[3]


@pytest.mark.parametrize("shard_size", [64, None])
def test_each_kind_of_incompleteness_is_counted(tmp_path, shard_size):
    records = [state(0, 0, 90), state(1, 50, 90), state(1, 0, 40), state(1, 45, 44), message(0, 1, 30, 20)]
    records += [event(0, time, P2P, call) for time, call in ((30, 1), (31, 0), (60, 3), (61, 0), (10, 2), (11, 0))]
    trace = prv.write(tmp_path / "t.prv", [*records, event(1, 80, P2P, 2)], in_order=False)
    found = stored.derived(tmp_path, trace, shard_size=shard_size)[1].index.set_aside
    assert {name: count for name, count in found.items() if count} == {
        "backward_states": 1,
        "records_out_of_order": 2,
        "messages_received_before_sent": 1,
        "sends_without_message": 1,
        "calls_never_left": 1,
    }
