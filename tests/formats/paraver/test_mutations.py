"""Seeded damage to every file that is parsed: each is read or refused, and nothing else happens.

For a long run, set MUTATIONS to a multiple of the usual number of cases, NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of
its own.
"""

import gzip
import random
import re
from pathlib import Path

import pytest

import prv
import traceprism
from mutations import ROUNDS, mutated, read_or_refused
from traceprism import load_settings
from traceprism.formats.paraver.extrae import describe_events
from traceprism.formats.paraver.pcf import parse_pcf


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
