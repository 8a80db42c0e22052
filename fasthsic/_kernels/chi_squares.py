"""The native saddlepoint of a weighted sum of chi-squares, with NumPy's broadcasting."""

from typing import Any

import numpy as np

from fasthsic._native.saddlepoint import MOST_LISTED, chi_square_sum_scores, listed_score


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
