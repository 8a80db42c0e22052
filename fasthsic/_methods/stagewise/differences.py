"""Near-copies whose difference carries the signal, such as two channels of a spectrum.

A screen sees a column as a whole, in which that difference is lost. Partial correlations see it.
"""

import math

import numpy as np

from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.response import Residual, whitened


def best_difference(
    lines: np.ndarray, singles: np.ndarray, pairs: np.ndarray, residual: Residual, log_level: float
) -> tuple[list[int], float]:
    """The places of the one or two `lines` that pass a level most surely, if any; and their log p.

    The `singles` are those of near-copies of selected columns, and the `pairs` (count, 2) those of
    near-copies of each other. Each of two must pass beside the other, and pairs share the level.
    For scores s and a correlation r, the chi-square of a beside b is |s_a - r s_b|^2 / (1 - r^2).
    """
    left, features = residual.span.residuals(lines), whitened(residual.locations)
    gram, (a, b) = left @ left.T, pairs.T
    lengths = np.sqrt(gram.diagonal() + gains.RIDGE)
    scores, r = features @ left.T / lengths, gram[a, b] / (lengths[a] * lengths[b])
    beside = [np.square(scores[:, j] - r * scores[:, k]).sum(axis=0) for j, k in ((a, b), (b, a))]
    found: list[tuple[list[int], float]] = [([], 0.0)]
    for members, squares, tests in (
        (singles[:, None], np.square(scores[:, singles]).sum(axis=0), 1),
        (pairs, np.minimum(*beside) / (1 - r * r + gains.RIDGE), len(pairs)),
    ):
        if len(squares):
            log_pvalue = gains.ChiSquare(squares.max(), len(features)).log_pvalue
            if log_pvalue < log_level - math.log(tests):
                found.append((members[squares.argmax()].tolist(), log_pvalue))
    return min(found, key=lambda offer: offer[1])
