"""The conditional test's statistic and null, against whole matrices."""

from types import SimpleNamespace

import numpy as np
import pytest

from fasthsic._methods.independence.leading_products import leading_products
from fasthsic._methods.independence.residual_products import Products, compare, sums_and_covariance
from fasthsic._methods.independence.residuals import Residuals
from fasthsic._methods.independence.row_order import Rows


def test_leading_products_come_by_variance_and_leave_out_the_negligible():
    variances = [np.array([1.0, 10.0]), np.array([1.0, 0.3, 1.1e-4, 0.9e-4])]
    pairs = np.transpose(leading_products(variances, 8)).tolist()
    assert pairs == [[1, 0], [1, 1], [0, 0], [0, 1], [1, 2]]
    assert np.transpose(leading_products(variances, 3)).tolist() == pairs[:3]


def sample(n, factors):
    rng = np.random.default_rng(0)
    x, y = (Residuals(rng.normal(size=(2, n)), rng.uniform(0.3, 1, n), 1.0) for _ in range(2))
    factor = np.vstack([np.ones(n), rng.normal(size=(factors, n))])
    return x, y, SimpleNamespace(factor=factor, variances=np.square(factor).mean(axis=1))


def test_sums_and_their_covariance_allow_for_leverage():
    x, y, given = sample(5000, 1)
    products = np.einsum("in,jn,kn->ijkn", x.features, y.features, given.factor).reshape(8, -1)
    sums, covariance = sums_and_covariance(
        x, y, given, Products(*np.indices((2, 2, 2)).reshape(3, 8))
    )
    np.testing.assert_allclose(sums, products.sum(axis=1))
    np.testing.assert_allclose(covariance, products / np.maximum(x.freedom, y.freedom) @ products.T)


@pytest.mark.parametrize("varies_with_z", [False, True])
def test_the_statistic_is_the_sum_over_the_gram_matrices(varies_with_z):
    x, y, given = sample(200, 2)
    y.features += x.features * (given.factor[1] if varies_with_z else 1)
    factor = given.factor[1:] if varies_with_z else given.factor[:1]
    grams = [rows.T @ rows for rows in (x.features, y.features, factor)]
    expected = np.prod(grams, axis=0).sum() / 199**2
    assert compare(x, y, given, Rows()).statistic == pytest.approx(expected)
