import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from fasthsic import hsic
from fasthsic.sklearn import HSICRegressor

NOISES = {
    "gaussian": lambda rng, n: rng.normal(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "t2": lambda rng, n: rng.standard_t(2, n),
}
KERNELS = ["linear", "gaussian"]


def linear_data(n=300, noise="exponential", seed=0, columns=5):
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(n, columns)), rng.normal(size=columns)
    return X, X @ slopes + NOISES[noise](rng, n), slopes


@parametrize_with_checks([HSICRegressor(), HSICRegressor("gaussian", n_components=20)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("noise", "most"), [("exponential", 0.85), ("t2", 0.7), ("gaussian", 1.5)])
def test_coefficient_error_beside_least_squares(noise, most):
    errors = np.zeros(2)
    for seed in range(12):
        X, y, slopes = linear_data(500, noise, seed)
        for index, model in enumerate([HSICRegressor(), LinearRegression()]):
            errors[index] += np.linalg.norm(model.fit(X, y).coef_ - slopes)
    assert errors[0] < most * errors[1]


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_fit_lowers_dependence_and_restores_the_intercept(kernel):
    X, y, _ = linear_data(noise="t2", columns=2)
    residual = y + 7 - HSICRegressor(kernel).fit(X, y + 7).predict(X)
    start = y - HSICRegressor(kernel, tol=1e9).fit(X, y).predict(X)
    assert hsic(X, residual, 1.5, 1.5) < hsic(X, start, 1.5, 1.5)
    assert abs(residual.mean()) < 1e-7


def test_nystrom_factors_give_nearly_the_exact_fit():
    X, y, _ = linear_data(1000)
    exact, start = HSICRegressor().fit(X, y).coef_, LinearRegression().fit(X, y).coef_
    approximate = HSICRegressor(n_basis=100).fit(X, y).coef_
    assert 0 < np.linalg.norm(approximate - exact) < 0.05 * np.linalg.norm(start - exact)


@pytest.mark.parametrize("frequency", [0.3, 2, 8])
def test_an_expansion_finds_its_own_width(frequency):
    rng = np.random.default_rng(0)
    X, grid = rng.uniform(-2, 2, (400, 1)), np.linspace(-1.9, 1.9, 5000)[:, None]
    y = np.sin(frequency * X[:, 0]) + 0.2 * (rng.exponential(size=400) - 1)
    model = pickle.loads(pickle.dumps(HSICRegressor("gaussian").fit(X, y)))
    assert np.std(model.predict(grid) - np.sin(frequency * grid[:, 0])) < 0.06
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_ridge_term_shrinks_the_fit(kernel):
    X, y, _ = linear_data(columns=2)
    free, held = (HSICRegressor(kernel, alpha=alpha).fit(X, y) for alpha in (1.0, 1e7))
    assert held.alpha_ == 1e7 and held.predict(X).std() < 0.1 * free.predict(X).std()


@pytest.mark.parametrize("kernel", KERNELS)
def test_units_offsets_and_row_order_do_not_matter(kernel):
    X, y, _ = linear_data(columns=3)
    expected = HSICRegressor(kernel).fit(X, y).predict(X)
    other = X * [1e-150, 1e150, 1] + [0, 0, 1e6]
    found = HSICRegressor(kernel).fit(other[::-1], 1e4 * y[::-1] + 1e8).predict(other)
    np.testing.assert_allclose((found - 1e8) / 1e4, expected, atol=1e-5)


@pytest.mark.parametrize("cells", [1, 30])
@pytest.mark.parametrize("value", [-999, 1e36])
def test_wild_cells_reach_neither_the_slopes_nor_the_intercept(value, cells):
    X, y, _ = linear_data(columns=2)
    expected = HSICRegressor().fit(X[2 * cells :], y[2 * cells :])
    X[:cells, 0], y[cells : 2 * cells] = value, value
    found = HSICRegressor().fit(X, np.column_stack([y, y]))
    np.testing.assert_allclose(found.coef_, [expected.coef_] * 2, rtol=1e-9)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=1e-9)


