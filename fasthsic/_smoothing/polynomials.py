"""Polynomials in the rank of a variable, which follow any shape on any tails. One to a row.

They are Chebyshev's, T_k(u) = 2 u T_(k-1)(u) - T_(k-2)(u), of the midrank u between -1 and 1.
"""

import numpy as np

ROUNDING = 1e-9  # of a function's length: what centring leaves of a constant is less


def midranks(values: np.ndarray, rounding: float = 0.0) -> np.ndarray:
    """Between -1 and 1, with a mean of 0. Values within `rounding` of the next are tied with it."""
    order, ranks = values.argsort(), np.empty(len(values))
    ordered = values[order]
    ends = np.append(np.flatnonzero(ordered[1:] > ordered[:-1] + rounding) + 1, len(values))
    counts = np.diff(ends, prepend=0)
    ranks[order] = np.repeat((2 * ends - counts) / len(values) - 1, counts)
    return ranks


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Centre and scale, in place, some rows."""
    means = rows.mean(axis=1, keepdims=True)
    rows -= means
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    rows *= 1 / np.where(lengths > ROUNDING * np.abs(means) * rows.shape[1] ** 0.5, lengths, np.inf)
    return rows


def polynomials(ranks: np.ndarray, count: int) -> np.ndarray:
    """Chebyshev's, from the first degree on."""
    rows, twice = np.empty((count, len(ranks))), 2 * ranks
    rows[0] = ranks
    for k in range(1, count):
        np.multiply(twice, rows[k - 1], out=rows[k])
        rows[k] -= rows[k - 2] if k > 1 else 1
    return rows
