"""Compiled loops. The only layer that uses numba."""
