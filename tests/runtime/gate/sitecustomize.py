"""With this folder on PYTHONPATH, a process stops in the middle of its ingest for as long as the file TEST_GATE
exists. A fault then lands at the same point however fast or busy the machine is."""

import itertools
import os
import sys
import time
from pathlib import Path

gate, receipts = Path(os.environ["TEST_GATE"]), itertools.count()


def wait_at_gate(event, arguments):
    if event == "os.rename" and "/shards/" in str(arguments[0]) and next(receipts) >= 3 and gate.exists():
        gate.with_name(f"waiting-{os.getpid()}").touch()
        while gate.exists():
            time.sleep(0.02)


sys.addaudithook(wait_at_gate)
