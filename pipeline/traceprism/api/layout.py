"""The names in an output folder."""

STORE = "store"
BURSTS = "bursts"
SIGNALS = "signals.zarr"
STRUCTURE = "structure"
CLUSTERS = "clusters"
REPLAY = "replay"
TRIMMED = "trimmed"
