"""Gaussian kernels straight from two small arrays of ordinary numbers, for measures and losses.

At that size, reading tables, building kernels and limiting BLAS take longer than the arithmetic:
without this, `hsic` of 100 rows or a loss of 32 takes 1.6 to 1.8 times as long. Whatever needs a
closer look is left to the general route, which also words the errors.
"""

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import measure_bandwidth
from fasthsic._gram.kernel import SAFE_GAP
from fasthsic._gram.quantiles import distances_between
from fasthsic._gram.terms import LEAST_UNBIASED_ROWS
from fasthsic._input.arrays import check_memory
from fasthsic._native.tiles.differences import Differences
from fasthsic._native.tiles.gram import MOST_DIRECT_COLUMNS, Gram, gaussian_if_ordinary


def _small_gaussian(array: np.ndarray, sigma: object, name: str) -> Gram | None:
    n = len(array)
    if array.dtype.char not in "fd" or not 0 < array.size <= n * MOST_DIRECT_COLUMNS:
        return None
    if array.base is not None:
        check_memory(array, name)
    rows = np.ascontiguousarray(array, np.float64).reshape(n, -1)
    if (gram := gaussian_if_ordinary(rows)) is None:
        return None
    if sigma is None:
        ranked = distances_between(gram) if rows.size > n else Differences(_sorted(rows))
        sigma = measure_bandwidth(ranked, n)
    if not (isinstance(sigma, float) and 1 / SAFE_GAP < sigma < SAFE_GAP):
        return None
    gram.set_bandwidth(sigma)
    return gram


def _sorted(column: np.ndarray) -> np.ndarray:
    ordered = column.flatten()
    ordered.sort()
    return ordered


def small_gaussians(
    X: object, Y: object, sigmas: tuple[object, object], job: routes.Job
) -> tuple[Gram, Gram] | None:
    """From unchecked arguments; None unless they are floats, in few columns and rows."""
    if not (type(X) is np.ndarray and type(Y) is np.ndarray and 0 < X.ndim < 3 and 0 < Y.ndim < 3):
        return None
    if not (LEAST_UNBIASED_ROWS <= len(X) == len(Y) and routes.is_short(len(X), job)):
        return None
    left = _small_gaussian(X, sigmas[0], "X")
    right = left and _small_gaussian(Y, sigmas[1], "Y")
    return (left, right) if left and right else None
