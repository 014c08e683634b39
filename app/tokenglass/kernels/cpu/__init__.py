"""Vector code for the CPU, compiled by Numba on first use."""
