"""Measures of dependence, between two variables or between all pairs of columns."""
