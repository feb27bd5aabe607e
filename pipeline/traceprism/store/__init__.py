"""The format-neutral Parquet store."""
