"""Per-rank and global signals over time, and their spectra."""
