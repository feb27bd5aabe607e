"""Batch jobs: sizing, scripts and submission to Slurm, and sweeps over many traces."""
