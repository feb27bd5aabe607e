"""Kinds of computation: the bursts clustered, scored and explained."""
