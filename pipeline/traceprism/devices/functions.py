"""Naming the few functions that some of the host's time is spent in."""

from collections import Counter
from collections.abc import Mapping

from traceprism.calltree.names import Names
from traceprism.model.contexts import Context
from traceprism.model.operations import ENCLOSING, Operation
from traceprism.model.results.devices import HostFunction
from traceprism.model.symbols import short_name
from traceprism.spans.activity import Activity

_LISTED = 5
_MOST_OF = 0.6  # of a function's time: a function within it that holds this much is the better name
_CONTEXTS = 5000  # those with most time are looked at
_TRUNK = 0.5  # of the run: a function whose one call lasts this long, such as `main`, tells nothing of what it calls

type _Path = dict[str | None, Context | None]  # from the outermost function down to a context, by name


class FunctionNamer:
    """For one run."""

    def __init__(self, activity: Activity, runtime_ns: int) -> None:
        self._names, sites = Names(activity), activity.index.sites
        self._trunk = {site.site for site in sites if site.total_ns >= _TRUNK * runtime_ns * site.calls}

    def functions(self, times: Mapping[int, float]) -> list[HostFunction]:
        """Disjoint parts of the time by context, largest first.

        Each is the innermost function that holds most of what the largest remaining one does.
        """
        return self._parts(times, slice(None))

    def calls(self, times: Mapping[int, float]) -> list[HostFunction]:
        """The time by the name of the innermost call, largest first."""
        return self._parts(times, slice(-1, None))

    def _parts(self, times: Mapping[int, float], levels: slice) -> list[HostFunction]:
        left = {context: time for context, time in Counter(times).most_common(_CONTEXTS) if time > 0}
        paths = {context: dict(list(self._path(context).items())[levels]) for context in left}
        found: list[HostFunction] = []
        while left and len(found) < _LISTED:
            inclusive, places = Counter[str | None](), dict[str | None, tuple[int, Context | None]]()
            for context, time in left.items():  # heaviest first
                for depth, (name, node) in enumerate(paths[context].items()):
                    inclusive[name] += round(time)
                    places.setdefault(name, (depth, node))
            least = _MOST_OF * max(inclusive.values())
            large = [name for name in inclusive if inclusive[name] >= least]
            node = places[name := max(large, key=lambda name: (places[name][0], inclusive[name]))][1]
            place = self._names.describe(node.context) if node else "code outside any recorded function"
            loads = bool(node and node.operation == Operation.DATA_LOADING)
            found.append({"function": name, "place": place, "time_ns": inclusive[name], "loads_data": loads})
            left = {context: time for context, time in left.items() if name not in paths[context]}
        return sorted(found, key=lambda function: -function["time_ns"])

    def _path(self, context: int) -> _Path:
        """Without a step's mark, a runtime's own regions, and whatever a data loader calls."""
        nodes = [
            node
            for node in reversed(list(self._names.ancestors(context)))
            if node.operation != Operation.STEP
            and (node.operation not in ENCLOSING or self._names.is_users(node.frame))
        ]
        path: _Path = {}
        for node in nodes:
            if node.site not in self._trunk or node is nodes[-1] or node.operation == Operation.DATA_LOADING:
                path.setdefault(short_name(node.frame.function or ""), node)
            if node.operation == Operation.DATA_LOADING:
                break
        return path or {None: None}
