"""Where in the program the time goes, and what its calls send."""

from typing import Annotated, Literal, TypedDict

# An instrumented function or region; one that only a call's stack shows; one that samples show; a runtime's call.
type NodeKind = Literal["function", "caller", "sampled", "call", "other"]


class HotContext(TypedDict):
    """A function or call, reached by one path, and its time in the focus. Times are sums over all threads."""

    path: Annotated[list[str], "The names from the outermost function down to it"]
    kind: Annotated[NodeKind, "[How the trace shows it](call-tree.md#where-the-tree-comes-from)"]
    function: Annotated[str | None, "The user's function that it is or lies in"]
    exclusive_ns: Annotated[int, "Its time, without that of what it calls"]
    inclusive_ns: Annotated[int, "Its time, with that"]
    share: Annotated[float, "Its exclusive time, of all threads' time"]
    balance: Annotated[float, "The mean rank's inclusive time over the greatest"]
    slowest_rank: Annotated[int, "The rank with the greatest"]


class CallTree(TypedDict):
    """The head of [the call tree](call-tree.md)."""

    contexts: Annotated[int, "The rows of the tree of the whole run"]
    named_share: Annotated[float | None, "The share of all threads' time in the focus that has a user's function"]
    hottest: Annotated[list[HotContext], "The 20 with most exclusive time in the focus"]


class SiteTraffic(TypedDict):
    """What the calls at one place send, on one communicator."""

    call: Annotated[str | None, "The call; null for messages that lie in none"]
    function: Annotated[str | None, "The user's function that makes it"]
    place: Annotated[str | None, "The file and line"]
    kind: Annotated[Literal["point_to_point", "collective", "one_sided"], "How it communicates"]
    communicator: Annotated[int | None, "The trace's number for it; null if the trace gives none"]
    count: Annotated[int, "Messages, or calls summed over the ranks that make them"]
    bytes: Annotated[int | None, "Their total size; null if the trace gives none"]


class CommunicatorTraffic(TypedDict):
    """The collectives of one communicator."""

    communicator: Annotated[int, "The trace's number for it"]
    ranks: Annotated[int, "The ranks that call them"]
    count: Annotated[int, "Calls, summed over those ranks"]
    bytes: Annotated[int | None, "Their total size; null if the trace gives none"]


class SizeBin(TypedDict):
    """The messages or calls of one kind whose size is from `min_bytes` up to twice that."""

    kind: Annotated[Literal["point_to_point", "collective", "one_sided"], "How they communicate"]
    min_bytes: Annotated[int, "A power of two, or 0 for those that are empty"]
    count: Annotated[int, "Their number"]
    bytes: Annotated[int, "Their total size"]


class Traffic(TypedDict):
    """[Communication by call site, communicator and size](call-tree.md#traffic), over the whole run."""

    sites: Annotated[list[SiteTraffic], "The 32 with most bytes, and any others among the 32 with the greatest count"]
    communicators: Annotated[list[CommunicatorTraffic], "The 32 with the greatest count"]
    sizes: Annotated[list[SizeBin], "By kind and rising size"]
