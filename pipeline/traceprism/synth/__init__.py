"""Synthetic traces with a known structure."""
