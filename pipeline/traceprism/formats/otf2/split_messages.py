"""The ends of messages that a cut must leave out, because it does not hold the other end."""

from collections import Counter, defaultdict

import numpy as np

from traceprism.formats.otf2 import records as r
from traceprism.formats.otf2.decoder import find
from traceprism.formats.otf2.definitions import Definitions, Lookup
from traceprism.formats.otf2.encoded import Encoded
from traceprism.formats.otf2.locations import COMMS
from traceprism.formats.otf2.messages import world_rank
from traceprism.formats.otf2.pairing import LAYOUTS
from traceprism.formats.otf2.segments import StoredLocation
from traceprism.model.window import Window
from traceprism.store.selection import Selection
from traceprism.store.store import MESSAGES, Store
from traceprism.support.jit import kernel

Ends = Counter[tuple[int, ...]]  # whether it sends, its time, the other rank, the tag and the size


def ends_across_edges(store: Store, selection: Selection) -> dict[int, Ends]:
    """By thread, the ends within the cut of the messages that cross one of its edges."""
    rank, inside, found = (
        store.threads["rank"],
        Window(selection.begin, selection.end + 1),
        defaultdict[int, Ends](Counter),
    )
    for edge in (selection.begin, selection.end):
        for messages in store.table(MESSAGES).scan(None, Window(edge, edge + 1)):
            times = messages["physical_send_ns"], messages["physical_receive_ns"]
            threads = messages["sender"], messages["receiver"]
            for side in (0, 1):
                beyond = times[1 - side] < edge if edge == selection.begin else times[1 - side] > edge
                rows = np.flatnonzero(inside.holds(times[side]) & beyond)
                columns = threads[side], times[side], rank[threads[1 - side]], messages["tag"], messages["size"]
                for thread, *end in zip(*(column[rows].tolist() for column in columns), strict=True):
                    found[thread][(side == 0, *end)] += 1
    return found


class EndFilter:
    """Judges one location's ends of messages, each of them once."""

    def __init__(self, location: StoredLocation, definitions: Definitions, selection: Selection, split: Ends) -> None:
        self._location, self._lookup, self._selection = location, definitions.lookup, selection
        self._rank, self._split = int(definitions.threads["rank"][location.thread]), split.copy()

    def whole(self, events: Encoded, time: np.ndarray, ends: np.ndarray, envelopes: np.ndarray) -> np.ndarray:
        """Whether the cut has both ends of each message. The rows `envelopes` name their peers and tags."""
        selection, kinds = self._selection, events.kinds[ends]
        kept = (time[ends] >= selection.begin) & (time[ends] <= selection.end)
        suspects = np.isin(time[ends], [end[1] for end in self._split])
        rows = np.arange(len(ends)) if selection.ranks else np.flatnonzero(suspects)
        named, sized = (events.fields(chosen[rows], LAYOUTS) for chosen in (envelopes, ends))
        peers = _world_ranks(
            self._rank, self._location.global_ids(COMMS, named[:, 1].copy()), named[:, 0].copy(), self._lookup
        )
        kept[rows] &= selection.keeps_ranks(peers)
        sizes = np.where(kinds[rows] >= r.MRECV, sized[:, 1], sized[:, 3])
        columns = kinds[rows] <= r.ISEND, time[ends[rows]], peers, named[:, 2], sizes
        for at in np.flatnonzero(suspects[rows]).tolist():
            if self._split[end := tuple(column[at].item() for column in columns)]:
                self._split[end] -= 1
                kept[rows[at]] = False
        return kept


@kernel
def _world_ranks(rank: int, comms: np.ndarray, peers: np.ndarray, lookup: Lookup) -> np.ndarray:
    for row in range(len(peers)):
        peers[row] = world_rank(rank, find(lookup.comm_ids, 0, len(lookup.comm_ids), comms[row]), peers[row], lookup)
    return peers
