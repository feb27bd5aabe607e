"""Post-mortem analysis of large HPC traces."""
