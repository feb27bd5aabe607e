"""Period and iteration count of each trace's loops: ours beside Spectral's and FTIO's, if they are on PATH.

    python benchmarks/structure.py CASE_DIR... [--strip callers|calls]

A case folder holds a .prv.gz and a truth.json whose `regions` have `level`, `begin_ns`, `end_ns`, `iterations`.
A tool has a case's *period* if, for every top-level loop, some answer of its is within 5% of the mean period of that
loop or of one nested in it. It has the *count* too if that answer's iterations are within 5% or 1.
FTIO is given our `computing` signal over the whole run, and gives no count.
With --strip, the traces first lose their callers, or all events, and only we are run.
"""

import argparse
import gzip
import json
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import zarr

import traceprism

Answer = tuple[float, float | None]  # period in ns, iterations
CALLERS = re.compile(r":[78]0000\d{3}:\d+")


def ours(folder: Path) -> list[Answer]:
    regions = traceprism.analyze(folder / "t.prv", folder / "out")["regions"]
    return [(region["period_ns"], region["iterations"]) for region in regions]


def spectral(folder: Path, signal: str) -> list[Answer]:
    (folder / "report.out").write_text("")
    subprocess.run(["trace-analysis", "t.prv", signal], cwd=folder, capture_output=True, timeout=600, check=False)
    found = re.findall(r"Iters=([\d.]+) Main Period=(\d+) ms", (folder / "report.out").read_text())
    return [(int(period) * 1e6, float(count)) for count, period in found]


def ftio(folder: Path) -> list[Answer]:
    signals = zarr.open_group(folder / "out" / "signals.zarr" / "global", mode="r")
    signal = {"b_overlap": signals["computing"][:].tolist(), "t_overlap": (signals["time_ns"][:] / 1e9).tolist()}
    (folder / "signal.json").write_text(json.dumps(signal))
    argv = ["ftio", "signal.json", "-e", "no", "-f", str(1e9 / signals.attrs["bin_ns"])]
    shown = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=600, check=False).stdout
    return [(1e9 / float(hz), None) for hz in re.findall(r"Frequency: ([\d.e+-]+) Hz", shown)[:1] if float(hz)]


def score(loops: list[dict], answers: list[Answer]) -> tuple[bool, bool]:
    verdicts = []
    for top in (loop for loop in loops if loop["level"] == 0):
        nested = [
            loop
            for loop in loops
            if loop["level"] == 1 and top["begin_ns"] <= (loop["begin_ns"] + loop["end_ns"]) / 2 <= top["end_ns"]
        ]
        verdict = (False, False)
        for level in filter(None, ([top], nested)):
            count = sum(loop["iterations"] for loop in level)
            period = sum(loop["end_ns"] - loop["begin_ns"] for loop in level) / count
            for found, iterations in answers:
                if abs(found / period - 1) <= 0.05:
                    verdict = max(verdict, (True, abs((iterations or 0) - count) <= max(1, 0.05 * count)))
        verdicts.append(verdict)
    return all(period for period, _ in verdicts), all(count for _, count in verdicts)


def unpack(trace: Path, folder: Path, strip: str | None) -> None:
    with gzip.open(trace, "rt") as lines, (folder / "t.prv").open("w") as plain:
        for line in lines:
            if not line.startswith("2:") or not strip:
                plain.write(line)
            elif strip == "callers":
                *head, pairs = line.split(":", 6)
                plain.write(":".join(head) + pairs if (pairs := CALLERS.sub("", ":" + pairs)).strip() else "")
    for suffix in (".pcf", ".row"):
        shutil.copyfile(trace.with_suffix("").with_suffix(suffix), folder / f"t{suffix}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--strip", choices=["callers", "calls"])
    options = parser.parse_args()
    totals: dict[str, Counter] = {}
    for case in options.cases:
        truth = json.loads((case / "truth.json").read_text()) if (case / "truth.json").exists() else {}
        if truth.get("format") != "prv" or not truth["regions"]:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            unpack(case / truth["trace"], folder := Path(scratch), options.strip)
            answers = {"traceprism": ours(folder)}
            if shutil.which("trace-analysis") and not options.strip:
                answers |= {
                    f"Spectral, {signal}": spectral(folder, signal) for signal in ("CPUDurBurst", "CPUBurst", "MPIp2p")
                }
            if shutil.which("ftio") and not options.strip:
                answers["FTIO"] = ftio(folder)
        scores = {tool: score(truth["regions"], found) for tool, found in answers.items()}
        print(case.name, {tool: ("no", "period", "count")[sum(own)] for tool, own in scores.items()}, flush=True)
        for tool, (period, count) in scores.items():
            totals.setdefault(tool, Counter()).update(cases=1, period=int(period), count=int(count))
    print("| Tool | Cases | Period | Count too |\n|---|---|---|---|")
    for tool, total in totals.items():
        print(f"| {tool} | {total['cases']} | {total['period']} | {total['count']} |")


if __name__ == "__main__":
    main()
