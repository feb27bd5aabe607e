"""Where the work runs: Dask graphs, progress, and the output folder."""
