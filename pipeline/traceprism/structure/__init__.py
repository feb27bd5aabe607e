"""Phases, loops and iterations."""
