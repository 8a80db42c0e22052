"""Covariates remove confounding, in selection and in the screen."""

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from scipy import sparse

from fasthsic import hsic_lasso, hsic_screen

EFFECTS = {
    "linear": lambda c, signal: 2 * c + signal,
    "curved": lambda c, signal: 2 * np.sin(2 * c) + c**2 + signal,
    "two classes": lambda c, signal: 2 * c + signal > 1,
    "four classes": lambda c, signal: np.digitize(2 * c + signal, [-2, 0, 2]),
    "two quantities": lambda c, signal: np.column_stack([2 * c + signal, c**2 - signal[::-1]]),
    "a wild value": lambda c, signal: np.append(-9999, (2 * c + signal)[1:]),
}


def confounded(effect, n=500, seed=0):
    """Column 0 is the true feature; the first of ten covariates drives y and columns 1 to 50."""
    rng = np.random.default_rng(seed)
    C, X = rng.normal(size=(n, 10)), rng.normal(size=(n, 200))
    X[:, 1:51] = C[:, :1] + X[:, 1:51] / 2
    return X, EFFECTS[effect](C[:, 0], 0.8 * X[:, 0] + rng.normal(size=n)), C


def assert_only_first_is_found(X, y, C, suspects=slice(1, 51), **options):
    assert np.median(hsic_screen(X, y, **options).pvalue[suspects]) < 1e-3
    screen = hsic_screen(X, y, covariates=C, **options)
    assert screen.pvalue[0] < 1e-4 and (screen.pvalue[suspects] < 0.05).mean() <= 0.12
    lasso = hsic_lasso(X, y, 2, covariates=C, **options)
    assert lasso.selected[0] == 0 and lasso.neighbors.shape == (2, 10)
    np.testing.assert_allclose(lasso.relevance, screen.statistic, rtol=0, atol=1e-9)


@pytest.mark.parametrize("effect", EFFECTS)
def test_ten_covariates(effect):
    assert_only_first_is_found(*confounded(effect))


@pytest.mark.parametrize("effect", ["curved", "four classes"])
@pytest.mark.parametrize("options", [{"block_size": 50}, {"n_basis": 8}])
def test_other_estimators(effect, options):
    X, y, C = confounded(effect)
    assert hsic_lasso(X, y, 1, covariates=C, **options).selected.tolist() == [0]


def test_one_covariate_in_any_form_and_unit():
    X, y, C = confounded("curved")
    expected = hsic_screen(X, y, covariates=C[:, :1]).statistic
    padded = pd.DataFrame({"c": 1e6 + 1e3 * C[:, 0], "constant": 5.0, "site": "a"})
    for form in (C[:, 0], C[:, 0].tolist(), pd.Series(C[:, 0]), padded):
        np.testing.assert_allclose(
            hsic_screen(X, y, covariates=form).statistic, expected, atol=1e-3
        )
    assert (hsic_screen(X, y, covariates=np.ones(500)).pvalue == hsic_screen(X, y).pvalue).all()


