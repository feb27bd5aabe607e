"""Trace formats. Each folder reads or writes one, and none imports another."""
