"""How large a job a trace needs."""

import math
from dataclasses import dataclass, replace

from traceprism.settings.batch import SiteSettings

# Bytes of text per second. They are well below what a local disk allows, for shared file systems.
CORE_RATE = 30e6
STREAM_CORES = 8  # one stream feeds no more parsers
TARGET_S = 300
START_S = 600  # for start-up, compiling the kernels, and the warning before the time limit


@dataclass(frozen=True)
class Shape:
    nodes: int
    ranks_per_node: int
    threads: int  # per rank
    minutes: int

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


def size_job(
    text: int, stream_rate: float | None, site: SiteSettings, nodes: int | None = None, time_ns: int | None = None
) -> Shape:
    """Enough cores to finish `text` bytes of text in about TARGET_S, within the site's limits.

    A trace that comes as one stream, at `stream_rate`, is parsed on the threads of one process, so it gets one rank.
    """
    cores = max(2, math.ceil(text / CORE_RATE / TARGET_S))
    if stream_rate:
        nodes, ranks_per_node, threads = nodes or 1, 1, min(cores, STREAM_CORES, site.cores_per_node)
    else:
        nodes = nodes or min(math.ceil(cores / site.cores_per_node), site.max_nodes)
        threads = min(site.threads_per_rank, site.cores_per_node, cores)
        ranks_per_node = min(math.ceil(cores / nodes / threads), site.cores_per_node // threads)
    rate = min(CORE_RATE * nodes * ranks_per_node * threads, stream_rate or math.inf)
    seconds = time_ns / 1e9 if time_ns else min(START_S + 2 * text / rate, site.max_time / 1e9)
    return Shape(nodes, ranks_per_node, threads, math.ceil(seconds / 60))


def array_shape(shapes: list[Shape], tasks: int, site: SiteSettings, *, timed: bool) -> Shape:
    """The one shape of an array's jobs, of which job i takes traces i, i + `tasks` and so on.

    If the user has `timed` the jobs, that limit stands.
    """
    minutes = max(shape.minutes for shape in shapes)
    if not timed:
        longest = max(sum(shape.minutes for shape in shapes[first::tasks]) for first in range(tasks))
        minutes = max(minutes, min(longest, site.max_time // (60 * 10**9)))
    return replace(max(shapes, key=lambda shape: shape.ranks * shape.threads), minutes=minutes)
