from functools import cache
from unittest import mock

import pytest

import traceprism
from traceprism.synth.program import loop_body


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """The analysed folder of a synthetic run, named `name`. `edit` changes the steps of the loop's body."""
    root = tmp_path_factory.mktemp("made")

    @cache
    def make(name, ranks, *, work_ms=400, edit=lambda steps: steps, **program):
        program = {"ranks": ranks, "iterations": 20, "period": work_ms * 10**6 // ranks, "jitter": 0.002} | program
        body = mock.Mock(side_effect=lambda own: edit(loop_body(own)))
        with (
            mock.patch("traceprism.synth.trace.loop_body", body),
            mock.patch("traceprism.synth.records.loop_body", body),
        ):
            traceprism.synthesize(root / f"{name}.prv", **program)
        traceprism.analyze(root / f"{name}.prv", root / name)
        return root / name

    return make


@pytest.fixture(scope="session")
def strong(made):
    """By ranks: a fixed problem, and a network whose latency does not shrink with it."""
    return {ranks: made(f"strong-{ranks}", ranks, latency="2ms") for ranks in (2, 4, 8, 16, 32)}
