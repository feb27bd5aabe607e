"""Seeded damage to a file, and the check that a reader takes it or refuses it."""

import os
import re
import shutil
from contextlib import contextmanager

import prv
from traceprism import InputError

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
