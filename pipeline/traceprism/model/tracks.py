"""A *track* does one thing at a time. Tables number the tracks in their `thread` column, as Paraver does."""

from enum import IntEnum


class TrackKind(IntEnum):
    CPU_THREAD = 0
    DEVICE_STREAM = 1
    SENSOR = 2  # it has only metrics


NO_DEVICE = -1
MAX_TRACKS = 1 << 24  # of one trace
