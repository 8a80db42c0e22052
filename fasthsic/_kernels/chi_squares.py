"""The native saddlepoint of a weighted sum of chi-squares, with NumPy's broadcasting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._native.saddlepoint import chi_square_sum_scores


def chi_square_sum_score(value: ArrayLike, weights: ArrayLike, degrees: ArrayLike) -> Any:
    """The z at which a normal's upper tail is about the sum's. The last axis holds one sum."""
    value, weights, degrees = (np.asarray(a, np.float64) for a in (value, weights, degrees))
    if value.ndim == 0 and weights.ndim == 1 and degrees.shape == weights.shape:
        return chi_square_sum_scores(value[None], weights[None], degrees[None])[0]
    arrays = np.broadcast_arrays(value[..., None], weights, degrees)
    values, weights, degrees = (a.reshape(-1, a.shape[-1]) for a in arrays)
    return chi_square_sum_scores(values[:, 0], weights, degrees).reshape(arrays[0].shape[:-1])[()]
