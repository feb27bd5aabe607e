"""The process around the commands: start-up costs and exit statuses."""

import gc
import os
import sys

from traceprism.cli.text import printable
from traceprism.errors import InputError


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's threads already use every core
    gc.set_threshold(200_000, 50, 100)  # imports make many lasting objects, and few cycles
    from traceprism.cli.commands import app

    try:
        app(prog_name="traceprism")
    except (InputError, OSError) as error:
        print(f"traceprism: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # exit without one last collection of everything
