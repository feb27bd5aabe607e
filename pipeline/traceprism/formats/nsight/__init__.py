"""The SQLite export of NVIDIA's Nsight Systems."""
