"""Trace formats. Each folder but `slices`, which two share, reads or writes one, and none imports another."""
