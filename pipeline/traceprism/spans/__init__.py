"""CPU bursts and calls, derived from the store's states and events."""