@pytest.mark.parametrize("classes", [3, 200])
def test_classes_against_the_regression_written_out(classes):
    rng, n = np.random.default_rng(1), 600
    X, batch = rng.normal(size=(n, 12)) * (rng.random((n, 12)) < 0.2), rng.integers(0, 4, n)
    y = np.unique((rng.integers(0, classes, n) + batch * classes // 3), return_inverse=True)[1]
    Y, Z = np.eye(y.max() + 1)[y] / np.sqrt(np.bincount(y)), np.eye(4)[batch]
    left = Y - Z @ np.linalg.lstsq(Z, Y, rcond=None)[0]
    options = {"task": "classification", "covariates": batch.astype(str)}
    result = hsic_lasso(sparse.csr_array(X), y, 3, **options)
    kernels, target = oracle.design(X), dense.normalise(left @ left.T).ravel()
    M = np.eye(n) - Z @ np.linalg.pinv(Z)
    norms = np.array([np.linalg.norm(M @ K.reshape(n, n) @ M) for K in kernels])
    np.testing.assert_allclose(result.relevance, kernels @ target / norms, **oracle.BINNED)
    oracle.assert_optimal(result, kernels, target, result.relevance)
    np.testing.assert_allclose(hsic_screen(X, y, **options).statistic, result.relevance, atol=1e-6)


def test_a_thousand_classes():
    rng, n = np.random.default_rng(2), 4000
    y, C, X = np.arange(n) % 1000, rng.normal(size=(n, 3)), rng.normal(size=(n, 80))
    C[:, 0] += rng.normal(size=1000)[y]
    X[:, 0] += rng.normal(size=1000)[y] / 2
    X[:, 1:51] += 2 * C[:, :1]
    assert_only_first_is_found(X, y, C, task="classification")


def test_several_categorical_covariates_with_many_levels():
    rng, n = np.random.default_rng(3), 600
    codes, X = rng.integers(0, 30, (3, n)), rng.normal(size=(n, 80))
    codes[1, ::2] = codes[0, ::2]
    effect = rng.normal(size=(3, 30))[[[0], [1], [2]], codes].sum(axis=0)
    X[:, 1:51] += effect[:, None]
    C = pd.DataFrame(codes.T).astype("category").assign(age=rng.normal(size=n))
    assert_only_first_is_found(X, effect + C.age**2 + X[:, 0] + rng.normal(size=n), C)


def test_level_where_a_stratum_holds_both_the_cases_and_the_carriers():
    rng, n = np.random.default_rng(4), 3000
    stratum = np.arange(n) < 300
    X = (rng.random((n, 2000)) < 0.2) & stratum[:, None]
    y = rng.random(n) < np.where(stratum, 0.5, 0.01)
    pvalue = hsic_screen(X, y, covariates=stratum.astype(str)).pvalue
    assert 0.01 < (pvalue < 0.05).mean() < 0.06 and pvalue.min() > 1e-5


@pytest.mark.parametrize("categorical", [False, True])
def test_columns_that_the_covariates_mostly_explain_keep_their_level_and_power(categorical):
    rng, n = np.random.default_rng(5), 1000
    site, age = rng.integers(20, size=n), rng.normal(size=n)
    X = np.where(rng.random((n, 600)) < 0.8, site[:, None] % 3, rng.integers(3, size=(n, 600)))
    y = rng.normal(size=20)[site] + age + 0.6 * X[:, 0] + rng.normal(size=n)
    covariates = pd.DataFrame({"site": site.astype(str), "age": age})
    screen = hsic_screen(X, y, covariates=covariates, categorical=categorical)
    assert screen.pvalue[0] < 1e-6 and screen.statistic.argmax() == 0
    assert 0.025 < (screen.pvalue[1:] < 0.05).mean() < 0.08


def test_level_where_the_covariates_decide_which_classes_compete():
    rng = np.random.default_rng(0)
    c, noise = rng.normal(size=(2, 600))
    X, y = c[:, None] + rng.normal(size=(600, 3000)) / 2, np.digitize(3 * c + noise, [-3, -1, 1, 3])
    assert 0.03 < (hsic_screen(X, y, covariates=c).pvalue < 0.05).mean() < 0.06


def test_a_column_that_labels_determine_is_irrelevant():
    X, y, _ = confounded("linear")
    site = np.arange(500) % 7
    X[:, 3] = site % 3
    screen = hsic_screen(X, y + site, covariates=site.astype(str))
    assert (screen.statistic[3], screen.pvalue[3]) == (0, 1)


def test_two_label_covariates_that_interact():
    rng = np.random.default_rng(6)
    site, batch = rng.integers(10, size=(2, 1500))
    X = rng.normal(size=(10, 10))[site, batch, None] + rng.normal(size=(1500, 301))
    covariates = pd.DataFrame({"site": site, "batch": batch}).astype(str)
    assert (
        0.02 < (hsic_screen(X[:, 1:], X[:, 0], covariates=covariates).pvalue < 0.05).mean() < 0.09
    )


@pytest.mark.parametrize("cells", [1, 50])
@pytest.mark.parametrize("value", [-127, 1e36])
def test_wild_values_in_a_covariate(value, cells):
    X, y, C = confounded("linear")
    X[:cells, 1:51] -= C[:cells, :1]
    C[:cells, 0] = value
    assert_only_first_is_found(X, y, C[:, :3])


def test_gaps_that_follow_the_target():
    X, y, C = confounded("linear", n=1000)
    X[y > 2, 1:51] = np.nan
    C[0, 0] = np.nan
    pvalue = hsic_screen(X, y, covariates=C[:, :2], nan_policy="omit").pvalue
    assert pvalue[0] < 1e-4 and (pvalue[1:51] < 0.05).mean() <= 0.12


@pytest.mark.parametrize("kind", ["site codes", "season", "threshold"])
def test_effects_of_a_numeric_covariate_that_are_not_smooth(kind):
    rng, n = np.random.default_rng(7), 800
    c = rng.integers(40, size=n) if kind == "site codes" else np.arange(n)
    effect = {"site codes": rng.normal(size=n)[c], "season": np.sin(c / 5), "threshold": c > 300}[
        kind
    ]
    X = rng.normal(size=(n, 80))
    X[:, 1:51] += 1.5 * effect[:, None]
    assert_only_first_is_found(X, 2 * effect + 0.7 * X[:, 0] + rng.normal(size=n), c)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    n=st.sampled_from([10, 11, 33, 130]),
    kind=st.sampled_from([*DRAWS, "labels"]),
    columns=st.sampled_from([1, 2, 6, 40]),
    classes=st.sampled_from([0, 2, 5, 60]),
    policy=st.sampled_from(["raise", "omit"]),
)
def test_any_covariates_give_pvalues(n, kind, columns, classes, policy):
    C = draw("ties", n, columns).astype(str) if kind == "labels" else draw(kind, n, columns)
    X = np.hstack([draw(other, n, 1, 1) for other in DRAWS])
    X[:3, 0] = np.nan if policy == "omit" else 0
    y = np.random.default_rng(2).normal(size=n)
    y = (y.argsort() % min(classes, n // 2)).astype(str) if classes else y
    try:
        screen = hsic_screen(X, y, covariates=C, nan_policy=policy)
    except ValueError as error:
        assert "the covariates determine y" in str(error) and n < 5 * columns + 3
        return
    assert ((screen.pvalue > 1e-5) & (screen.statistic >= 0) & (screen.statistic <= 1)).all()


def test_bad_covariates():
    X, y, C = confounded("linear")
    with pytest.raises(ValueError, match="y has 500, covariates has 499"):
        hsic_lasso(X, y, covariates=C[1:])
    for target in (y, y > 0):
        with pytest.raises(ValueError, match="the covariates determine y"):
            hsic_screen(X, target, covariates=pd.Categorical(target))
    with pytest.raises(ValueError, match="the covariates determine y"):
        hsic_screen(X, y, covariates=y)
    C[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"covariates has NaN.* at row 7, column 2"):
        hsic_screen(X, y, covariates=C)
