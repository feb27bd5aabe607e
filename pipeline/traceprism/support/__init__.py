"""Small helpers that know nothing of traces."""
