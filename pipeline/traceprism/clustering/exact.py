"""The grid DBSCAN as a Dask graph over blocks of points that are each loaded twice and never moved."""

from collections.abc import Callable, Sequence

import numpy as np
from dask.delayed import Delayed

from traceprism.clustering import grid as steps
from traceprism.runtime.graph import map_tasks, reduce_tree, task

Block = Callable[[], np.ndarray]  # loads points within the grid's bounds


def dbscan_graph(blocks: Sequence[Block], grid: steps.Grid) -> Delayed:
    """The lazy `GridClusters` of all blocks. Computing it raises `GridUseless` rather than outgrow its memory."""
    cells = reduce_tree(steps.merge_cells, map_tasks(_summarise, blocks, grid=grid), fan_in=4, grid=grid)
    plan = task(steps.plan, cells, grid=grid)
    return task(steps.resolve, plan, reduce_tree(steps.merge_probes, map_tasks(_probe, blocks, plan), fan_in=4))


def _summarise(block: Block, *, grid: steps.Grid) -> steps.Cells:
    return steps.summarise(grid, block())


def _probe(block: Block, plan: steps.Plan) -> steps.Probe:
    if not len(plan.watched[1]):  # every cell is dense and every link decided: nothing to read
        return steps.probe(plan, plan.index.sparse)
    return steps.probe(plan, block())
