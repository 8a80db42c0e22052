"""Logarithms of upper tail probabilities, finite and ordered far past underflow.

Each function takes numbers, or arrays with one entry per test, and returns the same shape.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# Below this skewness a Pearson III is a normal. A negative one would end the upper tail.
LEAST_SKEWNESS = 1e-4
# Resampled statistics within this share of their spread from the observed one count as ties.
TIE_SLACK = 1e-9
UNDERFLOW = 1e-290


def log_gamma_tail(value: Any, shape: Any, scale: Any = 1.0) -> Any:
    """log P(G >= value) for a gamma variable G."""
    import scipy.special

    x = value / scale
    if isinstance(x, float) and isinstance(shape, float):  # a tenth of the arrays' time
        tail = scipy.special.gammaincc(shape, max(x, 0.0))
        return math.log(tail) if tail > UNDERFLOW else _log_far_gamma_tail(x, shape)
    x, shape = np.broadcast_arrays(np.maximum(x, 0.0), shape)
    tail = scipy.special.gammaincc(shape, x)
    result, far = np.array(np.log(np.maximum(tail, UNDERFLOW))), tail <= UNDERFLOW
    if far.any():
        result[far] = _log_far_gamma_tail(x[far], shape[far])
    return result[()]


def _log_far_gamma_tail(x: Any, shape: Any) -> Any:
    """Legendre's continued fraction, which this far out converges in a few terms."""
    import scipy.special

    rest = 0.0
    for k in range(6, 0, -1):
        rest = k * (shape - k) / (x - shape + 2 * k + 1 + rest)
    return shape * np.log(x) - x - scipy.special.gammaln(shape) - np.log(x - shape + 1 + rest)


def log_pearson3_tail(standardised: Any, skewness: Any) -> Any:
    """log P(Z >= standardised) for the shifted gamma Z of mean 0, variance 1 and this skewness."""
    root = 2 / np.maximum(skewness, LEAST_SKEWNESS)
    return log_gamma_tail(root * (root + standardised), root * root)


def log_chi_square_sum_tail(value: ArrayLike, weights: ArrayLike, degrees: ArrayLike = 1.0) -> Any:
    """log P(sum of weights[k] * chi-square(degrees[k]) >= value), by saddlepoint.

    The last axis of `weights` holds one sum: non-negative, and not all 0. Degrees need not be
    whole. This is Barndorff-Nielsen's r*, whose relative error stays bounded in the tail.
    """
    import scipy.special

    weights = np.maximum(weights, 0.0)
    largest = weights.max(axis=-1, keepdims=True)
    weights = weights / largest
    means = weights * degrees
    mean = means.sum(axis=-1, keepdims=True)
    x = np.maximum(np.asarray(value)[..., None] / largest, 1e-100 * mean)
    # The cumulant function is K(s) = -sum(degrees * log(1 - 2 s weights)) / 2, and K'(s) = x is
    # solved for gap = 1 - 2 s. 1 / K' is concave in gap, so Newton's steps rise to the root.
    gap = (means * (weights == 1)).sum(axis=-1, keepdims=True) / x
    for _ in range(100):
        tilted = weights / (1 - weights + gap * weights)
        slope = (tilted * degrees).sum(axis=-1, keepdims=True)
        bend = (tilted * tilted * degrees).sum(axis=-1, keepdims=True)
        step = slope * (slope / x - 1) / bend
        gap = gap + step
        if (step <= 1e-13 * gap).all():
            break
    excess = (1 - gap) * tilted  # s K' - K is the sum of degrees * (excess - log(1 + excess)) / 2
    terms = excess + np.log(1 - weights + gap * weights)
    curved = ((1 - gap) * np.sqrt(bend / 2))[..., 0]
    central = np.abs(curved) < 1e-3  # there log(curved / root) / root is 0 / 0, and skewness / 6
    root = np.sign(curved) * np.sqrt(np.abs((terms * degrees).sum(axis=-1)))
    root = np.where(central, 1.0, root)
    skewness = 8 * (means * weights**2).sum(axis=-1) / (2 * (means * weights).sum(axis=-1)) ** 1.5
    adjusted = root + np.log(np.where(central, 1.0, curved) / root) / root
    return scipy.special.log_ndtr(-np.where(central, curved + skewness / 6, adjusted))[()]


def count_as_large(observed: ArrayLike, resampled: np.ndarray) -> Any:
    """How many along the last axis reach `observed`, counting those that rounding set apart."""
    slack = TIE_SLACK * np.ptp(resampled, axis=-1) + 1e-13 * np.abs(observed)
    return (resampled >= np.asarray(observed - slack)[..., None]).sum(axis=-1)


def log_permutation_tail(observed: ArrayLike, resampled: np.ndarray) -> Any:
    """log((1 + count) / (1 + resamples)), with the resamples along the last axis."""
    return np.log((1 + count_as_large(observed, resampled)) / (1 + resampled.shape[-1]))
