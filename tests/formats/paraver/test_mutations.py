"""Seeded damage to every file that is parsed: each is read or refused, and nothing else happens.

For a long run, set MUTATIONS to a multiple of the usual number of cases, NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of
its own.
"""

import gzip
import os
import random
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import prv
import traceprism
from traceprism import InputError, load_settings
from traceprism.formats.paraver.extrae import describe_events
from traceprism.formats.paraver.pcf import parse_pcf

ROUNDS = int(os.environ.get("MUTATIONS", "1"))
PIECES = [b"", *(bytes([byte]) for byte in b':-\n\r\0\xff#07(),= "[].'), b"9" * 25, b"9" * 5000, b"[" * 2000]
NUMBERS = [0, 1, 2, -1, 12, 2**31 - 1, 2**31, 2**32 - 1, 2**53, 2**62, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]
NUMBERS += [40000001, 40000003, 40000004, 40000011, 41999999, 50100004, prv.INS, prv.P2P, prv.COLLECTIVE, prv.FUNCTION]


def mutated(content, rng):
    text = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, way = rng.randrange(1 + min(len(text), rng.choice([100, *[len(text)] * 9]))), rng.random()
        if way < 0.5 and (number := re.compile(rb"\d+").search(bytes(text), at)):
            text[number.start() : number.end()] = b"%d" % rng.choice(NUMBERS)
        elif way < 0.8:
            text[at : at + rng.randrange(3)] = rng.choice(PIECES)
        elif way < 0.95:
            other = rng.randrange(len(text) + 1)
            text[at : at + rng.randrange(300)] = text[other : other + rng.randrange(300)]
        else:
            del text[at:]
    return bytes(text)


@contextmanager
def read_or_refused(seed, folder, outcomes):
    """A refusal names the file."""
    try:
        yield
        outcomes.add("read")
    except InputError as error:
        assert re.match(rf"({folder}/)?t\.\w+:", str(error)), seed
        outcomes.add("refused")
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    shutil.rmtree(folder / "out", ignore_errors=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    traceprism.synthesize(folder / "t.prv", ranks=2, iterations=8)
    prv.write(folder / "messy.prv", prv.messy_run(1, steps=12, faults=True))
    rng = random.Random(0)
    kinds = [(40000004, 1, 40000011, 4096), (40000004, 0), (7, 12), (8, 300), (9, 1000)]
    extra = [prv.event(rng.randrange(2), time * 10**6, *kinds[time % 5]) for time in range(120)]
    prv.write(folder / "t.prv", prv.read(folder / "t.prv") + extra)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_traces_through_ingest(files, tmp_path):
    outcomes = set()
    for seed in range(80 * ROUNDS):
        rng = random.Random(seed)
        text = mutated(files["messy.prv"], rng)
        packed = [text, text, gzip.compress(text, mtime=0), mutated(gzip.compress(text, mtime=0), rng)]
        (tmp_path / "t.prv").write_bytes(rng.choice(packed))
        settings = load_settings(None, [f"ingest.salvage={seed % 2}", f"ingest.shard_size={rng.randrange(1500, 9000)}"])
        with read_or_refused(seed, tmp_path, outcomes):
            traceprism.ingest(tmp_path / "t.prv", tmp_path / "out", settings)
    assert outcomes == {"read", "refused"}


def test_traces_and_companions_through_the_whole_analysis(files, tmp_path):
    outcomes = set()
    settings = ["ingest.salvage=true", "signals.bins=512", "metrics.signals=[7, 'cycles']", "metrics.power=[8, 9]"]
    settings += ["metrics.totals=9", f"metrics.modes={ROUNDS > 1}".lower()]
    for seed in range(10 * ROUNDS):
        rng = random.Random(seed)
        for name in ("t.prv", "t.pcf", "t.row"):
            (tmp_path / name).write_bytes(
                mutated(files["messy.prv" if name == "t.prv" and seed % 3 == 0 else name], rng)
            )
        with read_or_refused(seed, tmp_path, outcomes):
            traceprism.analyze(tmp_path / "t.prv", tmp_path / "out", load_settings(None, settings))
            traceprism.export(tmp_path / "out", tmp_path / "out" / "back.prv")
    assert "read" in outcomes


def test_labels_are_never_refused(example):
    content = example.with_name("lulesh-8.pcf").read_bytes()
    counts = dict.fromkeys(parse_pcf(content).types, 1)
    for seed in range(200 * ROUNDS):
        events = describe_events(counts, parse_pcf(mutated(content, random.Random(seed))))
        columns = [event.column for event in events if event.column]
        assert len(events) == len(counts), seed
        assert len(set(columns)) == len(columns), seed


def test_settings(tmp_path):
    presets, outcomes = sorted((Path(__file__).parents[3] / "configs").rglob("*.toml")), set()
    for seed in range(600 * ROUNDS):
        rng = random.Random(seed)
        text = re.sub(rb"(?m)^# ?(\w+ = )", rb"\1", rng.choice(presets).read_bytes())
        (tmp_path / "t.toml").write_bytes(mutated(re.sub(rb"#.*", b"", text), rng))
        with read_or_refused(seed, tmp_path, outcomes):
            load_settings(tmp_path / "t.toml")
    assert outcomes == {"read", "refused"}
