"""Samples of rows that need no random numbers, and do not depend on the order of the rows.

`by_size` is systematic sampling with probability proportional to size (Madow 1949), with the
weights of Horvitz and Thompson (1952).
"""

import numpy as np

# Irrational, which keeps the draws off the ends of runs of equal sizes, where rounding decides.
FIRST_DRAW = 0.4142


def row_keys(rows: np.ndarray) -> np.ndarray:
    """A number for each row, the same for equal rows and all but surely not for others."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    return np.einsum("ij,j", rows, np.cos(np.arange(rows.shape[1])))


def evenly(order: np.ndarray, count: int) -> np.ndarray:
    """At most `count` entries, evenly spaced from the first to the last."""
    if count >= len(order):
        return order
    return order[np.arange(count) * (len(order) - 1) // (count - 1)]


def by_size(order: np.ndarray, sizes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` rows, drawn evenly along their cumulated `sizes` in this order; and weights
    that make sums over them unbiased.
    """
    cumulated = sizes[order].cumsum()
    gap = cumulated[-1] / count
    places = cumulated.searchsorted(np.arange(FIRST_DRAW, count) * gap)
    rows = order[places[np.append(True, places[1:] != places[:-1])]]
    return rows, np.maximum(gap / sizes[rows], 1)
