"""The call tree as it is shown: contexts with the same path of names are one *node*.

A trace has many contexts for one such path: one for each line that makes a call, and often one for each process, since
libraries are loaded at different addresses.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from traceprism.calltree.names import Names
from traceprism.model.contexts import ROOT, Context, Frame
from traceprism.model.operations import ENCLOSING, Operation
from traceprism.model.results.call_tree import NodeKind
from traceprism.model.symbols import short_name
from traceprism.spans.activity import Activity

NO_PARENT = -1
UNNAMED, IDLE, DEVICES = range(3)  # the nodes that every outline begins with
_MAX_GRAFTS = 50  # that wait for each other; real stacks need a few


@dataclass(frozen=True)
class Node:
    """A function or call, reached by one path. Nodes are numbered so that a parent comes before its children."""

    parent: int
    name: str
    kind: NodeKind
    function: str | None = None  # the user's function that it is or lies in
    place: str | None = None
    on_device: bool = False


class Outline:
    """The nodes of a run, and the node of each context on a CPU thread and on a device."""

    def __init__(self, activity: Activity, names: Names, *, has_devices: bool) -> None:
        self._contexts, self._names = activity.contexts, names
        self.nodes = [
            Node(NO_PARENT, "(unnamed computation)", "other"),
            Node(NO_PARENT, "(idle)", "other"),
            Node(NO_PARENT, "(devices)", "other", on_device=True),
        ]
        self._numbers: dict[tuple[int, str], int] = {}
        self._seen_within = defaultdict[str | None, list[Context]](list)  # by function, where it has a known caller
        outermost = dict[int, str | None]()
        for context in self._contexts.values():
            outermost[context.context] = outermost.get(context.parent, context.frame.function)
            if not context.site and outermost[context.context] != context.frame.function:
                self._seen_within[context.frame.function].append(context)
        self.on_cpu = self._place_all(NO_PARENT)
        self.on_device = self._place_all(DEVICES) if has_devices else self.on_cpu

    def sampled(self, host: int, stack: Sequence[Frame]) -> int:
        """The node of a stack that was sampled during the node `host`. Frames that `host` repeats are left out."""
        frames = [frame for frame in stack if self._names.is_named(frame)]
        names = [short_name(frame.function or "") for frame in frames]
        repeated = max((at + 1 for at, name in enumerate(names) if name == self.nodes[host].name), default=0)
        number = NO_PARENT if host == UNNAMED else host
        for frame, name in list(zip(frames, names, strict=True))[repeated:]:
            around = None if number == NO_PARENT else self.nodes[number].function
            function = name if self._names.is_users(frame) else around
            number = self._add(Node(number, name, "sampled", function, frame.file and frame.file.rpartition("/")[2]))
        return UNNAMED if number == NO_PARENT else number

    def _place_all(self, top: int) -> dict[int, int]:
        self._placed, self._grafts, self._grafting = {ROOT: top}, dict[str | None, int | None](), 0
        for context in self._contexts.values():
            self._place(context)
        return {context: UNNAMED if number == NO_PARENT else number for context, number in self._placed.items()}

    def _place(self, context: Context) -> int:
        """The node of a context whose parent has one. A runtime's frames are left out."""
        if context.context not in self._placed:
            if (known := self._graft(context) if context.parent == ROOT else None) is not None:
                number = known
            elif context.operation == Operation.FUNCTION and not self._names.is_named(context.frame):
                number = self._placed[context.parent]
            else:
                number = self._add(self._node(context, self._placed[context.parent]))
            self._placed.setdefault(context.context, number)
        return self._placed[context.context]

    def _graft(self, context: Context) -> int | None:
        """The one node where an outermost context is seen with its callers: a worker's region, or a stack cut short."""
        if fork := self._names.forked_at(context):
            return self._place_with_ancestors(fork)
        function = context.frame.function
        if context.site or self._grafting == _MAX_GRAFTS or not self._names.is_named(context.frame):
            return None
        if function not in self._grafts:
            self._grafts[function], self._grafting = None, self._grafting + 1  # a function may be its own ancestor
            found = {self._place_with_ancestors(other) for other in self._seen_within[function]}
            self._grafts[function], self._grafting = found.pop() if len(found) == 1 else None, self._grafting - 1
        return self._grafts[function]

    def _place_with_ancestors(self, context: Context) -> int:
        for outer in reversed(list(self._names.ancestors(context.context))):
            self._place(outer)
        return self._placed[context.context]

    def _node(self, context: Context, parent: int) -> Node:
        name, function = short_name(context.frame.function or ""), self._names.function(context.context)
        if not context.site:  # its line is only that of one of its calls
            return Node(parent, name, "caller", function, context.frame.file and context.frame.file.rpartition("/")[2])
        if context.operation in ENCLOSING:
            return Node(parent, name, "function", function, self._names.place(context.context))
        return Node(parent, name, "call", function)

    def _add(self, node: Node) -> int:
        """A function that calls itself stays one node."""
        parent = None if node.parent == NO_PARENT else self.nodes[node.parent]
        if parent and parent.name == node.name:
            return node.parent
        number = self._numbers.setdefault((node.parent, node.name), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(replace(node, on_device=bool(parent and parent.on_device)))
        elif node.kind == "function" and self.nodes[number].kind != "function":
            self.nodes[number] = replace(node, on_device=self.nodes[number].on_device)
        return number
