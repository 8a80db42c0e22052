"""null="gamma" against lingam's test, at lingam's own bandwidths."""

import pytest
from lingam.hsic import get_kernel_width, hsic_test_gamma
from samples import draw

from fasthsic import hsic_test


@pytest.mark.parametrize("kind", ["normal", "lognormal", "cauchy"])
@pytest.mark.parametrize(("n", "columns"), [(6, 1), (100, 1), (600, 1), (400, 5)])
def test_gamma_matches_lingam(kind, n, columns):
    X = draw(kind, n, columns)
    Y = draw(kind, n, columns, seed=1) + 0.1 * X
    result = hsic_test(X, Y, get_kernel_width(X), get_kernel_width(Y), null="gamma")
    assert (result.statistic, result.pvalue) == pytest.approx(hsic_test_gamma(X, Y), 1e-8, 1e-15)
