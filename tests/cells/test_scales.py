"""A column's results do not depend on its scale or offset, anywhere in float64's range."""

import numpy as np
import pytest
import selection_oracle as oracle
from scipy import sparse

from fasthsic import hsic_lasso, hsic_screen, nhsic_matrix

N = 120
# Each is exact on whole numbers of up to 1,000 in size.
CHANGES = {
    "a range that overflows": lambda X: np.ldexp(X, 1014),
    "huge and negative": lambda X: np.ldexp(X - 1000, 1013),
    "just over 2^500": lambda X: np.ldexp(X, 491),
    "just under 2^500": lambda X: np.ldexp(X, 490),
    "just over 2^-500": lambda X: np.ldexp(X, -509),
    "just under 2^-500": lambda X: np.ldexp(X, -510),
    "near 1e-308": lambda X: np.ldexp(X, -1030),
    "the least denormals": lambda X: np.ldexp(X, -1074),
    "an offset": lambda X: X + 2.0**52,
    "a huge offset": lambda X: np.ldexp(X + 2.0**52, 970),
    "denormal gaps between normal values": lambda X: np.ldexp(X + 2.0**52, -1070),
}


def unsorted_halves(X):
    """Sparse columns that store each entry as two, which add up to it, in falling order of rows."""
    halves = np.stack([X / 2, X - X / 2], axis=1)[::-1].reshape(2 * N, -1)
    rows = np.tile(np.repeat(np.arange(N)[::-1], 2), X.shape[1])
    starts = 2 * N * np.arange(X.shape[1] + 1)
    return sparse.csc_array((halves.T.ravel(), rows, starts), shape=X.shape)


@pytest.fixture(scope="module")
def problem():
    """Columns in cells, in cells with zeros, in points, and in points with zeros."""
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 1001, size=(N, 4)).astype(float)
    X[rng.random(N) < 0.6, 1] = 0
    X[:, 2], X[:, 3] = rng.choice([-1000, 1, 1000], N), rng.choice([-999, 0, 0, 1000], N)
    return X, X.sum(axis=1) + rng.normal(0, 3000, N)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, unsorted_halves])
@pytest.mark.parametrize("change", CHANGES)
def test_full_kernels(problem, change, store):
    X, y = problem
    changed, kernels = store(CHANGES[change](X)), oracle.design(X)
    oracle.assert_solves(hsic_lasso(changed, y), X, y)
    np.testing.assert_allclose(nhsic_matrix(changed), kernels @ kernels.T, atol=1e-5)
    screen, plain = hsic_screen(changed, y), hsic_screen(X, y)
    np.testing.assert_allclose(screen.statistic, plain.statistic, rtol=1e-6)  # sums in float32
    np.testing.assert_allclose(screen.log_pvalue, plain.log_pvalue, rtol=1e-6)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("change", CHANGES)
def test_blocks(problem, change, store):
    X, y = problem
    result, plain = (hsic_lasso(A, y, block_size=10) for A in (store(CHANGES[change](X)), X))
    np.testing.assert_allclose(result.relevance, plain.relevance, rtol=1e-9)
    np.testing.assert_allclose(result.coef, plain.coef, rtol=0, atol=1e-5)


def test_denormals_are_categories_and_minus_zero_is_zero(problem):
    codes, y = np.arange(N)[:, None] % 3, problem[1]
    X = np.ldexp(codes, -1074)
    X[::6] = -0.0
    oracle.assert_solves(hsic_lasso(X, y, categorical=True), codes, y, [0])


@pytest.mark.parametrize("options", [{}, {"block_size": 10}])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("rows", [0, N - 1, slice(None)])
@pytest.mark.parametrize("rest", [0, 1e308])
def test_values_that_are_not_finite_are_refused_in_a_constant_column(options, value, rows, rest):
    X = np.full((N, 1), float(rest))
    X[rows] = value
    with pytest.raises(ValueError, match=r"(?i)nan|inf|missing"):
        hsic_lasso(X, np.sin(np.arange(N)), **options)
