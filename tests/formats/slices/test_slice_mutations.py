"""Seeded damage to PyTorch and Nsight files: each is read or refused, and nothing else happens.

For a long run, set MUTATIONS, NUMBA_BOUNDSCHECK and NUMBA_CACHE_DIR as for the Paraver mutations.
"""

import gzip
import json
import random
import sqlite3
from contextlib import closing

import gpu
import traceprism
from mutations import NUMBERS, ROUNDS, mutated, read_or_refused
from traceprism import load_settings

ODD_VALUES = [*(number for number in NUMBERS if number < 2**63), None, "", "x", -0.5, 1e300]


def run_on(trace, seed, outcomes):
    """One case in five goes through the whole analysis and back to a file."""
    settings = load_settings(
        None, [f"ingest.salvage={seed % 2}", f"ingest.shard_size={[3000, 10**6][seed % 3 > 0]}", "signals.bins=256"]
    )
    with read_or_refused(seed, trace.parent, outcomes):
        if seed % 5:
            traceprism.ingest(trace, trace.parent / "out", settings)
        else:
            traceprism.export(
                traceprism.analyze(trace, trace.parent / "out", settings), back := trace.parent / "out/back.json"
            )
            assert json.loads(back.read_text())["traceEvents"], seed


def merged_run():
    ranks = [gpu.training(5, load=300), gpu.training(5, others_load=300)]
    ranks[0].events += [
        {"ph": phase, "name": "range", "pid": 1, "tid": 2, "ts": 1000 + at} for at, phase in enumerate("BBEE")
    ]
    return [
        event | {"args": event.get("args", {}) | {"rank": number}}
        for number, rank in enumerate(ranks)
        for event in rank.events
    ]


def test_json(tmp_path):
    outcomes = set()
    for seed in range(50 * ROUNDS):
        rng, events = random.Random(seed), merged_run()
        for event in rng.sample(events, rng.choice([0, 0, 1, 9])):
            holder = rng.choice([event, event["args"]])
            holder[rng.choice(list(holder))] = rng.choice([*ODD_VALUES, [], {"ph": "X"}, "\ud800"])
        document = {"distributedInfo": {"world_size": 2}, "traceEvents": events, "baseTimeNanoseconds": 10**18}
        text = mutated(json.dumps(document, indent=rng.choice([None, 1])).encode(), rng)
        packed = [text, text, text, gzip.compress(text, mtime=0), mutated(gzip.compress(text, mtime=0), rng)]
        (tmp_path / "t.json").write_bytes(rng.choice(packed))
        run_on(tmp_path / "t.json", seed, outcomes)
    assert outcomes == {"read", "refused"}


def test_sqlite(tmp_path):
    trace, outcomes = tmp_path / "t.sqlite", set()
    clean = gpu.write_export(
        trace, [gpu.training(5, load=300), gpu.training(5, others_load=300)], mpi_ranks=[0, 1]
    ).read_bytes()
    for seed in range(50 * ROUNDS):
        rng, content = random.Random(seed), bytearray(clean)
        trace.write_bytes(content)
        with closing(sqlite3.connect(trace)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            for _ in range(rng.choice([0, 1, 6])):
                (table,) = rng.choice(database.execute("SELECT name FROM sqlite_master").fetchall())
                column = rng.choice([row[1] for row in database.execute(f"PRAGMA table_info({table})") if not row[5]])
                values = rng.choice([*ODD_VALUES, b"\xff"]), rng.randrange(3)
                database.execute(f'UPDATE {table} SET "{column}" = ? WHERE rowid = 1 + ?', values)
        content = bytearray(trace.read_bytes())
        for _ in range(rng.choice([0, 0, 3, 200])):
            content[rng.randrange(len(content))] = rng.randrange(256)
        trace.write_bytes(content)
        run_on(trace, seed, outcomes)
    assert outcomes == {"read", "refused"}
