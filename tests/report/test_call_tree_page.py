import traceprism
from report.pages import show
from stacks import with_stacks

MARKUP = "<img/src=x>%{y}"


def test_the_flame_graph_is_drawn_and_the_table_sorts(visit, tmp_path):
    steps = [(10, 5, "main:1 flux:10"), (900, 5, "main:1 flux:12"), (10, 5, f"main:2 {MARKUP}:20")]
    steps += [(500, 5, f"main:2 {MARKUP}:22")]
    result = traceprism.analyze(with_stacks(tmp_path / "t.prv", [steps] * 2), tmp_path / "out")
    tab = visit(result.path / "report.html")
    show(tab, "flame-graph")
    assert {"all threads", "main", "flux", MARKUP} <= set(tab.locator("#figure-flame-graph text").all_text_contents())
    assert tab.locator("img").count() == 0

    def first_name():
        return tab.locator("#call-tree tbody td").first.inner_text().splitlines()[0]

    assert first_name() == "flux"
    tab.locator("#call-tree").get_by_role("button", name="Inclusive").click()
    assert first_name() == "main"
    tab.locator("#call-tree").get_by_role("button", name="Inclusive").click()
    assert first_name() == "MPI_Allreduce"
