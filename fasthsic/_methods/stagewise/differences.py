"""Near-copies whose difference carries the signal, such as two channels of a spectrum.

A screen sees a column as a whole, in which that difference is lost. Partial correlations see it.
"""

import math

import numpy as np

from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.copies import LEAST_LIKENESS
from fasthsic._methods.stagewise.response import Residual, whitened


def best_difference(
    lines: np.ndarray, is_copy: np.ndarray, residual: Residual, log_level: float
) -> tuple[list[int], float]:
    """Of some lines of length 1, the places of those that pass a level most surely, or none; and
    their log p-value.

    That is one line, among those that `is_copy` marks as near-copies of selected columns, or else
    two near-copies of each other. Each of two must pass beside the other, and all pairs share the
    level. For scores s and a correlation r, a's chi-square beside b is |s_a - r s_b|^2 / (1 - r^2).
    """
    are_alike = np.triu(np.square(lines @ lines.T) > LEAST_LIKENESS, 1)
    places = np.flatnonzero(is_copy | are_alike.any(axis=0) | are_alike.any(axis=1))
    if not len(places):
        return [], 0.0
    left = residual.span.residuals(lines[places])
    gram, features = left @ left.T, whitened(residual.locations)
    lengths = np.sqrt(gram.diagonal() + gains.RIDGE)
    scores = features @ left.T / lengths
    a, b = np.nonzero(are_alike[np.ix_(places, places)])
    r = gram[a, b] / (lengths[a] * lengths[b])
    beside = [np.square(scores[:, j] - r * scores[:, k]).sum(axis=0) for j, k in ((a, b), (b, a))]
    offers = [
        (places[:, None], np.square(scores).sum(axis=0) * is_copy[places], 1),
        (np.c_[places[a], places[b]], np.minimum(*beside) / (1 - r * r + gains.RIDGE), len(a)),
    ]
    found: list[tuple[list[int], float]] = [([], 0.0)]
    for members, squares, tests in offers:
        if len(squares):
            log_pvalue = gains.ChiSquare(squares.max(), len(features)).log_pvalue
            if log_pvalue < log_level - math.log(tests):
                found.append((members[squares.argmax()].tolist(), log_pvalue))
    return min(found, key=lambda offer: offer[1])
