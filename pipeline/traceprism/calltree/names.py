"""What to call a place in the program: the user's own function, and not the runtime or wrapper that it goes through."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

from traceprism.model.contexts import ROOT, Context, Frame
from traceprism.model.operations import ENCLOSING, Operation
from traceprism.model.results.sites import Caller
from traceprism.model.symbols import short_name
from traceprism.spans.activity import Activity

# The system, the parallel runtimes and the tracers, by their symbols and by their libraries.
_RUNTIME_SYMBOL = re.compile(
    r"_start$|__libc_|start_thread$|_*clone3?$|_*(?i:gomp|kmpc?|ompi|pmpi|mpir|mpid|extrae|scorep|eztrace)[_ ]"
    r"|\.omp_|_?Py[A-Z_]|(Working|\.TAU application|APEX MAIN)$"
)
_DIRECTIVE = re.compile(r"[!#]\$?(pragma )?(omp|acc) ")
_RUNTIME_LIBRARY = re.compile(
    r"(ld|lib(c|pthread|stdc\+\+|gfortran|g?omp|iomp5|mpi(ch|fort|cxx|_\w+)?|open-pal|\w*trace[cf]*|scorep\w*))[.-]"
)
# A function whose name ends in one of these verbs only passes a call on: `my_allreduce`, `Pstream::scatter`.
_VERB = r"(i|all)?(send|recv|sendrecv|receive|reduce|bcast|broadcast|barrier|gatherv?|scatterv?|wait\w*|alltoallv?)"
_FORWARDS = re.compile(rf"(.* )?({_VERB}|to all|operator)|mpi? \w+")
# A function with one of these words in its name moves data, and is not where a program computes.
_MOVES_DATA = re.compile(
    rf"\b({_VERB}|comm|communicate|exch(ange)?|halo|ghost|boundar(y|ie)|bc|interface|swap|sync(hroni[sz]e)?|mpi)s?\b"
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# In a wrapper library nearly every function that is seen calls the runtime itself. In a program's own library, the
# stacks also show the functions that call those, which are then at least half of all.
_DIRECT_SHARE = 0.75
_MIN_WRAPPERS = 4  # fewer functions say nothing of their library
_NAMED = (Operation.FUNCTION, Operation.TASK)  # the spans whose names are the program's


class Names:
    """Names for the contexts and sites of one run. Every method takes either, since their numbers never collide."""

    def __init__(self, activity: Activity) -> None:
        self._contexts, self._sites = activity.contexts, activity.sites
        self._found: dict[int, Frame | None] = {}
        self._named: dict[Frame, bool] = {}

    def function(self, context: int) -> str | None:
        """The user's function that a context is or lies in, or that a site's call is made from. None if unknown."""
        frame = self.frame(context)
        return short_name(frame.function) if frame and frame.function else None

    def frame(self, context: int) -> Frame | None:
        """That function's symbol, with the file and line that the trace has for it."""
        if context not in self._found:
            self._found[context] = self._users_frame(context)
        return self._found[context]

    def describe(self, context: int) -> str:
        """`MPI_Allreduce in solve (cg.c:12)` for a call, and `solve (cg.c:3)` for a function, as far as known.

        The call is `near` its function where the trace's names are only the nearest symbols of a stripped file.
        """
        node, function, place = self._node(context), self.function(context), self.place(context)
        if node is None:
            return "unknown code"
        called = short_name(node.frame.function or "")
        relation = "near" if self._is_stripped(self.frame(context) or Frame()) else "in"
        name = function if node.operation in ENCLOSING or not function else f"{called} {relation} {function}"
        return f"{name or called} ({place})" if place else name or called

    def place(self, context: int) -> str | None:
        """`cg.c:12` in the user's function, or else the nearest line that the trace has."""
        frame = self.frame(context) or (node.frame if (node := self._node(context)) else Frame())
        return frame.place if frame.line or "." in (frame.place or "") else None

    def caller(self, site: int) -> Caller:
        """Where a site's call is made from, as results give it."""
        words = self.function(site), self.place(site), self.describe(site)
        return {
            "location": self._sites[site].location,
            "function": words[0],
            "place": words[1],
            "description": words[2],
        }

    def is_inferred(self, context: int) -> bool:
        """Whether the trace shows this function only as a caller. Time in it may then be in the code just around it."""
        node = self._node(context)
        return node is not None and not node.site

    def is_named(self, frame: Frame) -> bool:
        """Whether a frame has a name that can be trusted, and is not part of the system, a runtime or a tracer."""
        if frame not in self._named:
            self._named[frame] = self._has_name(frame)
        return self._named[frame]

    def _has_name(self, frame: Frame) -> bool:
        if not frame.function or frame.function in self._misnamed or is_runtime(frame):
            return False
        # In a stripped library, the symbols nearest to its hidden functions are often its Fortran bindings.
        return not (frame.function.endswith("_") and self._is_stripped(frame))

    def is_users(self, frame: Frame) -> bool:
        """Whether a frame is a function of the program, and not a directive within one."""
        return self.is_named(frame) and not _DIRECTIVE.match(frame.function or "")

    def is_wrapper(self, frame: Frame) -> bool:
        """Whether a function only passes calls on to a runtime, by its name or by its library's part in the stacks."""
        return bool(_FORWARDS.fullmatch(_words(frame.function, 1))) or _library(frame) in self._wrapper_libraries

    def moves_data(self, frame: Frame) -> bool:
        """Whether a function is a wrapper, or named as a communication routine."""
        return self.is_wrapper(frame) or bool(_MOVES_DATA.search(_words(frame.function, 2)))

    def ancestors(self, context: int) -> Iterator[Context]:
        """A context and those around it, innermost first."""
        node = self._node(context)
        while node:
            yield node
            node = self._contexts.get(node.parent)

    def forked_at(self, node: Context) -> Context | None:
        """For a worker thread's outermost span, the same span on the thread that forks it, if there is only one."""
        if node.parent != ROOT or node.operation not in ENCLOSING:
            return None
        others = [other for other in self._contexts_of_site.get(node.site, ()) if other.parent != ROOT]
        if len(others) != 1:
            return None
        *_, outermost = around = list(self.ancestors(others[0].parent))
        is_parallel = Operation.PARALLEL_REGION in (node.operation, around[0].operation)
        is_forked_too = len(self._contexts_of_site[outermost.site]) > 1 if outermost.site else False
        return others[0] if is_parallel and not is_forked_too else None

    def _is_stripped(self, frame: Frame) -> bool:
        return not frame.line and bool(frame.module) and frame.module in self._stripped_files

    def _node(self, context: int) -> Context | None:
        return self._contexts.get(context) or next(iter(self._contexts_of_site.get(context, ())), None)

    def _users_frame(self, context: int) -> Frame | None:
        if context not in self._contexts:  # a site, which has a function only if all its contexts agree on one
            frames_of_site = [self.frame(node.context) for node in self._contexts_of_site.get(context, ())]
            return frames_of_site[0] if len({frame and frame.function for frame in frames_of_site}) == 1 else None
        path = list(self.ancestors(context))
        frames = [node.frame for node in path if node.operation in _NAMED]
        if is_call := path[0].operation not in ENCLOSING:
            # The call's own stack has the lines that make the call; the tree has where instrumented functions begin.
            frames = [*self._callers(path[0], frames), *frames]
        users = [frame for frame in frames if self.is_users(frame)]
        if is_call:
            users = [frame for frame in users if not self.is_wrapper(frame)] or users[::-1]
        if users:
            return users[0]
        return self.frame(fork.context) if (fork := self.forked_at(path[-1])) else None

    def _callers(self, call: Context, around: Sequence[Frame]) -> list[Frame]:
        """Innermost first. A line without a function is in the function around the call."""
        callers = list(reversed(self._sites[call.site].callers))
        if len(callers) == 1 and not callers[0].function and callers[0].line and around:
            return [Frame(around[0].function, callers[0].file, callers[0].line, around[0].module)]
        return callers

    @cached_property
    def _contexts_of_site(self) -> dict[int, list[Context]]:
        contexts = defaultdict[int, list[Context]](list)
        for node in self._contexts.values():
            if node.site:
                contexts[node.site].append(node)
        return dict(contexts)

    @cached_property
    def _stacks(self) -> set[tuple[Frame, ...]]:
        return {site.callers for site in self._sites.values() if site.callers and site.operation not in ENCLOSING}

    @cached_property
    def _misnamed(self) -> dict[str, str | None]:
        """Symbols that seem to call themselves in code without line numbers, and their files.

        In a stripped file, tracers give every hidden function the name of the nearest symbol that is left.
        """
        pairs = (pair for stack in self._stacks for pair in pairwise(stack))
        return {
            inner.function: inner.module
            for outer, inner in pairs
            if inner.function and outer == inner and not inner.line
        }

    @cached_property
    def _stripped_files(self) -> set[str | None]:
        return set(self._misnamed.values())

    @cached_property
    def _wrapper_libraries(self) -> set[str]:
        """Libraries that the user's code calls, that call no other, and whose functions mostly call the runtime."""
        seen, direct = defaultdict[str, set](set), defaultdict[str, set](set)
        called, calling = set[str](), set[str]()
        for stack in self._stacks:
            users = [frame for frame in stack if self.is_users(frame)]
            for frame in users:
                seen[_library(frame)].add(frame.function)
            for outer, inner in pairwise(map(_library, users)):
                if outer != inner:
                    called.add(inner)
                    calling.add(outer)
            if users:
                direct[_library(users[-1])].add(users[-1].function)
        return {
            library
            for library in called - calling - {""}
            if len(direct[library]) >= max(_DIRECT_SHARE * len(seen[library]), _MIN_WRAPPERS)
        }


def is_runtime(frame: Frame) -> bool:
    """Whether a frame is part of the system, a parallel runtime or a tracer."""
    return bool(_RUNTIME_SYMBOL.match(frame.function or "") or _RUNTIME_LIBRARY.match(_library(frame)))


def _library(frame: Frame) -> str:
    return (frame.module or "").rpartition("/")[2]


@lru_cache(1 << 14)
def _words(symbol: str | None, scopes: int) -> str:
    """The words in the last parts of a qualified name: `comm forward halo` for two of `md::Comm::forwardHalo`."""
    parts = short_name(symbol or "").split("::")[-scopes:]
    return " ".join(_WORDS.findall(" ".join(parts))).lower()
