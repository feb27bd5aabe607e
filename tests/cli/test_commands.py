import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import prv


def test_the_commands_chain(command, tmp_path):
    def run(line):
        done = command(*line.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    assert "4 ranks, 40 iterations" in run("synth -o t.prv --ranks 4 --iterations 40").stdout
    assert "976 states" in run("ingest t.prv -o out").stdout
    analysed = run("analyze t.prv -o out --set trim.iterations=3")
    assert re.search(
        r"Parallel efficiency \d+\.\d%.*^  1 +40 .*region-1\.prv: .* 3 iterations", analysed.stdout, re.S | re.M
    )
    assert all(re.fullmatch(r"[\d-]{10} [\d:]{8} [ -~]+", line) for line in analysed.stderr.splitlines())
    assert "store: up to date" in analysed.stderr
    assert "from 50 ms to 70 ms" in run("trim out -o cut.prv --from 50ms --to 0.07s --ranks 0-1").stdout
    assert "Clusters: 1," in run("cluster out --set clustering.eps=5 --set clustering.min_points=2").stdout
    run("export out -o all.prv --no-clusters")
    assert sorted(prv.read(tmp_path / "all.prv")) == sorted(prv.read(tmp_path / "t.prv"))
    assert re.search(r"160 .*MPI_Allreduce", run("info out").stdout)
    assert json.loads(run("info cut.prv --json").stdout)["trace"]["end_ns"] == 20_000_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("analyze missing.prv -o out", "missing.prv: No such file"),
        ("analyze bad.prv -o out", "bad.prv:2: a state must have 8 fields"),
        ("analyze . -o out", "holds no trace"),
        ("analyze bad.prv -o out --set clustering.esp=1", "'clustering.eps'"),
        ("export . -o x.prv", "holds no finished store"),
        ("info .", "not a folder written by"),
        ("synth -o x.prv --ranks 0", "ranks: Input should be greater"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(command, tmp_path, line, message):
    (tmp_path / "bad.prv").write_text(prv.header(1) + "1:1:1\n")
    done = command(*line.split(), "-q", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_text_from_a_trace_cannot_control_the_terminal(command, tmp_path):
    trace = prv.write(tmp_path / "\x1b[2J.prv", [prv.state(0, 0, 9), prv.event(0, 1, prv.FUNCTION, 1)])
    trace.with_suffix(".pcf").write_text(f"EVENT_TYPE\n0 {prv.FUNCTION} \x1b]0;x\x07\nVALUES\n1 [bold]\x1b[31mmain\n")
    shown = command("info", trace).stdout
    assert "[bold]?[31mmain" in shown
    assert "\x1b" not in shown


def test_a_terminal_gets_progress_bars(example, tmp_path):
    ours, theirs = pty.openpty()
    argv = [Path(sys.executable).with_name("traceprism"), "ingest", example, "-o", tmp_path / "out"]
    with subprocess.Popen(
        argv, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how reading ends on Linux once the process has closed the terminal
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    assert process.returncode == 0
    assert "ingest" in shown.decode() and "━" in shown.decode()


def test_help_and_info_do_not_load_the_numerical_libraries(command, analysed_example):
    for arguments in (["--help"], ["info", analysed_example[0]]):
        done = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.returncode == 0
        assert "typer" in done.stderr and "numpy" not in done.stderr
