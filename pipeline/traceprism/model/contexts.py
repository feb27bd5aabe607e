"""Where in the program a span is: frames of a stack, the sites of calls, and the tree of contexts that they make."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from traceprism.model.operations import Operation

ID_BITS = (1 << 53) - 1  # of sites and contexts, which stay exact in JSON and in float64
ROOT = 0  # the parent of the outermost contexts


@dataclass(frozen=True)
class Frame:
    """A place in the program. What the trace does not say is None."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None  # the executable or library

    @property
    def place(self) -> str | None:
        """`solve.c:12`, or as much of that as is known."""
        name = self.file and self.file.rpartition("/")[2]
        return f"{name}:{self.line}" if name and self.line else name


@dataclass(frozen=True)
class Site:
    """A call together with the stack that it is made from. `site` is a hash of both."""

    site: int
    name: str
    kind: int  # a CallKind
    location: str | None  # the trace's own label for the line that makes the call
    event: list[int] | None  # the type and value that enter it; None where a state stands in for the call
    calls: int
    total_ns: int  # calls within it included
    operation: Operation = Operation.UNKNOWN
    callers: tuple[Frame, ...] = ()  # those that the trace records with the call, outermost first
    last_begin_ns: int = 0  # of any of its calls
    last_end_ns: int = 0

    @property
    def place(self) -> str | None:
        """The file and line of the nearest caller."""
        return self.callers[-1].place if self.callers else None


@dataclass(frozen=True)
class Context:
    """A node of the call tree: a function or call, reached by one path."""

    context: int
    parent: int
    frame: Frame
    operation: Operation
    site: int  # of the spans that have this context; 0 for a function that is only seen as a caller


def build_tree(sites: Mapping[int, Site], nestings: Iterable[tuple[int, int, int]]) -> dict[int, Context]:
    """The call tree, parents first, from each span's (context, context of the span around it, site), outermost first.

    A site's callers come between it and the span around it. Callers up to that span's own function repeat what the
    nesting already says, so they are left out.
    """
    tree: dict[int, Context] = {}
    for context, parent, number in nestings:
        site = sites[number]
        callers = [frame for frame in site.callers if frame.function]
        around = tree[parent].frame.function if parent in tree else None
        repeated = max((at + 1 for at, frame in enumerate(callers) if frame.function == around), default=0)
        for frame in callers[repeated:]:
            caller = _caller_id(parent, frame)
            tree.setdefault(caller, Context(caller, parent, frame, Operation.FUNCTION, 0))
            parent = caller
        nearest = site.callers[-1] if site.callers else Frame()
        tree[context] = Context(context, parent, Frame(site.name, nearest.file, nearest.line), site.operation, number)
    return tree


def _caller_id(parent: int, frame: Frame) -> int:
    return int.from_bytes(hashlib.blake2b(repr((parent, frame)).encode(), digest_size=8).digest()) & ID_BITS
