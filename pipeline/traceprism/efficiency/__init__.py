"""Load balance, communication and parallel efficiency."""
