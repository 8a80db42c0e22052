"""hsic_gam and hsic_test_gamma against the definition, and on the inputs that break them."""

import dense
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from fresh import run_python
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import DRAWS, draw

from fasthsic.compat import hsic_gam, hsic_test_gamma

x = draw("normal", 250)[:, 0]
y = x**2 / 4 + draw("normal", 250, seed=1)[:, 0]
each_test = pytest.mark.parametrize(
    "test", [hsic_gam, hsic_test_gamma, lambda X, Y: hsic_test_gamma(X, Y, "scott")]
)


def median_gram(X, first_rows=None):
    squares = dense.distances(X[:first_rows]) ** 2
    return dense.gram(X, np.sqrt(np.median(squares[squares > 0]) / 2))


def statistic_and_null(K, L):
    n = len(K)
    products, apart = dense.centre(K) * dense.centre(L), ~np.eye(n, dtype=bool)
    mean = (1 - K[apart].mean()) * (1 - L[apart].mean()) / n
    variance = (products[apart] ** 2).mean() * 2 * (n - 4) * (n - 5)
    variance /= n * (n - 1) * (n - 2) * (n - 3)
    null = scipy.stats.gamma(float(mean**2 / variance), scale=float(n * variance / mean))
    return float(products.sum() / n), null


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(DRAWS)), st.integers(40, 400), st.integers(1, 3))
def test_the_definitions(kind, n, columns):
    X = draw(kind, n, columns, seed=2)
    Y = draw("normal", n, seed=1) + 0.2 * np.sin(X[:, :1])
    statistic, null = statistic_and_null(median_gram(X), median_gram(Y))
    assert_allclose(hsic_gam(X, Y, 0.05), (statistic, null.isf(0.05)), rtol=1e-9)
    assert_allclose(hsic_gam(X, Y)[1], null.median(), rtol=1e-9)
    statistic, null = statistic_and_null(median_gram(X, 100), median_gram(Y, 100))
    assert_allclose(hsic_test_gamma(X, Y), (statistic, null.sf(statistic)), rtol=1e-9)


def test_a_rule_of_thumb_gives_each_column_its_own_bandwidth():
    X = np.column_stack([x, 1000 * y])
    widths = 0.9 * np.minimum(X.std(axis=0, ddof=1), scipy.stats.iqr(X, axis=0) / 1.349) / 250**0.2
    statistic, null = statistic_and_null(dense.gram(X / widths, 1), dense.gram(x, widths[0]))
    assert_allclose(hsic_test_gamma(X, x, "silverman"), (statistic, null.sf(statistic)), rtol=1e-9)


@each_test
def test_units_offsets_and_containers_change_nothing(test):
    for data in [(x + 1e8, y), (x * 1e-4, y * 1e4), (list(x), pd.DataFrame({"y": y}))]:
        assert_allclose(test(*data), test(x, y), rtol=1e-6)


@each_test
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32])
def test_narrow_dtypes(test, dtype):
    narrow = (100 * (x > 0) + 20 * (x > 1)).astype(dtype)
    assert test(narrow, y) == test(narrow.astype(float), y)


@each_test
def test_text_is_classes(test):
    assert test(np.where(x > 0, "a", "b"), y)[0] > 0


def test_a_constant_is_independent_of_everything():
    for rule in ("mdbs", "scott"):
        assert hsic_test_gamma(np.full(250, 0.1), y, rule) == (0, 1)
    assert hsic_gam(x, np.ones((250, 2))) == (0, np.inf)


@pytest.mark.parametrize("zeros", [50, 120])
def test_runs_of_one_value(zeros):
    steps = (np.arange(250) >= zeros) * 1.0
    statistic, null = statistic_and_null(median_gram(steps), median_gram(y, 100))
    assert_allclose(hsic_test_gamma(steps, y), (statistic, null.sf(statistic)), rtol=1e-9)


@each_test
def test_bad_data(test):
    with pytest.raises(ValueError, match=r"Y has NaN .* row 200, column 0"):
        test(x, np.where(np.arange(250) == 200, np.nan, y))
    with pytest.raises(ValueError, match="at least 6 rows"):
        test(x[:5], y[:5])
    with pytest.raises(ValueError, match="X has 250, Y has 9"):
        test(x, y[:9])


def test_bad_options():
    with pytest.raises(ValueError, match="bw_method must be one of"):
        hsic_test_gamma(x, y, "Scott")
    with pytest.raises(ValueError, match=r"alph .* below 1"):
        hsic_gam(x, y, 5)


def test_importing_compat_needs_no_extra():
    loaded = run_python("import sys, fasthsic.compat; print(*sys.modules)").stdout.split()
    assert "fasthsic.compat" in loaded
    assert not {"pandas", "matplotlib", "sklearn", "lingam"} & set(loaded)
