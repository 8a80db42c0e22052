"""Null distributions, the rule that picks one, and resampling. Kernels come only as sums."""
