"""The public functions, which the command line calls. They are exported from `traceprism`."""
