"""The run replayed on an ideal network, its wait states and its communication matrix."""
