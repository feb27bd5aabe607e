"""The README, the tutorial and the Python page, run from their own Markdown.

A `sh` or `python` block must succeed. The lines of a `text` block must be among what the block before it printed, in
that order; `...` stands for any text.
"""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import traceprism
from runtime.fixtures import slurm, slurm_daemons  # noqa: F401
from runtime.launching import BIN, eventually, require, succeed
from traceprism.cli.app import app
from traceprism.settings.model import setting_keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_SLURM = re.compile(r"^(srun|sbatch|traceprism submit) ", re.M)
PATH = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page):
    found = [(own.info, own.content) for own in tokens(page) if own.type in ("fence", "code_block")]
    assert found and {language for language, _ in found} <= {"sh", "python", "text"}
    return found


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A clone after its installation, with the traces that the README calls the reader's own."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(BIN)
    (tmp_path / ".venv/installed").touch()
    monkeypatch.chdir(tmp_path)
    traceprism.synthesize("run.prv", ranks=16, iterations=30)
    return tmp_path


def run_shell(code, env):
    """`make test` is what runs this test, so here it is enough that CI calls it."""
    if re.search(r"^make test\b", code, re.M):
        assert "make test" in (ROOT / ".ci/run").read_text().splitlines()
        code = re.sub(r"^make test( +#.*)?$", "", code, flags=re.M)
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", code], env=env, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == 0, code + done.stderr
    return done.stdout


def assert_shown(expected, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert any(re.fullmatch(pattern, own) for own in lines), f"{line!r} is not in:\n{printed}"


def follow(page, **variables):
    unset = ("CI", "DISPLAY", "WAYLAND_DISPLAY", "MAKEFLAGS")
    env = {name: value for name, value in os.environ.items() if name not in unset} | PATH | variables
    names, printed = {}, ""
    for language, code in blocks(page):
        if language == "text":
            assert_shown(code, printed)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(code, page, "exec"), names)
            printed = output.getvalue()
        else:
            printed = "" if NEEDS_SLURM.search(code) else run_shell(code, env)


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/python.md"])
def test_a_page_does_what_it_says(clone, page):
    follow(page)


def test_the_readme_leads_to_an_open_report(clone):
    require(shutil.which("make"), "make")
    browser, opened = clone / "browser", clone / "opened"
    browser.write_text(f'#!/bin/sh\ncp "${{1#file://}}" {opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o755)
    follow("README.md", DISPLAY=":0", BROWSER=str(browser))
    eventually(opened.exists, "the browser")
    assert "wet_dry_cells" in opened.read_text()


@pytest.mark.cluster
def test_the_readme_runs_under_slurm(clone, slurm):  # noqa: F811
    pages = "README.md", "docs/tutorial.md"
    (code,) = [code for page in pages for _, code in blocks(page) if NEEDS_SLURM.search(code)]
    job = succeed("bash", "-ec", code, env=slurm.env | PATH).stdout.split()[-1]
    assert slurm.wait(job)["JobState"] == "COMPLETED"
    summaries = [json.loads(Path(folder, "summary.json").read_text()) for folder in re.findall(r"-o (\S+)", code)]
    assert [summary["regions"][0]["iterations"] for summary in summaries] == [30, 30]


def links(page):
    inline = [own for token in tokens(page) for own in token.children or ()]
    targets = [own.attrs.get("href") or own.attrs.get("src") for own in inline]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    titles = [text.content for token, text in pairwise(tokens(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_listed_and_its_links_lead_somewhere(page):
    assert page.name == "README.md" or f"docs/{page.name}" in links("README.md")
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_reference_has_every_command_option_and_setting():
    reference, manual = (ROOT / "docs/commands.md").read_text(), " ".join(page.read_text() for page in PAGES)
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`{name} " in reference
        for option in (own for own in command.params if own.param_type_name == "option"):
            assert (option.secondary_opts or option.opts)[0] in re.findall(r"--[a-z-]+", reference)
    assert [key for key in setting_keys() if f"`{key}`" not in manual] == []


def test_what_replaces_the_peers_commands_runs(clone):
    (clone / "cluster.xml").write_text('<clustering_definition use_duration="yes"/>')
    page = (ROOT / "docs/peers.md").read_text()
    follow("docs/peers.md")
    commands = re.findall(r"`((?:trim|cluster|export|info) \S[^`]*)`", page)
    assert commands
    run_shell("\n".join(f"traceprism {command} -q" for command in commands), os.environ | PATH)
