"""A *link* is a dependency from an instant on one track to a later one, on that track or another.

Each instant lies in the span that it concerns. Messages are links too, but have a table of their own for their sizes,
tags and four times.
"""

from enum import IntEnum


class LinkKind(IntEnum):
    SEND_REQUEST = 1  # from where a send that does not block is started, to where it is completed
    RECEIVE_REQUEST = 2
    COLLECTIVE_REQUEST = 3
    FORK = 4  # from the thread that forks, to where a member of its team begins
    JOIN = 5  # from where that member ends, to where the team is joined
    LAUNCH = 6  # from the host's call to the device's work