@pytest.mark.parametrize("rows", [299, 300])
def test_wild_cells_in_half_of_the_rows(rows):
    X, y, slopes = linear_data(600, columns=10)
    X[np.arange(rows), np.arange(rows) % 10] = -9999
    model = HSICRegressor().fit(X, y)
    assert np.abs(model.coef_ - slopes).max() < 0.2 and abs(model.intercept_ - 1) < 0.2


def test_a_slip_that_only_the_residual_shows_does_not_reach_the_intercept():
    X, _, _ = linear_data(columns=1)
    y = 1e4 * X[:, 0] + np.random.default_rng(1).normal(size=300)
    y[0] += 3000
    assert abs(HSICRegressor().fit(X, y).intercept_) < 0.2


def test_an_expansion_fits_a_wild_code_apart_from_the_rest():
    x, noise = np.random.default_rng(0).uniform(-2, 2, (2, 400))
    y = np.sin(2 * x) + 0.1 * noise
    x[:20], y[:20], y[20] = -9999, 2 + 0.1 * noise[:20], 1e36
    found = HSICRegressor("gaussian").fit(x[:, None], y).predict([[-9999], [0], [np.pi / 4]])
    np.testing.assert_allclose(found, [2, 0, 1], atol=0.1)


def test_a_fit_that_would_inflate_the_residuals_stays_at_its_start():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=500)
    y = (x > np.quantile(x, 0.9)) + 0.01 * rng.normal(size=500)
    with pytest.warns(ConvergenceWarning, match="inflating"):
        model = HSICRegressor().fit(x[:, None], y)
    assert model.coef_ == pytest.approx(LinearRegression().fit(x[:, None], y).coef_)


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert HSICRegressor(max_iter=1).fit(*linear_data()[:2]).n_iter_ == 1


def test_constant_and_duplicated_columns():
    X, y, _ = linear_data(columns=2)
    model = HSICRegressor().fit(np.column_stack([X, X[:, 0], np.full(300, 5.0)]), y)
    first, _, copy, constant = model.coef_
    assert constant == 0 and first == pytest.approx(copy)
    assert first + copy == pytest.approx(HSICRegressor().fit(X, y).coef_[0], abs=0.03)


@pytest.mark.parametrize("kernel", KERNELS)
def test_constant_inputs_or_targets_predict_the_mean(kernel):
    X, y, _ = linear_data(30)
    assert (HSICRegressor(kernel).fit(X, np.full(30, 5.0)).predict(X) == 5).all()
    assert HSICRegressor(kernel).fit(0 * X, y).predict(X) == pytest.approx(y.mean())


@pytest.mark.parametrize("shape", [(50, 3), (10, 40)])
def test_an_exact_fit_is_kept(shape):
    X, _, slopes = linear_data(shape[0], columns=shape[1])
    assert HSICRegressor().fit(X, X @ slopes + 3).predict(X) == pytest.approx(X @ slopes + 3)


def test_frames_sparse_matrices_and_several_targets():
    X, y, _ = linear_data(100)
    single = HSICRegressor().fit(pd.DataFrame(X, columns=list("abcde")), pd.Series(y))
    double = HSICRegressor().fit(sparse.csr_array(X), np.column_stack([y, -2 * y]))
    np.testing.assert_allclose(double.coef_, [single.coef_, -2 * single.coef_], rtol=1e-7)
    np.testing.assert_allclose(double.predict(X), X @ double.coef_.T + double.intercept_)


def test_the_same_bits_at_any_thread_count():
    X, y, _ = linear_data(4000)
    with threadpool_limits(1):
        expected = HSICRegressor().fit(X, y).coef_
    with threadpool_limits(3):
        assert (HSICRegressor().fit(X, y).coef_ == expected).all()


def test_bad_input_is_named():
    X, y, _ = linear_data(20)
    with pytest.raises(ValueError, match="X has a masked"):
        HSICRegressor().fit(np.ma.masked_greater(X, 1), y)
    with pytest.raises(ValueError, match="y has infinity at row 3"):
        HSICRegressor().fit(X, np.where(np.arange(20) == 3, np.inf, y))
    for option, value in [("kernel", "rbf"), ("alpha", -1), ("n_basis", 0), ("max_iter", 0)]:
        with pytest.raises(ValueError, match=f"{option} must"):
            HSICRegressor(**{option: value}).fit(X, y)
