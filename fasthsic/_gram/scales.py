"""The scale of each column of an array, by the rule for wild values that all defaults share."""

from typing import NamedTuple

import numpy as np

from fasthsic._native.reading.scaling import robustly_standardised


class RobustScale(NamedTuple):
    """Of (n, d) numbers. `_native/reading/column_scale.pyx` says which values are wild.

    Attributes
    ----------
    scores : (n, d). `(numbers - mean) / deviation`, but with each gap before a wild value closed to
        20 deviations, so that they keep their order and their ties. A constant column is 0.
    mean, deviation : (d,). Of the values that are not wild, with ddof 0.
    low, high : (d,). Values beyond these are wild; they are infinite where none is.
    wild : a mask (n, d) of the wild cells, or None if there are none.
    """

    scores: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray
    wild: np.ndarray | None


def robust_scale(numbers: np.ndarray) -> RobustScale:
    """No number may be infinite. NaN is passed over, and is NaN among the scores."""
    numbers = np.ascontiguousarray(numbers, np.float64)
    scores, (mean, deviation, low, high), has_wild = robustly_standardised(numbers)
    wild = (numbers < low) | (numbers > high) if has_wild else None
    return RobustScale(scores, mean, deviation, low, high, wild)
