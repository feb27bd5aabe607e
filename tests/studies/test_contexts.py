import pytest

import traceprism
from stacks import with_stacks
from traceprism.studies.contexts import _completed_paths

MS = 10**6


def analysed(folder, name, ranks, *, flux, table, levels=3):
    """Each of 20 steps computes in `flux` and in `table`, between calls that they make themselves."""
    step = [(MS // 100, MS // 100, "main:1 step:4 flux:10"), (flux, MS // 100, "main:1 step:4 flux:12")]
    step += [(MS // 100, MS // 100, "main:1 step:5 table:20"), (table, MS // 100, "main:1 step:5 table:22")]
    return traceprism.analyze(with_stacks(folder / f"{name}.prv", [step * 20] * ranks, levels=levels), folder / name)


def test_the_loss_is_in_the_function_that_does_not_scale(tmp_path):
    runs = [analysed(tmp_path, f"on-{ranks}", ranks, flux=40 * MS // ranks, table=5 * MS) for ranks in (2, 8)]
    study = traceprism.scaling(runs, tmp_path / "study", kind="strong", scope="run")
    losses = {" ".join(context["path"]): context["loss"][1] for context in study["contexts"]}
    assert next(iter(losses)) == "main step table"
    assert losses["main step table"] == pytest.approx((8 * 5 - 2 * 5) / (8 * 10.06))
    assert losses["main step flux"] == pytest.approx(0)
    assert sum(losses.values()) == pytest.approx(1 - study["runs"][1]["speedup"] / 4)
    assert "By calling context" in (tmp_path / "study/scaling.html").read_text()


@pytest.mark.parametrize(("scope", "steps"), [("run", 20), ("loop", 1)])
def test_the_change_is_in_the_function_that_slowed(tmp_path, scope, steps):
    runs = [analysed(tmp_path, f"with-{table}", 2, flux=9 * MS, table=table * MS) for table in (2, 5)]
    difference = traceprism.compare(runs, tmp_path / "study", scope=scope)["difference"]
    worst = difference["contexts"][0]
    assert (worst["function"], worst["change_ns"]) == ("table", pytest.approx(3 * MS * steps, rel=0.06))
    assert sum(context["change_ns"] for context in difference["contexts"]) == pytest.approx(difference["change_ns"])


def test_runs_that_name_no_function_have_no_contexts(tmp_path):
    runs = [analysed(tmp_path, f"with-{table}", 2, flux=9 * MS, table=table * MS, levels=0) for table in (2, 5)]
    assert traceprism.compare(runs, tmp_path / "study")["difference"]["contexts"] is None


def test_a_stack_cut_short_in_one_run_matches_its_only_completion():
    short, whole, other = ("solve",), ("main", "solve"), ("init", "solve")
    assert _completed_paths([{short}, {whole}]) == {short: whole}
    assert _completed_paths([{short}, {whole, other}]) == {}
    assert _completed_paths([{short, whole}, set()]) == {}
