"""Wild values and many categories, in the functions that work column by column."""

import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from scipy import sparse

from fasthsic import compat, hsic_lasso, hsic_screen, nhsic_matrix
from fasthsic._gram import routes
from fasthsic.sklearn import hsic_scores

pytestmark = pytest.mark.filterwarnings("ignore:.*features were asked for")


@pytest.mark.parametrize("route", [routes.Route.FACTORS, routes.Route.CELLS])
@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_wild_columns_and_targets_match_the_definition(store, route):
    rng, n = np.random.default_rng(0), 150
    X = rng.normal(size=(n, 7))
    X[:, 1], X[:, 2] = rng.binomial(2, 0.3, n), X[:, 2] * (rng.random(n) < 0.3)
    y = X[:, :6].sum(axis=1)
    X[:9, :3], X[:, 3:5] = -127, X[:, 3:5].round() + np.array([0, 100])
    X[:, 5] += 100
    X[20:60, 4:6] = 0  # the zeros that are not stored are the wild ones
    X[:10, 3], X[:10, 6] = [200, 201, 203, -300, -1e9] * 2, [1e2, 1e3, 1e4, 1e5, 1e36] * 2
    y[5:15] = -9999
    kernels = oracle.design(X)
    with routes.forced(route):
        result, screen = hsic_lasso(store(X), y), hsic_screen(store(X), y)
        np.testing.assert_allclose(nhsic_matrix(store(X)), kernels @ kernels.T, atol=1e-5)
    oracle.assert_solves(result, X, y)
    np.testing.assert_allclose(screen.statistic, result.relevance, **oracle.BINNED)
    for found in (result, screen, hsic_lasso(store(X), y, block_size=10)):
        np.testing.assert_allclose(found.sigma, [*map(oracle.sigma, X.T)])
    assert result.sigma.max() < 1.2


@pytest.mark.parametrize("wild", [-9999, -127, 1e36])
@pytest.mark.parametrize("cells", [1, 2, 20])
def test_a_feature_with_wild_cells_comes_first(cells, wild):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 200))
    y = X[:, 0] ** 2 + 0.3 * rng.normal(size=200)
    X[:cells, 0] = wild
    assert hsic_lasso(X, y).selected[0] == hsic_lasso(X, y, block_size=20).selected[0] == 0
    assert hsic_screen(X, y).log_pvalue.argmin() == hsic_scores(X, y)[0].argmax() == 0


def test_a_code_for_missing_genotypes_costs_little():
    rng = np.random.default_rng(2)
    calls = rng.binomial(2, 0.3, 1000).astype(np.int8)
    y, coded = 0.5 * calls + rng.normal(size=1000), np.where(np.arange(1000) < 20, -127, calls)
    clean, found = (hsic_screen(x.astype(np.int8), y).log_pvalue[0] for x in (calls, coded))
    assert found < 0.85 * clean


def test_a_shared_wild_row_is_no_dependence():
    X = np.random.default_rng(3).normal(size=(2000, 2))
    X[0] = -9999
    assert nhsic_matrix(X)[0, 1] < 0.01


def test_real_minorities_and_tails_keep_their_deviation():
    rng, shape = np.random.default_rng(4), (400, 100)
    for X in [
        rng.binomial(2, 0.01, shape),
        rng.poisson(rng.gamma(0.5, 0.2, shape)),
        rng.lognormal(size=shape),
        np.where(rng.random(shape) < 0.05, rng.normal(100, 10, shape), rng.normal(1, 0.3, shape)),
    ]:
        np.testing.assert_allclose(hsic_screen(X, rng.normal(size=400)).sigma, X.std(axis=0))


@pytest.mark.parametrize("B", [0, 20])
def test_compat_keeps_the_plain_deviation(B):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(200, 4))
    y = X[:, 0] ** 2
    X[:20, 0] = -9999
    model = compat.HSICLasso()
    model.input(X, y)
    model.regression(2, B=B, max_neighbors=1)
    assert model.Xty[0, 0] < hsic_lasso(X, y, 1, block_size=B or None).relevance[0] / 3


@pytest.mark.parametrize("options", [{}, {"block_size": 20}, {"n_basis": 8}])
def test_noise_gains_nothing_from_many_categories(options):
    rng, found = np.random.default_rng(6), 0
    for _ in range(20):
        X = pd.DataFrame({k: pd.Categorical(rng.integers(100, size=300)) for k in "abc"})
        X["x"] = rng.normal(size=300)
        y = (0.5 if "block_size" in options else 0.3) * X["x"] + rng.normal(size=300)
        found += hsic_lasso(X, y, 1, **options).names == ["x"]
    assert found >= 18


def test_a_real_effect_of_many_categories_is_kept():
    rng = np.random.default_rng(7)
    X = np.column_stack([rng.integers(50, size=(400, 20)), rng.normal(size=(400, 20))])
    y, options = (
        rng.normal(size=50)[X[:, 3].astype(int)] + rng.normal(size=400),
        {"categorical": range(20)},
    )
    result = hsic_lasso(X, y, "auto", **options)
    assert result.selected[0] == 3 == hsic_scores(X, y, **options)[0].argmax()
    assert result.neighbors.shape[1] == 10
