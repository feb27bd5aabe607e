"""Slurm's commands."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from traceprism.support.errors import InputError

USUAL_ARRAY_LIMIT = 1001  # the default of Slurm's MaxArraySize
_TIMEOUT_S = 120
# What an enclosing job or launcher has set would pass for the new job's own.
_INHERITED = re.compile(r"(SLURM_(?!CONF$|CONF_SERVER$|CLUSTERS$|MPI_TYPE$|JWT$)|PMIX?_|OMPI_COMM_WORLD_).*")


def sbatch(script: str) -> str:
    """Returns the job's id."""
    return _run("sbatch", "--parsable", text=script).stdout.strip().rpartition("\n")[2].partition(";")[0]


def queued(name: str) -> list[str]:
    """The ids of this user's waiting and running jobs of that name."""
    return _run("squeue", "--me", "--noheader", "--format=%i", f"--name={name}").stdout.split()


def array_limit() -> int:
    """The most jobs that this Slurm takes in one array. One at a site without arrays."""
    shown = _run("scontrol", "show", "config", check=False).stdout if shutil.which("scontrol") else ""
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks) *= *(\d+)", shown)
    return max(1, min(map(int, limits), default=USUAL_ARRAY_LIMIT))


def install_entry(entry: str) -> None:
    """Put an entry in the user's scrontab. `scrontab FILE` replaces the whole table, so the file holds the rest too."""
    listed = _run("scrontab", "-l", check=False)
    if listed.returncode and "no crontab for" not in listed.stdout + listed.stderr:
        raise OSError(f"cannot read your scrontab, so it is left as it is: {listed.stderr.strip()}")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table"
        table.write_text(merge_entry("" if listed.returncode else listed.stdout, entry), errors="surrogateescape")
        _run("scrontab", str(table))


def merge_entry(table: str, entry: str) -> str:
    """The table with `entry` in place of the earlier one between the same first and last lines, or else at its end."""
    lines, own = table.splitlines(), entry.splitlines()
    start = lines.index(own[0]) if own[0] in lines else len(lines)
    if start < len(lines) and own[-1] not in lines[start:]:
        raise InputError(f"your scrontab has the line `{own[0]}` without `{own[-1]}`; edit it with `scrontab -e`")
    end = lines.index(own[-1], start) + 1 if start < len(lines) else start
    return "\n".join([*lines[:start], *own, *lines[end:], ""])


def require(program: str) -> None:
    if not shutil.which(program):
        advice = "use --resubmit" if program == "scrontab" else "run this on a Slurm login node, or use --dry-run"
        raise InputError(f"{program}: not found; {advice}")


def _run(program: str, *arguments: str, text: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
    require(program)
    environment = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
    try:
        done = subprocess.run(
            [program, *arguments],
            input=text,
            capture_output=True,
            errors="surrogateescape",
            env=environment,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{program}: no answer within {_TIMEOUT_S} s; look at `squeue --me` before a retry") from None
    if check and done.returncode:
        raise OSError("; ".join((done.stderr + done.stdout).strip().splitlines()) or f"{program} failed")
    return done
