"""Gaussian kernels and their measures, straight from two small arrays of ordinary numbers.

At that size, reading tables, building kernels and limiting BLAS would take longer than the
arithmetic. Whatever needs a closer look is left to the general route, which also words the errors.
"""

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import measure_bandwidth
from fasthsic._gram.kernel import SAFE_GAP
from fasthsic._gram.quantiles import distances_between
from fasthsic._gram.terms import LEAST_UNBIASED_ROWS, short_estimate
from fasthsic._input.arrays import check_memory
from fasthsic._native.tiles.differences import Differences
from fasthsic._native.tiles.gram import MOST_DIRECT_COLUMNS, Gram
from fasthsic._native.tiles.small_inputs import plain_gaussian


def _small_gaussian(array: np.ndarray, sigma: float | None) -> Gram | None:
    n = len(array)
    if array.dtype.kind not in "biuf" or not 0 < array.size <= n * MOST_DIRECT_COLUMNS:
        return None
    rows = np.ascontiguousarray(array, np.float64).reshape(n, -1)
    if (gram := plain_gaussian(rows)) is None:
        return None
    if sigma is None:
        ranked = distances_between(gram) if rows.size > n else Differences(np.sort(rows[:, 0]))
        sigma = measure_bandwidth(ranked, n)
    if not 1 / SAFE_GAP < sigma < SAFE_GAP:
        return None
    gram.set_bandwidth(sigma)
    return gram


def small_gaussians(
    x: np.ndarray, y: np.ndarray, sigmas: tuple[float | None, float | None], most_rows: float
) -> tuple[Gram, Gram] | None:
    """Under checked sigmas; None unless there are few columns, and fewer rows than `most_rows`."""
    if not (x.ndim and y.ndim and LEAST_UNBIASED_ROWS <= len(x) == len(y) < most_rows):
        return None
    left = _small_gaussian(x, sigmas[0])
    right = left and _small_gaussian(y, sigmas[1])
    return (left, right) if left and right else None


def small_measure(
    X: object, Y: object, sigmas: tuple[object, object], normalised: bool
) -> float | None:
    """The biased estimate, for two short columns of floats; else None."""
    columns, widths = [], []
    for name, array, sigma in (("X", X, sigmas[0]), ("Y", Y, sigmas[1])):
        if type(array) is not np.ndarray or array.dtype != np.float64 or not 0 < array.ndim < 3:
            return None
        if not (
            LEAST_UNBIASED_ROWS <= (n := array.size) == len(array) and routes.suits_short_columns(n)
        ):
            return None
        if array.base is not None:
            check_memory(array, name)
        ordered = array.flatten()
        ordered.sort()  # NaN comes last
        least, greatest = ordered.item(0), ordered.item(-1)
        if not (least < greatest and 1 / SAFE_GAP < max(greatest, -least) < SAFE_GAP):
            return None
        if sigma is None:
            sigma = measure_bandwidth(Differences(ordered), n)
        if not (isinstance(sigma, float) and 0 < sigma < SAFE_GAP):
            return None
        columns.append(array.ravel())
        widths.append(sigma)
    return short_estimate(columns, widths, normalised) if len(columns[0]) == n else None
