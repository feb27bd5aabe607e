"""Counters, sensors and I/O as signals: periodicity of I/O, and energy."""
