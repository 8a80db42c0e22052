"""Whether a residual is noise, or only the error of approximating a function of the conditions.

Two such errors are alike wherever the functions are, and a test would take that for dependence. A
variable is a function of Z if it is constant on the cells of a few trees, or if its residual is
small and nearest neighbours in Z share it: 2 sum(ab) / sum(a^2 + b^2) is near 1 over such pairs,
and near 0 for noise. Given one column and no noise, the first rule takes the level from 47% to 0 on
steps, and the second from 23% to 0 on curves. Arrays have one variable to a row.
"""

import math

import numpy as np

from fasthsic._gram.sampling import evenly, row_keys
from fasthsic._input.tables import class_codes
from fasthsic._native.smoothing.trees import boosted_nodes
from fasthsic._smoothing.conditions import MOST_STEPS, Conditions
from fasthsic._smoothing.coordinates import sample_order
from fasthsic._smoothing.groups import Groups

ROUNDING = 1e-12  # a residual's mean square, on a scale of 1
# A smooth fit blurs a step, and so leaves up to this share of its variance. Trees
# that take any split with a gain to speak of fit it exactly. Noise would need far more cells.
RESIDUAL_OF_STEPS = 0.25
TREES, LEAST_GAIN, ROWS_PER_CELL = 4, 0.1, 8
SMALL_RESIDUAL = 5e-3  # of the variance: a fit that leaves more may well leave noise
CLOSEST = 128  # rows, or a tenth of them if that is more, or a third if that is less
# The closest rows share at least this much of an error of approximation. Of noise, m of them share
# 0 give or take the root of 2 / m, so few rows must share more: over three of those, if they can.
SHARED, SHARED_BY_ONE, MOST_SHARED = 0.5, 4.6, 0.9
MOST_SEARCHED_ROWS = 20_000  # over the number of columns, which keeps the search's time bounded


def _is_steps(values: np.ndarray, conditions: Conditions) -> bool:
    """Whether a variable is constant in each of a few cells that thresholds cut out."""
    n, inputs, variance = len(values), conditions.inputs, values.var()
    if len(np.unique(values)) > MOST_STEPS:
        return False
    nodes = boosted_nodes(inputs, inputs.argsort(), values, TREES, LEAST_GAIN * variance, 0.0)
    cells = Groups(class_codes(row_keys(np.unpackbits(nodes, 1, n, "little").T)))
    return (
        ROWS_PER_CELL * len(cells) <= n and cells.centre(values[None]).var() <= ROUNDING * variance
    )


def _shared_by_neighbours(left: np.ndarray, conditions: Conditions) -> np.ndarray:
    from scipy.spatial import KDTree

    inputs = conditions.versions[-1]
    rows = evenly(sample_order(inputs), max(MOST_SEARCHED_ROWS // len(inputs), CLOSEST))
    distances, nearest = KDTree(points := inputs.T[rows]).query(points, 2)
    count = min(max(CLOSEST, len(rows) // 10), len(rows) // 3)
    first = np.argsort(distances[:, 1], kind="stable")[:count]
    # Among equal rows, either of the two found may be the row itself.
    second = np.where(nearest[first, 1] == first, nearest[first, 0], nearest[first, 1])
    a, b = left[:, rows[first]], left[:, rows[second]]
    least = min(max(SHARED, SHARED_BY_ONE / math.sqrt(count)), MOST_SHARED)
    return 2 * (a * b).sum(axis=1) >= least * (a * a + b * b).sum(axis=1)


def determined(
    values: np.ndarray, left: np.ndarray, freedom: np.ndarray, conditions: Conditions
) -> np.ndarray:
    """For each variable, given what a fit has `left` of it, and 1 less each row's leverage."""
    shares = np.einsum("ij,ij->i", left, left) / freedom.sum()
    shares /= np.maximum(values.var(axis=1), ROUNDING)
    result = shares <= ROUNDING
    for k in np.flatnonzero(~result & (shares < RESIDUAL_OF_STEPS)):
        result[k] = _is_steps(values[k], conditions)
    if (small := ~result & (shares < SMALL_RESIDUAL)).any():
        result[small] = _shared_by_neighbours(left[small], conditions)
    return result
