"""The test of conditional independence."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from fasthsic._input.tables import Table, check_same_length, check_shape, read_table
from fasthsic._methods.independence.pairwise import hsic_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls.distributions import ChiSquareSum, Resampled
from fasthsic._smoothing.coordinates import (
    Coordinates,
    encode,
)
from fasthsic._smoothing.pilot import gaussian_factor
from fasthsic._smoothing.smoothing import Conditions, Smoother
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

LEAST_ROWS = 10
BANDWIDTH = 1.5  # per root of the number of coordinates: about their median distance
MOST_FEATURES = 12
MOST_PRODUCTS = 48
ROWS_AT_ONCE = 2048
# A residual with a smaller mean square than this, on a scale of 1, is rounding error.
EXPLAINED = 1e-12
LEAST_VARIANCE_SHARE = 0.8
CACHE_BYTES = 256 << 20


def _components(rows: np.ndarray, most: int) -> np.ndarray:
    """The leading principal components of centred rows, but for negligible ones."""
    squares, directions, _ = lapack.dsyev(rows @ rows.T)
    kept = np.count_nonzero(squares > max(1e-4 * squares[-1], EXPLAINED * rows.shape[1]))
    return directions.T[::-1][: min(kept, most)] @ rows


class Given:
    """Z: the inputs of the regressions, and a factor of the kernel that weights the products."""

    def __init__(self, table: Table, coordinates: Coordinates) -> None:
        n = len(table)
        check_shape((n,), "with conditioning columns, each argument", LEAST_ROWS)
        self.conditions = Conditions(coordinates, table.codes)
        inputs = self.conditions.versions[-1]
        points = inputs / (BANDWIDTH * math.sqrt(len(inputs)))
        factor = gaussian_factor(points, min(4 + 4 * len(inputs), 20))
        factor = _components(factor - factor.sum(axis=1, keepdims=True) / n, MOST_FEATURES)
        # Half of the trace goes to effects that are the same at every z, half to interactions.
        factor *= math.sqrt(n / (np.vdot(factor, factor) or 1))
        self.factor = np.concatenate([np.ones((1, n)), factor])
        self.variances = np.square(self.factor).sum(axis=1) / n


@dataclass(slots=True)
class Residuals:
    """The kernel features of one variable, less their regression on Z."""

    features: np.ndarray  # (rank, n); of rank 0 if Z determines the variable
    freedom: np.ndarray  # (n,): 1 - leverage
    sigma: float

    @property
    def variances(self) -> np.ndarray:
        return np.square(self.features) @ (1 / self.freedom) / len(self.freedom)


def _residuals(table: Table, given: Given) -> Residuals:
    variable = encode(table)
    if variable.constant:
        return Residuals(variable.scaled, np.ones(len(table)), BANDWIDTH)
    variable = given.conditions.without_steep_lines(variable)
    rows = np.concatenate([variable.scaled, variable.indicators])
    rows[variable.irregular] = variable.logarithmic
    smoother = Smoother(given.conditions, rows)
    left = smoother.left
    freedom = np.maximum(1 - smoother.leverage, 1e-3)
    # Features of a continuous residual vary less with Z than features of the variable itself,
    # and their bandwidth fits the noise, where the evidence lies.
    squares = np.einsum("ij,ij,j->i", left, left, 1 / freedom) / len(freedom)
    continuous = variable.continuous.nonzero()[0]
    rows[continuous] = left[continuous] / np.sqrt(freedom * (squares[continuous, None] + EXPLAINED))
    rows = rows[squares > EXPLAINED]
    if not len(rows):
        return Residuals(rows, freedom, BANDWIDTH)
    sigma = BANDWIDTH * math.sqrt(len(rows))
    factor = gaussian_factor(rows / sigma, min(2 + 4 * len(rows), 24))
    features = _components(smoother.residuals(factor), min(2 + 2 * len(rows), MOST_FEATURES))
    return Residuals(features, freedom, sigma)


def _compare(x: Residuals, y: Residuals, given: Given) -> HSICTestResult:
    """Test whether the row-wise products of the three sets of features have mean 0."""
    n, sigmas = len(x.freedom), (x.sigma, y.sigma)
    if not len(x.features) or not len(y.features):
        return HSICTestResult.under(Resampled(np.empty(0)), 0.0, "spectral", sigmas, 0)
    a, b, c = x.variances, y.variances, given.variances
    variances = (a[:, None] * b)[:, :, None] * c
    chosen = np.argsort(-variances, axis=None)[: min(MOST_PRODUCTS, n // 3)]
    i, j, k = np.unravel_index(chosen, variances.shape)
    # A residual's variance is short by 1 - leverage, a product's by the square of that, and the
    # variance of their sum only by its first power.
    inflation = np.maximum(x.freedom, y.freedom) ** -0.5
    sums, covariance = np.zeros(len(i)), np.zeros((len(i), len(i)))
    for start in range(0, n, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        products = x.features[i, part]
        products *= y.features[j, part]
        products *= given.factor[k, part]
        sums += products.sum(axis=1)
        products *= inflation[part]
        covariance += products @ products.T
    # Two rare events that never coincide leave no trace of their variance in the products.
    floor = variances[i, j, k] * (LEAST_VARIANCE_SHARE * np.minimum(x.freedom, y.freedom).sum())
    covariance.flat[:: len(i) + 1] = np.maximum(covariance.diagonal(), floor)
    statistic = float(sums @ sums) / (n - 1) ** 2
    weights = lapack.dsyev(covariance.T, compute_v=False)[0] / (n - 1) ** 2
    null = ChiSquareSum(weights, np.ones(len(weights)))
    return HSICTestResult.under(null, statistic, "spectral", sigmas, max(len(a), len(b)))


def _given(table: Table) -> Given | None:
    """None if every column is constant."""
    coordinates = encode(table)
    return None if coordinates.constant else Given(table, coordinates)


def _is_empty(Z: Any) -> bool:
    if isinstance(Z, list | tuple):
        return not Z
    shape: tuple[int, ...] = getattr(Z, "shape", ())
    return len(shape) in (1, 2) and shape[-1] == 0


@serial_blas
def conditional_hsic_test(X: ArrayLike, Y: ArrayLike, Z: ArrayLike | None) -> HSICTestResult:
    """Test whether X and Y are independent given Z.

    Gaussian kernel features of X and of Y are each regressed on Z, by kernel ridge regression with
    bandwidths and a ridge chosen from the data. With Rx and Ry the Gram matrices of the residuals,
    the statistic is ``sum(Rx * Ry * (1 + Kz)) / (n - 1)^2``, kept to its 48 leading components. Kz,
    a centred kernel on Z, lets it see effects whose sign depends on Z. The null is a weighted sum
    of chi-squares. Time and memory are linear in n, and nothing is random.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least ten paired samples, one to a row: numbers in any units, class labels, or a data
        frame of both.
    Z : array_like of shape (n,) or (n, columns), or None
        Likewise. If it is None, has no columns or is constant, the result is ``hsic_test(X, Y)``.

    Returns
    -------
    HSICTestResult
        `sigma_x` and `sigma_y` are on the scale of standardised residuals, and `n_basis` is the
        larger of the two residuals' ranks. If X or Y is constant, or is constant within Z's
        classes, the statistic is 0 and the p-value 1.

    Notes
    -----
    No test of conditional independence holds its level on all data. This one needs Z's effect on
    at least one of X and Y to be learnable from n rows.

    References
    ----------
    Zhang, Peters, Janzing and Schoelkopf (2011), Kernel-based conditional independence test and
    application in causal discovery.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> x, y = z**2 + a, abs(z) + b
    >>> fasthsic.hsic_test(x, y).pvalue < 1e-6
    True
    >>> fasthsic.conditional_hsic_test(x, y, z).pvalue > 0.05
    True
    """
    if Z is None or _is_empty(Z):
        return hsic_test(X, Y)
    x, y, z = read_table(X, "X"), read_table(Y, "Y"), read_table(Z, "Z")
    check_same_length(X=len(x), Y=len(y), Z=len(z))
    if (given := _given(z)) is None:
        return hsic_test(X, Y)
    return _compare(_residuals(x, given), _residuals(y, given), given)


@stored
class ColumnTests:
    """`conditional_hsic_test` among the columns of one array, reusing recent regressions."""

    def __init__(self, data: np.ndarray, cache_bytes: int = CACHE_BYTES) -> None:
        n = len(read_table(data, "data"))
        self._data, self._cache_bytes = data, cache_bytes

        # Half of the budget each. A sample takes 5 numbers of residuals, and with a few
        # conditioning columns at most 48 of a Given.
        @lru_cache(max(cache_bytes // (2 * 8 * 48 * n), 1))
        def given(columns: tuple[int, ...]) -> Given | None:
            return _given(read_table(data[:, columns], "data")) if columns else None

        @lru_cache(cache_bytes // (2 * 8 * 5 * n))
        def residuals(column: int, columns: tuple[int, ...]) -> Residuals:
            conditions = given(columns)
            assert conditions is not None
            return _residuals(read_table(data[:, column], "data"), conditions)

        self.given, self.residuals = given, residuals

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, int]]:
        return ColumnTests, (self._data, self._cache_bytes)

    @serial_blas
    def test(self, x: int, y: int, columns: tuple[int, ...]) -> HSICTestResult:
        if (given := self.given(columns)) is None:
            return hsic_test(self._data[:, x], self._data[:, y])
        return _compare(self.residuals(x, columns), self.residuals(y, columns), given)
