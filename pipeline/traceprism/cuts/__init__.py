"""Choosing the part of a run that stands for it."""
