import numpy as np
import pandas as pd
import pytest
from samples import draw
from scipy import sparse

from fasthsic import hsic, hsic_lasso, hsic_test, median_sigma, nhsic, nystrom_factor

x = draw("normal", 40)[:, 0]
y = x**2


def with_entry(value, dtype=float):
    X = draw("normal", 40, 3).astype(dtype)
    X[7, 2] = value
    return X


@pytest.mark.parametrize("n", [40, 500])
@pytest.mark.parametrize("columns", [1, 2])
def test_constant_variable(n, columns):
    constant, other = np.full((n, columns), 0.1), draw("normal", n)
    for unbiased in (False, True):
        assert hsic(constant, other, unbiased=unbiased) == 0
        assert nhsic(other, constant, unbiased=unbiased) == 0
    assert not nystrom_factor(constant).any()


@pytest.mark.parametrize("n", [40, 500, 3000])
def test_one_nonzero_value_has_no_unbiased_nhsic(n):
    assert nhsic(np.arange(n) == 3, draw("normal", n), unbiased=True) == 0


def test_mostly_tied_values_use_the_nonzero_median():
    assert median_sigma(np.repeat([0, 1], [50, 200])) == 1


@pytest.mark.parametrize("scale", [1e-200, 1e-4, 1e4, 1e200])
@pytest.mark.parametrize(("n", "columns"), [(40, 1), (500, 1), (40, 3), (40, 50)])
def test_units_do_not_matter(scale, n, columns):
    X = draw("normal", n, columns)
    assert hsic(X * scale, X**2 / scale) == pytest.approx(hsic(X, X**2), rel=1e-12)


@pytest.mark.parametrize("wild", [-9999e6, 9.97e36, -1.7e308])
@pytest.mark.parametrize("row", [0, 7])
def test_a_fill_value_is_one_far_row(wild, row):
    X = draw("normal", 400, 2)
    target, far, filled = X[:, 0] ** 2, X.copy(), X.copy()
    far[row], filled[row] = 1e4, wild
    for columns in (1, 2):
        near_enough = hsic(far[:, :columns], target)
        assert hsic(filled[:, :columns], target) == pytest.approx(near_enough, rel=1e-9)
        assert hsic_test(filled[:, :columns], target).pvalue < 1e-9
    expected = hsic_lasso(X, far[:, 0], 1).relevance
    np.testing.assert_allclose(hsic_lasso(X, filled[:, 0], 1).relevance, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32, np.float16, ">f8", object])
def test_dtypes(dtype):
    X = np.abs(draw("normal", 40, 2) * 40).round().astype(dtype)
    X[::3] = 0
    assert hsic(X, y) == hsic(X.astype(float), y)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        sparse.csr_array,
        sparse.csc_matrix,
        np.ma.masked_invalid,
    ],
)
def test_containers(convert):
    X = draw("zeros", 40, 3)
    assert hsic(convert(X), y) == hsic(X, y)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical])
def test_labels_get_the_delta_kernel(convert):
    labels = convert(["high" if value > 0.5 else "low" for value in y])
    assert hsic(x, labels) == pytest.approx(hsic(x, y > 0.5, kernel_y="delta"), rel=1e-12)


@pytest.mark.parametrize(
    ("X", "options", "error", "message"),
    [
        (with_entry(np.nan), {}, ValueError, "X has NaN.* row 7, column 2"),
        (with_entry(-np.inf), {}, ValueError, "X has infinity at row 7, column 2"),
        (with_entry(None, object), {}, ValueError, "missing.* row 7, column 2"),
        (with_entry(pd.NA, object), {}, ValueError, "missing.* row 7, column 2"),
        (with_entry("n/a", object), {}, ValueError, r"column 2 of X \('n/a'\), from row 7"),
        (np.ma.masked_equal(with_entry(9), 9), {}, ValueError, "masked.* row 7, column 2"),
        (pd.DataFrame({"age": with_entry(np.nan)[:, 2]}), {}, ValueError, "row 7, column 'age'"),
        (["a"] * 39 + [np.nan], {}, ValueError, "missing.* row 39"),
        (pd.Categorical(["a"] * 39 + [None]), {}, ValueError, "missing.* row 39"),
        (x + 1j, {}, TypeError, "X holds complex"),
        (np.arange(40).astype("M8[D]"), {}, TypeError, "dates or times in column 0 of X"),
        (x[:39], {}, ValueError, "X has 39, Y has 40"),
        (x[:1], {}, ValueError, "X needs at least 2 rows"),
        (x[:3], {"unbiased": True}, ValueError, "X needs at least 4 rows"),
        (x.reshape(10, 2, 2), {}, ValueError, "X must be 1-D or 2-D"),
        (np.empty((40, 0)), {}, ValueError, "X has no columns"),
        ([[1, 2], [3]], {}, ValueError, "X is not a rectangular array"),
        (x, {"sigma_x": 0}, ValueError, "sigma_x must be positive"),
        (x, {"sigma_y": np.nan}, ValueError, "sigma_y must be positive"),
        (x, {"sigma_x": "wide"}, TypeError, "sigma_x must be a number"),
        (x, {"sigma_x": 1, "kernel_x": "linear"}, ValueError, "no bandwidth"),
        (x, {"kernel_y": "rbf"}, ValueError, "kernel_y must be one of"),
        (x, {"n_basis": 0}, ValueError, "n_basis must be at least 1"),
        (x, {"n_basis": 2.5}, TypeError, "n_basis must be an integer"),
        (x, {"unbiased": "yes"}, TypeError, "unbiased must be True or False"),
        (["a", "b"] * 20, {"kernel_x": "gaussian"}, TypeError, "X holds class labels"),
        (x, {"kernel_x": "precomputed"}, ValueError, "must be square"),
        (np.tri(40), {"kernel_x": "precomputed"}, ValueError, "must be symmetric"),
    ],
)
def test_bad_input(X, options, error, message):
    with pytest.raises(error, match=message):
        hsic(X, y, **options)


def test_a_factor_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="the limit is"):
        nystrom_factor(np.arange(1e6), 1.0, n_basis=900_000)
