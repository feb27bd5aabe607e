"""What the report costs: to write, on disk, and to open in headless Chromium.

python benchmarks/report.py TRACE...
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

REPEATS = 3
FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"
# A new process analyses the trace, and prints the wall and CPU time of writing its report.
WRITE = """
import sys, time
from traceprism.api import pipeline
from traceprism.cli.main import main

def timed(*arguments, write=pipeline.write_report):
    wall, cpu = time.perf_counter(), time.process_time()
    write(*arguments)
    print(time.perf_counter() - wall, time.process_time() - cpu, file=sys.stderr)

pipeline.write_report = timed
main()
"""


def write(trace: str, folder: Path) -> list[float]:
    shutil.rmtree(folder, ignore_errors=True)
    done = subprocess.run(
        [sys.executable, "-c", WRITE, "analyze", "-q", trace, "-o", folder], capture_output=True, text=True, check=True
    )
    return [float(word) for word in done.stderr.split()[-2:]]


def open_page(browser: Browser, page: Path) -> list[float]:
    """Seconds until the text is shown, until the first figure is drawn, and of the page's thread's CPU by then."""
    with browser.new_context(viewport={"width": 1280, "height": 1400}) as context:
        tab = context.new_page()
        (session := context.new_cdp_session(tab)).send("Performance.enable", {"timeDomain": "threadTicks"})
        began = time.perf_counter()
        tab.goto(page.as_uri(), wait_until="commit")
        tab.wait_for_selector("#figure-timeline[data-drawn]", timeout=120_000)
        drawn = time.perf_counter() - began
        metrics = {own["name"]: own["value"] for own in session.send("Performance.getMetrics")["metrics"]}
        painted = tab.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime") / 1000
        return [painted, drawn, metrics["ThreadTime"]]


def main() -> None:
    print("| Trace | Write, wall | CPU | Size | Text shown | First figure | CPU |\n" + "|---" * 7 + "|")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        flags = [f"--disable-{flag}" for flag in FLAGS]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for trace in sys.argv[1:]:
            page = Path(scratch) / "result" / "report.html"
            written = [f"{own:.2f} s" for own in write(trace, page.parent)]
            opened = zip(*(open_page(browser, page) for _ in range(REPEATS)), strict=True)
            cells = [
                *written,
                f"{page.stat().st_size / 1e6:.1f} MB",
                *(f"{statistics.median(own):.1f} s" for own in opened),
            ]
            print(f"| {Path(trace).name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
