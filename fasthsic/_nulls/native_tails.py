"""The tails that need a native loop, for one number or with NumPy's broadcasting."""

from typing import Any

import numpy as np

from fasthsic._native.nulls.hypergeometric import log_outside, log_outside_each
from fasthsic._native.nulls.saddlepoint import MOST_LISTED, chi_square_sum_scores, listed_score


def chi_square_sum_score(value: Any, weights: Any, degrees: Any) -> Any:
    """The z at which a normal's upper tail is about the sum's. The last axis holds one sum."""
    listed = isinstance(weights, tuple) and isinstance(degrees, tuple)
    if listed and isinstance(value, float) and 0 < len(weights) == len(degrees) <= MOST_LISTED:
        return listed_score(value, weights, degrees)
    arrays = np.broadcast_arrays(np.asarray(value)[..., None], weights, degrees)
    values, weights, degrees = (a.reshape(-1, a.shape[-1]) for a in arrays)
    scores = chi_square_sum_scores(
        *(np.ascontiguousarray(a, np.float64) for a in (values[:, 0], weights, degrees))
    )
    return scores.reshape(arrays[0].shape[:-1])[()]


def log_overlap_outside(n: int, a: Any, b: Any, lower: Any, upper: Any) -> Any:
    """log P(k <= lower or k >= upper) for the overlap k of a and b random rows out of n."""
    if isinstance(upper, float):
        return log_outside(n, a, b, lower, upper)
    arguments = np.array(np.broadcast_arrays(a, b, lower, upper), np.float64)
    return log_outside_each(n, arguments.reshape(4, -1)).reshape(arguments.shape[1:])
