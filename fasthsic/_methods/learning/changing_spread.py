"""The noise of y = f(x) + g(x) noise, whose spread follows the input."""

import math

import numpy as np

from fasthsic._gram.bandwidths import standardise
from fasthsic._smoothing.expansion import likeliest_expansion

ROUNDS = 4  # of fitting f, with rows weighted by the last g, and then g: a steep g needs so many
MOST_LANDMARKS = 60  # enough for a dozen waves in one column
# Added to a residual's size, in units of g, before the logarithm. Without it the residuals nearest
# to 0, which say little about g, would have the most weight.
CUSHION = 0.2
LEAST_FREEDOM = 0.05  # so that a row which is alone in its region is not blown up
EXACT = 1e-10  # a smaller spread, beside the target's, is rounding


def _left_out(scores: np.ndarray, y: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Each row's residual from the likeliest ridge regression on the other rows."""
    precisions = precisions / precisions.mean()
    roots = np.sqrt(precisions)
    target = roots * (y - np.average(y, weights=precisions))
    sigma = math.sqrt(scores.shape[1])  # about the median distance between standardised rows
    basis = likeliest_expansion(scores, target, sigma, MOST_LANDMARKS, None, precisions)
    whitened = basis.features.ridge(basis.alpha).whiten(basis.features.centred)
    leverage = precisions / len(y) + np.einsum("ij,ij->i", whitened, whitened)
    left = target - whitened @ (target @ whitened)
    return left / (roots * np.maximum(1 - leverage, LEAST_FREEDOM))


def scaled_residuals(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """(y - f(x)) / g(x) for each column of Y, with f and g fitted to the other rows."""
    scores, noises, equal = standardise(X), standardise(Y), np.ones(len(X))
    for y in noises.T:
        spread = equal
        for step in range(ROUNDS):
            left = _left_out(scores, y, spread**-2)
            spread = spread if step else equal * np.median(np.abs(left))
            sizes = np.log(np.abs(left) + CUSHION * spread + EXACT)
            spread = np.exp(sizes - _left_out(scores, sizes, equal))
        y[:] = left / spread
    return noises
