"""Logarithms of upper tail probabilities, finite and ordered far past underflow.

Each function takes numbers, or arrays with one entry per test, and returns the same shape.
"""

import importlib
import math
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._nulls.native_tails import chi_square_sum_score

# Below this skewness a Pearson III is a normal. A negative one would end the upper tail.
LEAST_SKEWNESS = 1e-4
# Resampled statistics within this share of their typical size from the observed one count as ties.
TIE_SLACK = 1e-9
UNDERFLOW = 1e-290


@cache
def _scalar_functions() -> ModuleType:
    return importlib.import_module("scipy.special.cython_special")


def log_gamma_tail(value: Any, shape: Any, scale: Any = 1.0) -> Any:
    """log P(G >= value) for a gamma variable G."""
    x = value / scale
    if isinstance(x, float) and isinstance(shape, float):  # a tenth of the arrays' time
        tail = _scalar_functions().gammaincc(shape, max(x, 0.0))
        return math.log(tail) if tail > UNDERFLOW else _log_far_gamma_tail(x, shape)
    import scipy.special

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
    score = chi_square_sum_score(value, weights, degrees)
    if isinstance(score, float) and 0 < score < 35:
        return math.log(math.erfc(score / math.sqrt(2)) / 2)
    import scipy.special

    return scipy.special.log_ndtr(-score)


def count_as_large(observed: ArrayLike, resampled: np.ndarray) -> Any:
    """How many along the last axis reach `observed`, counting those that rounding set apart."""
    if isinstance(observed, float) and resampled.ndim == 1:
        slack = TIE_SLACK * math.sqrt(resampled.dot(resampled) / max(len(resampled), 1))
        return np.count_nonzero(resampled >= observed - slack)
    slack = TIE_SLACK * np.sqrt(np.square(resampled).mean(axis=-1))
    return (resampled >= np.asarray(observed - slack)[..., None]).sum(axis=-1)


def log_permutation_tail(observed: ArrayLike, resampled: np.ndarray) -> Any:
    """log((1 + count) / (1 + resamples)), with the resamples along the last axis."""
    return np.log((1 + count_as_large(observed, resampled)) / (1 + resampled.shape[-1]))
